"""UPGrad, by Quinton and Rey (2024): https://arxiv.org/abs/2406.16232"""

from typing import Any

import torch
from torch import Tensor

from mtmodel.optim.balancers.host import HostBalancer
from mtmodel.optim.balancing import BALANCERS

_RIDGE = 1e-4  # TorchJD's


@BALANCERS.register("upgrad")
class UPGrad(HostBalancer):
    """Each task's gradient becomes the nearest one that opposes no task."""

    def solve(self, gram: Tensor) -> Tensor:
        from torchjd.aggregation import UPGradWeighting

        projector: Any = _project  # TorchJD's own needs quadprog, which is under the GPL
        return UPGradWeighting(projector=projector)(gram)


def _project(mixes: Tensor, gram: Tensor) -> Tensor:
    """For each row u, the v >= u with the least v'Gv: the paper's Proposition 1."""
    from scipy.optimize import nnls

    root = torch.linalg.cholesky(gram + _RIDGE * torch.eye(len(gram), dtype=gram.dtype)).T
    added = [nnls(root.numpy(), -(root @ mix).numpy())[0] for mix in mixes]
    return mixes + torch.stack([torch.from_numpy(each) for each in added])
