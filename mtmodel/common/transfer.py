"""Nested tuples and dicts of arrays, from the host to a device in one copy."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")
Array = Any  # numpy's on the host, and torch's on the device
_ALIGNMENT = 64  # bytes


def to_device(tree: T, device: torch.device) -> T:
    """It does not wait for what a GPU is still computing."""
    if device.type == "cpu":
        return _mapped(tree, torch.from_numpy)
    return views_of(as_bytes(tree, device).to(device, non_blocking=True), tree)


def shape_of(tree: Any) -> Hashable:
    """Equal for two trees that differ only in the values within their arrays."""
    if isinstance(tree, np.ndarray):
        return tree.dtype, tree.shape
    if isinstance(tree, dict):
        return tuple((key, shape_of(each)) for key, each in tree.items())
    return tuple(map(shape_of, tree)) if isinstance(tree, tuple) else tree


def as_bytes(tree: Any, device: torch.device) -> Tensor:
    """All its arrays in one host buffer, ready for a copy to the device."""
    arrays: list[np.ndarray] = []
    _mapped(tree, arrays.append)
    size = sum(aligned_size(array) for array in arrays)
    buffer = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    target, start = buffer.numpy(), 0
    for array in arrays:
        target[start : start + array.nbytes] = array.ravel().view(np.uint8)
        start += aligned_size(array)
    return buffer


def views_of(buffer: Tensor, tree: T) -> T:
    """The tree with views of `buffer`, which has the layout of `as_bytes`, as its arrays."""
    start = 0

    def view(array: np.ndarray) -> Tensor:
        nonlocal start
        own, start = buffer[start : start + array.nbytes], start + aligned_size(array)
        return own.view(getattr(torch, array.dtype.name)).view(array.shape)

    return _mapped(tree, view)


def aligned_size(array: np.ndarray | Tensor) -> int:
    """The bytes that it takes in a buffer shared with others."""
    return array.nbytes + -array.nbytes % _ALIGNMENT


def _mapped(tree: Any, function: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(tree, np.ndarray):
        return function(tree)
    if isinstance(tree, dict):
        return {key: _mapped(each, function) for key, each in tree.items()}
    if isinstance(tree, tuple):
        parts = [_mapped(each, function) for each in tree]
        return tuple(parts) if type(tree) is tuple else type(tree)(*parts)
    return tree
