"""Hashes that are the same in every process and on every machine."""

import hashlib
import json

import numpy as np


def digest(value: object) -> str:
    """SHA-256 of a JSON value; the order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def seed_from(*parts: int | str) -> int:
    """A 32-bit seed for one purpose, so that no draw depends on the draws made before it."""
    return int(digest(parts)[:8], 16)


def generator_from(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(int(digest(parts), 16))
