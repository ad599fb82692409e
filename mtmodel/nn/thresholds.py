"""For each label, the calibrated probability above which it applies."""

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.nn.labels import Labels


class Thresholds(nn.Module):
    """Fitted ones are a buffer, so they are saved and exported with the weights of their epoch."""

    values: Tensor

    def __init__(self, labels: Labels) -> None:
        super().__init__()
        count = len(labels.classes) if labels.is_multilabel else 1
        given = labels.threshold if isinstance(labels.threshold, float) else None
        values = torch.full((count,), given or 0.5, dtype=torch.float64)
        self.register_buffer("values", values, persistent=given is None)

    def numpy(self) -> np.ndarray:
        return self.values.cpu().numpy()

    def assign(self, values: np.ndarray) -> None:
        self.values.copy_(torch.from_numpy(values))
