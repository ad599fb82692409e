"""Encoders, poolings, pair features, heads and losses."""
