"""Any other encoder of transformers, run on padded groups of sequences of similar length."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.packing import Packed


@dataclass(frozen=True)
class HuggingFaceArchitecture:
    config: dict[str, Any]  # as in the checkpoint's config.json
    hidden_size: int
    layers: int  # 0 if they cannot be told apart
    max_length: int
    has_pooler: bool
    takes_segments: bool
    can_recompute: bool
    kind: Literal["transformers"] = "transformers"

    takes_pairs = True
    can_pre_norm = False

    def build(self, pre_norm: bool, dropout: float) -> Encoder:
        return HuggingFaceEncoder(self, dropout)

    def checkpoint_config(self) -> dict[str, Any]:
        return self.config

    def to_checkpoint(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name.removeprefix("inner."): tensor for name, tensor in weights.items()}

    def from_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {f"inner.{name}": tensor for name, tensor in tensors.items()}


class HuggingFaceEncoder(Encoder):
    def __init__(self, architecture: HuggingFaceArchitecture, dropout: float) -> None:
        super().__init__()
        from transformers import AutoConfig, AutoModel  # takes seconds, and minBERT does without

        rates: dict[str, Any] = {
            key: dropout
            for key, value in architecture.config.items()
            if "dropout" in key and type(value) in (int, float)
        }
        config = AutoConfig.for_model(**architecture.config | rates)
        self.inner = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        if getattr(self.inner, "pooler", None) is not None and not architecture.has_pooler:
            self.inner.pooler = None
        self._takes_segments = architecture.takes_segments
        self._padding = architecture.config.get("pad_token_id") or 0

    def forward(self, packed: Packed, firsts_only: bool = False) -> Tensor:
        sizes = [mask.numel() for mask in packed.key_masks]
        ids, segments = (
            each[packed.token_of_slot].split(sizes) for each in (packed.ids, packed.segments)
        )
        states = []
        for group, key_mask in enumerate(packed.key_masks):
            mask = key_mask[:, 0, 0]
            inputs = {"input_ids": ids[group].view_as(mask).where(mask, self._padding)}
            if self._takes_segments:
                inputs["token_type_ids"] = segments[group].view_as(mask)
            output = self.inner(**inputs, attention_mask=mask.long(), return_dict=True)
            states.append(output.last_hidden_state.flatten(0, 1))
        slots = packed.slot_of_token[packed.first_tokens] if firsts_only else packed.slot_of_token
        return torch.cat(states).index_select(0, slots)

    def pool(self, first_states: Tensor) -> Tensor:
        return self.inner.pooler(first_states[:, None])

    def recompute_layers(self, reentrant: bool) -> None:
        self.inner.gradient_checkpointing_enable({"use_reentrant": reentrant})
