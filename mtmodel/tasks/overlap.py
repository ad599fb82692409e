"""Which rows of one split have their input, or a text of it, in another."""

import hashlib
from collections.abc import Sequence

import numpy as np

from mtmodel.tables.grid import plain


def hash_of(texts: Sequence[str]) -> int:
    """The same whatever the case, the spacing and the order of a pair."""
    content = "\0".join(sorted(plain(text).casefold() for text in texts))
    return int.from_bytes(hashlib.blake2b(content.encode(), digest_size=8).digest())


def text_hashes(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """With the shape of `texts`: one column of rows, or two for pairs."""
    return np.array([np.fromiter((hash_of([text]) for text in each), np.uint64) for each in texts])


def has_input_in(hashes: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row, whether `other` has its text, or its pair in either order."""
    return np.isin(hashes.sum(axis=0), other.sum(axis=0))


def has_text_in(hashes: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row, whether `other` has any of its texts."""
    return np.asarray(np.isin(hashes, other).any(axis=0))
