"""The engine for DistributedDataParallel."""

from contextlib import AbstractContextManager

from torch.nn.parallel import DistributedDataParallel

from mtmodel.distributed.engine import Engine


class DdpEngine(Engine):
    forward: DistributedDataParallel

    def _start(self) -> None:
        self._make_optimizer()
        # Idle heads must end with no gradient, not a zero one, or weight decay would move them.
        self.forward = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def accumulating(self) -> AbstractContextManager[None]:
        return self.forward.no_sync()
