"""One encoder and a head for each task."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.config import TrialConfig
from mtmodel.data.tokens import Sequences, TokenSplit
from mtmodel.encoder.packing import pack
from mtmodel.encoder.pretrained import Shape, Weights
from mtmodel.hashing import seed_from
from mtmodel.heads import Head


class MultiTaskModel(nn.Module):
    def __init__(self, config: TrialConfig, shape: Shape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.encoder = shape.build(config.norm == "pre", config.encoder_dropout or 0.0)
        self.head_of: dict[str, Head] = {}
        for name, task in config.tasks.items():
            # A head starts the same whichever other tasks are trained beside it.
            torch.default_generator.manual_seed(seed_from(config.seed, "head", name))
            self.head_of[name] = Head(task, shape.hidden_size)
        # A list, as torch reserves names such as `type` and `train` that a task may have.
        self.heads = nn.ModuleList(self.head_of.values())

    def load_encoder(self, weights: Weights) -> None:
        self.encoder.load_pretrained({name: torch.tensor(array) for name, array in weights.items()})

    @property
    def device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def inputs(self, task: str, split: TokenSplit, rows: np.ndarray) -> Sequences:
        return split.sequences(rows, self.head_of[task].pair.together, self.config.max_length)

    def forward(self, inputs: Mapping[str, Sequences]) -> dict[str, Tensor]:
        """Each task's outputs, [rows, outputs], from one pass through the encoder."""
        joined = Sequences.join(list(inputs.values()))
        packed = pack(joined, self.device, self.encoder.groups_by_length)
        # Heads stay in fp32: they cost little, and bf16 would round a similarity to two digits.
        with torch.autocast(self.device.type, torch.bfloat16, self.config.precision == "bf16"):
            hidden = self.encoder(packed)
        parts = hidden.float().split([len(sequences.ids) for sequences in inputs.values()])
        outputs = {}
        for (task, sequences), part in zip(inputs.items(), parts, strict=True):
            head = self.head_of[task]
            lengths = torch.from_numpy(sequences.lengths).to(self.device, non_blocking=True)
            outputs[task] = head(head.pooling(part, lengths, self.encoder))
        return outputs
