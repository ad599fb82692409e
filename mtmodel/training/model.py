"""One encoder and a head for each task."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.common.hardware import on_device
from mtmodel.common.hashing import seed_from
from mtmodel.config.resolved import TrialConfig
from mtmodel.nn.encoders.minbert import MinBert
from mtmodel.nn.encoders.packing import filler_for, pack
from mtmodel.nn.encoders.pretrained import Architecture, Weights
from mtmodel.nn.heads import Head
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TokenSplit


class MultiTaskModel(nn.Module):
    def __init__(self, config: TrialConfig, architecture: Architecture) -> None:
        super().__init__()
        self.config, self.architecture = config, architecture
        self.encoder = architecture.build(config.norm == "pre", config.encoder_dropout or 0.0)
        self.head_of: dict[str, Head] = {}
        for name, task in config.tasks.items():
            # A head starts the same whichever other tasks are trained beside it.
            torch.default_generator.manual_seed(seed_from(config.seed, "head", name))
            self.head_of[name] = KINDS[task.kind].head()(
                task, architecture.hidden_size, config.variants
            )
        # A list, as torch reserves names such as `type` and `train` that a task may have.
        self.heads = nn.ModuleList(self.head_of.values())

    def load_encoder(self, weights: Weights) -> None:
        self.encoder.load_pretrained({name: torch.tensor(array) for name, array in weights.items()})

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def inputs(
        self, task: str, split: TokenSplit, rows: np.ndarray, swapped: np.ndarray | None = None
    ) -> Sequences:
        together = self.head_of[task].pair.together
        return split.sequences(rows, together, self.config.max_length, swapped)

    def forward(self, inputs: Mapping[str, Sequences | Tensor]) -> dict[str, Tensor]:
        """Each task's outputs, [rows, outputs], from its sequences or their pooled vectors."""
        texts = {task: each for task, each in inputs.items() if isinstance(each, Sequences)}
        pooled = {**inputs, **(self.pooled(texts) if texts else {})}
        return {task: self.head_of[task](vectors) for task, vectors in pooled.items()}

    def pooled(self, inputs: Mapping[str, Sequences]) -> dict[str, Tensor]:
        """A vector for each sequence, from one pass through the encoder for all the tasks."""
        texts, is_bf16 = list(inputs.values()), self.config.precision == "bf16"
        if is_bf16 and self.device.type == "cpu" and isinstance(self.encoder, MinBert):
            texts += filler_for(sum(len(each.ids) for each in texts), self.config.max_length)
        packed = pack(Sequences.join(texts), self.device, self.encoder.groups_by_length)
        firsts_only = all(self.head_of[task].pooling.reads_first_only for task in inputs)
        # Heads stay in fp32: they cost little, and bf16 would round a similarity to two digits.
        with torch.autocast(self.device.type, torch.bfloat16, is_bf16):
            hidden = self.encoder(packed, firsts_only)
        lengths = [
            np.ones_like(each.lengths) if firsts_only else each.lengths for each in inputs.values()
        ]
        sizes = [int(each.sum()) for each in lengths]
        parts = hidden[: sum(sizes)].float().split(sizes)
        return {
            task: self.head_of[task].pooling(part, on_device(own, self.device), self.encoder)
            for task, part, own in zip(inputs, parts, lengths, strict=True)
        }
