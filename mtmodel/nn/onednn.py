"""Matrix products by oneDNN, for scoring on an x86 CPU.

torch would give fp32 to MKL, which is half as fast on AMD's CPUs, and rearrange a matrix for each
product, which is half of one text's time. These operations are those that torch.compile emits.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from mtmodel.common.hardware import best_precision

is_enabled = ContextVar("onednn", default=False)


@contextmanager
def enabled() -> Iterator[None]:
    """For scoring alone: these operations have no gradient, and no capture or export takes them."""
    token = is_enabled.set(True)
    try:
        yield
    finally:
        is_enabled.reset(token)


@functools.cache
def supports(dtype: torch.dtype) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not is_x86 or not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:  # ONEDNN_MAX_CPU_ISA may hide what the CPU has
        return best_precision(False) == "bf16" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32


def prepack(matrix: Tensor) -> Tensor:
    """In the layout that oneDNN's kernels read. Nothing but `linear` can use it."""
    return torch.ops.mkldnn._reorder_linear_weight(matrix.detach(), None)


def linear(values: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """In the matrix's type."""
    bias = None if bias is None else bias.to(matrix.dtype)
    return torch.ops.mkldnn._linear_pointwise(values.to(matrix.dtype), matrix, bias, "none", [], "")
