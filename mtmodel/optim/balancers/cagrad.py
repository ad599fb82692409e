"""CAGrad, by Liu et al. (2021): https://arxiv.org/abs/2110.14048"""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field
from torch import Tensor

from mtmodel.common.registry import Settings
from mtmodel.optim.balancers.host import HostBalancer
from mtmodel.optim.balancing import BALANCERS


class CAGradSettings(Settings):
    c: Annotated[float, Field(ge=0, le=100)] = 0.4


@BALANCERS.register("cagrad", settings=CAGradSettings)
class CAGrad(HostBalancer):
    """The step that is best for the worst-off task, within c times its length of the mean one."""

    sees_task_weights = False
    extra = "cvxpy", "cagrad"

    def __init__(self, tasks: Sequence[str], settings: CAGradSettings) -> None:
        super().__init__(tasks)
        self._c = settings.c

    def solve(self, gram: Tensor) -> Tensor:
        from torchjd.aggregation import CAGradWeighting

        # At the default `norm_eps`, one task with a small gradient would stop all the others.
        return CAGradWeighting(self._c, norm_eps=1e-7)(gram) / (1 + self._c)
