"""Errors, hashes, storage, the hub and registries."""
