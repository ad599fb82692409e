"""Dropout whose masks are cheap to draw on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    """torch's CPU generator spends a whole draw on each element; here one decides four."""

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p or not values.is_cpu:
            return super().forward(values)
        # Seeded from torch's generator, so that whatever saves or seeds that one covers this too.
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-values.numel() // 4))
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        is_kept = bits.view(np.uint16)[: values.numel()] >= dropped
        mask = np.multiply(is_kept, _LEVELS / (_LEVELS - dropped), dtype=np.float32)
        return values * torch.from_numpy(mask).view(values.shape).to(values.dtype)
