"""Any other encoder of transformers, run by transformers' own code on padded groups."""

from typing import Any

import torch
from torch import Tensor

from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.encoders.packing import Packed

INNER = "inner."  # before transformers' name of each weight


class HuggingFaceEncoder(Encoder):
    def __init__(
        self, config: dict[str, Any], has_pooler: bool, takes_segments: bool, dropout: float
    ) -> None:
        super().__init__()
        from transformers import AutoConfig, AutoModel  # takes seconds, and minBERT does without

        rates: dict[str, Any] = {
            key: dropout
            for key, value in config.items()
            if "dropout" in key and type(value) in (int, float)
        }
        typed = AutoConfig.for_model(**config | rates)
        self.inner = AutoModel.from_config(typed, dtype=torch.float32, trust_remote_code=False)
        if getattr(self.inner, "pooler", None) is not None and not has_pooler:
            self.inner.pooler = None
        self._takes_segments = takes_segments
        self._padding = config.get("pad_token_id") or 0

    def forward(
        self, packed: Packed, firsts_only: bool = False, read: Tensor | None = None
    ) -> Tensor:
        groups = packed.groups
        assert groups
        sizes = [mask.numel() for mask in groups.key_masks]
        ids, segments = (
            each[groups.token_of_slot].split(sizes) for each in (packed.ids, packed.segments)
        )
        states = []
        for group, key_mask in enumerate(groups.key_masks):
            mask = key_mask[:, 0, 0]
            inputs = {"input_ids": ids[group].view_as(mask).where(mask, self._padding)}
            if self._takes_segments:
                inputs["token_type_ids"] = segments[group].view_as(mask)
            output = self.inner(**inputs, attention_mask=mask.long(), return_dict=True)
            states.append(output.last_hidden_state.flatten(0, 1))
        read = packed.offsets[:-1] if firsts_only else read
        slots = groups.slot_of_token if read is None else groups.slot_of_token[read]
        return torch.cat(states).index_select(0, slots)

    def pool(self, first_states: Tensor) -> Tensor:
        return self.inner.pooler(first_states[:, None])

    def word_table(self) -> torch.nn.Embedding:
        return self.inner.get_input_embeddings()

    def recompute_layers(self, reentrant: bool) -> None:
        self.inner.gradient_checkpointing_enable({"use_reentrant": reentrant})
