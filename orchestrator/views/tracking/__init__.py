"""Sends ended trials from the ledger to experiment trackers."""
