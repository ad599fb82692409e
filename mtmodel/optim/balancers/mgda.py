"""MGDA, as Sener and Koltun (2018) solve it: https://arxiv.org/abs/1810.04650"""

from torch import Tensor

from mtmodel.optim.balancers.host import HostBalancer
from mtmodel.optim.balancing import BALANCERS


@BALANCERS.register("mgda")
class MGDA(HostBalancer):
    """The shortest mix of the tasks' gradients, which opposes none of them."""

    sees_task_weights = False

    def solve(self, gram: Tensor) -> Tensor:
        from torchjd.aggregation import MGDAWeighting

        return MGDAWeighting()(gram)
