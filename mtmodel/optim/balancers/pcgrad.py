"""PCGrad, by Yu et al. (2020): https://arxiv.org/abs/2001.06782"""

import numpy as np
import torch
from torch import Tensor

from mtmodel.optim.balancing import BALANCERS, Balancer


@BALANCERS.register("pcgrad")
class PCGrad(Balancer):
    """Each task's gradient loses what opposes the others', in a random order."""

    compares_gradients = True

    def draw(self, tasks: int, random: np.random.Generator) -> np.ndarray:
        return np.array([random.permutation(tasks) for _ in range(tasks)])

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        """A projected gradient is a mix of the original ones, so their dot products are enough."""
        assert draws is not None
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        mixes = identity
        for others in draws.T:  # for each task, the one that it is projected against next
            dots, sizes = (mixes * gram[others]).sum(dim=1), gram.diagonal()[others]
            opposed = torch.where((dots < 0) & (sizes > 0), dots / sizes, 0)
            mixes = mixes - opposed[:, None] * identity[others] * (1 - identity)
        return mixes.sum(dim=0)
