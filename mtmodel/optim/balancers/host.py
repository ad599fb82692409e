"""Balancers whose weights come from one of TorchJD's solvers, which run on the host."""

import torch
from torch import Tensor

from mtmodel.optim.balancing import Balancer

_NEGLIGIBLE = 1e-12  # a squared norm's share of all the tasks'


class HostBalancer(Balancer):
    compares_gradients = True
    needs_host = True

    def solve(self, gram: Tensor) -> Tensor:
        """Weights that add up to 1 if all gradients are the same. Import TorchJD only here."""
        raise NotImplementedError

    def weigh(self, gram: Tensor, draws: Tensor | None) -> Tensor:
        """On the scale of the sum, so that the heads' rates and `clip` mean what they do there."""
        device, gram = gram.device, gram.cpu()
        weights = torch.ones(len(gram), dtype=gram.dtype)
        # No step can improve a task without a gradient, so it would hold the others still.
        active = gram.diagonal() > _NEGLIGIBLE * gram.trace()
        if gram.isfinite().all() and active.sum() > 1:
            # TorchJD takes a Gram matrix with a trace below 1e-4 for zero.
            weights[active] = active.sum() * self.solve(gram[active][:, active] / gram.trace())
        return weights.to(device)
