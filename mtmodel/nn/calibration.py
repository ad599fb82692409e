"""What turns a head's outputs into logits whose probabilities hold on new rows."""

import numpy as np
import torch
from torch import Tensor, nn


class Calibration(nn.Module):
    """Buffers, so it is saved and exported with its epoch's weights. Training never reads it."""

    scale: Tensor  # the inverse of a temperature
    bias: Tensor  # for each output
    rows: Tensor  # that it was fitted on; with none, it changes nothing

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(1, dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(outputs, dtype=torch.float64))
        self.register_buffer("rows", torch.zeros(1, dtype=torch.float64))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale.to(outputs) + self.bias.to(outputs)

    def assign(self, scale: float, bias: np.ndarray, rows: int) -> None:
        self.scale.fill_(scale)
        self.bias.copy_(torch.from_numpy(bias))
        self.rows.fill_(rows)
