"""A linear layer that keeps a bf16 copy of its matrix, so that no pass has to cast it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtmodel.nn import onednn


class Linear(nn.Linear):
    """Whoever changes `weight` in place calls `refresh_copy`."""

    def __init__(self, inputs: int, outputs: int, parts: int = 1) -> None:
        super().__init__(inputs, outputs)
        self.parts = parts  # a checkpoint's matrices that this one stacks
        self.copy: Tensor | None = None  # not a buffer, which DDP would broadcast
        self._prepacked: Tensor | None = None
        self.register_load_state_dict_post_hook(_drop_copy)

    def reset_parameters(self) -> None:
        """No random weights: a checkpoint replaces them, and BERT-base's take a second."""

    @torch.no_grad()
    def refresh_copy(self) -> None:
        if self.copy is None:
            self.copy = self.weight.to(torch.bfloat16)
        else:
            self.copy.copy_(self.weight)  # in place, as a CUDA graph knows its address

    def prepack(self, dtype: torch.dtype) -> None:
        """For a layer whose weight is final: keep it as passes of this type would arrange it."""
        if self.weight.is_cpu and onednn.supports(dtype):
            self._prepacked = onednn.prepack(self.weight.to(dtype))
        elif dtype == torch.bfloat16:
            self.refresh_copy()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_prepacked": None}  # it can be neither copied nor pickled

    def matrix(self) -> Tensor | None:
        """The bf16 copy, under autocast. Gradients go to `weight`, unless the copy is a leaf."""
        if self.copy is None or not torch.is_autocast_enabled(self.copy.device.type):
            return None
        if self.copy.requires_grad or not self.weight.requires_grad:
            return self.copy
        return _AsCopy.apply(self.weight, self.copy)

    def forward(self, values: Tensor, matrix: Tensor | None = None) -> Tensor:
        matrix = self.weight if matrix is None else matrix
        if not torch.compiler.is_compiling() and values.is_cpu and onednn.is_enabled.get():
            is_cast = torch.is_autocast_enabled("cpu")
            dtype = torch.get_autocast_dtype("cpu") if is_cast else values.dtype
            if self._prepacked is not None and self._prepacked.dtype == dtype:
                return onednn.linear(values, self._prepacked, self.bias)
            if onednn.supports(dtype):
                return onednn.linear(values, matrix.to(dtype), self.bias)
        return functional.linear(values, matrix, self.bias)


def _drop_copy(layer: Linear, _: object) -> None:
    layer.copy = layer._prepacked = None


class _AsCopy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, copy: Tensor) -> Tensor:
        return copy.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.float(), None
