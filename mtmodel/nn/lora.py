"""LoRA (Hu et al. 2021): a matrix W stays as it is, and W + alpha / rank * B A is learnt.

It computes what peft does with `target_modules="all-linear"`. peft's own layers would give
minBERT's stacked query, key and value one adapter, and could not take its bf16 copies.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from mtmodel.nn.linear import Linear

_A, _B = ".lora_a", ".lora_b"


class LoraLinear(Linear):
    """Each of the layer's stacked matrices has an A and a B of its own, stacked likewise."""

    is_skipped = False

    def __init__(self, layer: nn.Linear, rank: int, alpha: float) -> None:
        inputs, outputs = layer.in_features, layer.out_features
        with torch.device("meta"):
            super().__init__(inputs, outputs, layer.parts if isinstance(layer, Linear) else 1)
        self.weight, self.bias, self.alpha = layer.weight, layer.bias, alpha
        bound = inputs**-0.5
        self.lora_a = nn.Parameter(torch.empty(self.parts * rank, inputs).uniform_(-bound, bound))
        self.lora_b = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, values: Tensor, matrix: Tensor | None = None) -> Tensor:
        if self.is_skipped:
            return super().forward(values, matrix)
        if not self.training:  # as the exported model will, which then gives the very same scores
            with torch.autocast(values.device.type, enabled=False):
                matrix = _merged(self.weight, self.lora_a, self.lora_b, self.alpha)
            return super().forward(values, matrix)
        rows = values.flatten(0, -2)
        narrow = functional.linear(rows, self.lora_a)
        up = _scaled_blocks(self.lora_b, self.parts, self.alpha).to(narrow.dtype)
        # In place, which saves two passes over the output.
        return super().forward(rows, matrix).addmm_(narrow, up.T).view(*values.shape[:-1], -1)


def add_adapters(encoder: nn.Module, rank: int, alpha: float) -> None:
    """To every linear layer. They draw from torch's generator, and start with no effect."""
    for parent in list(encoder.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) in (nn.Linear, Linear):  # a subclass may compute anything
                assert isinstance(layer, nn.Linear)
                setattr(parent, name, LoraLinear(layer, rank, alpha))


@contextmanager
def without_adapters(encoder: nn.Module) -> Iterator[None]:
    """It then takes as long as a merged encoder does."""
    layers = [each for each in encoder.modules() if isinstance(each, LoraLinear)]
    for layer in layers:
        layer.is_skipped = True
    try:
        yield
    finally:
        for layer in layers:
            layer.is_skipped = False


def is_adapter(name: str) -> bool:
    return name.endswith((_A, _B))


def adapters_of(encoder: nn.Module) -> dict[str, Tensor]:
    return {name: each for name, each in encoder.state_dict().items() if is_adapter(name)}


def merge_adapters(weights: Mapping[str, Tensor], alpha: float) -> dict[str, Tensor]:
    """An encoder's weights, as those of one without adapters that computes the same."""
    plain = {name: each for name, each in weights.items() if not is_adapter(name)}
    for layer in (name.removesuffix(_A) for name in weights if name.endswith(_A)):
        matrix = f"{layer}.weight"
        plain[matrix] = _merged(plain[matrix], weights[layer + _A], weights[layer + _B], alpha)
    return plain


def _merged(matrix: Tensor, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    return matrix.addmm(_scaled_blocks(b, len(a) // b.shape[1], alpha), a)


def _scaled_blocks(b: Tensor, parts: int, alpha: float) -> Tensor:
    """Along a diagonal, so that one product serves all the parts."""
    scaled = b * (alpha / b.shape[1])
    return scaled if parts == 1 else torch.block_diag(*scaled.chunk(parts))
