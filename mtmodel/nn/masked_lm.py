"""A masked language model's loss, and its head, whose last layer is the encoder's word table."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mtmodel.common.registry import Settings, VariantValues
from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.minbert import HIDDEN_ACTIVATIONS
from mtmodel.nn.heads import Head, HeadConfig
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import LOSSES, CrossEntropy

_LOGITS_AT_ONCE = 2**24
_OWN_ACTIVATION = ("bert", "albert")  # the other families' heads always have GELU


class MaskingSettings(Settings):
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15


@LOSSES.register("mlm", settings=MaskingSettings)
class MaskedLm(CrossEntropy):
    def __init__(self, labels: Labels, settings: MaskingSettings) -> None:
        super().__init__(labels)
        self.mask_share = settings.mask_share

    def validation_error(self) -> str | None:
        return None if self.labels.is_vocabulary else "it is for `kind: mlm`"


class Unembedding(nn.Module):
    def __init__(self, words: nn.Embedding) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(words.num_embeddings))
        self.borrowed = (words,)  # in a tuple, so that the table is saved and trained only once

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.borrowed[0].weight, self.bias)


class MaskedLmHead(Head):
    is_costly = True

    def _add_layers(self, config: HeadConfig, width: int, variants: VariantValues) -> None:
        self._width = width

    def attach(self, encoder: Encoder, checkpoint: dict[str, Any], is_bf16: bool) -> None:
        words, self._is_bf16 = encoder.word_table(), is_bf16
        own = checkpoint["model_type"] in _OWN_ACTIVATION and checkpoint.get("hidden_act")
        eps = checkpoint.get("layer_norm_eps", checkpoint.get("norm_eps", 1e-12))
        self.layers.add_module("dense", nn.Linear(self._width, words.embedding_dim))
        self.layers.add_module("activation", HIDDEN_ACTIVATIONS.get(own or "", nn.GELU)())
        self.layers.add_module("norm", nn.LayerNorm(words.embedding_dim, eps))
        self.layers.add_module("words", Unembedding(words))
        self._at_once = max(_LOGITS_AT_ONCE // words.num_embeddings, 1)

    def outputs_for(self, pooled: Tensor, targets: Tensor) -> Tensor:
        return self._logits(pooled)

    def forward(self, pooled: Tensor) -> Tensor:
        """The likeliest token and its probability, as all the logits would fill the memory."""
        best = (
            self._logits(each).softmax(dim=1).max(dim=1) for each in pooled.split(self._at_once)
        )
        return torch.cat([torch.stack([ids.to(chances), chances], dim=1) for chances, ids in best])

    def _logits(self, pooled: Tensor) -> Tensor:
        with torch.autocast(pooled.device.type, torch.bfloat16, self._is_bf16):
            return self.layers(pooled).to(pooled.dtype)
