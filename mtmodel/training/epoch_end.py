"""The end of an epoch: its checkpoint, then its report, then the decision whether to go on.

On a GPU these can take longer than the epoch did, so they run in a thread while the next epoch
trains. That epoch is dropped if the decision is to stop. Only one epoch's end is ever under way.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from mtmodel.common.transfer import aligned_size
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import State

_buffers: list[Tensor] = []  # one pinned buffer per process: pinning a gigabyte is slow


class Stopped(Exception):
    """The observer has asked the trial to stop."""


class EpochEnd:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._under_way: Future[bool] | None = None

    def submit(self, finish: Callable[[State], bool], state: State) -> None:
        """Call `wait` first. `finish` runs on the first worker alone, and says whether to go on."""
        is_overlapped = overlaps(self._worker.device)
        if self._worker.rank == 0 and is_overlapped:
            state, thread = _on_the_host(state), ThreadPoolExecutor(1)
            self._under_way = thread.submit(finish, state)
            thread.shutdown(wait=False)
        else:
            goes_on = self._worker.rank == 0 and finish(state)  # if it raises, nothing is under way
            self._under_way = Future()
            self._under_way.set_result(goes_on)
        if not is_overlapped:
            self.wait()

    def poll(self) -> None:
        """As `wait`, if the decision has come."""
        if self._under_way and self._worker.gather(self._under_way.done())[0]:
            self.wait()

    def wait(self) -> None:
        """Raises Stopped on every worker if told to stop, and a saving error on the first."""
        under_way, self._under_way = self._under_way, None
        if under_way and not self._worker.gather(under_way.result())[0]:
            raise Stopped

    def abandon(self) -> None:
        """After an error on this worker: finish the last epoch's report before it is raised."""
        under_way, self._under_way = self._under_way, None
        if under_way and self._worker.rank == 0 and not under_way.result():
            raise Stopped


def overlaps(device: torch.device) -> bool:
    """Only on a GPU: a CPU's epochs are long, and it has no idle core for the thread."""
    return device.type == "cuda"


def _on_the_host(state: State) -> State:
    """A host copy of the state, so that training can go on and the thread needs no CUDA."""
    tensors = state.flat()
    sizes = [aligned_size(each) for each in tensors.values()]
    is_from_gpu = any(each.is_cuda for each in tensors.values())
    if not _buffers or len(_buffers[0]) < sum(sizes):
        _buffers.clear()
        _buffers.append(torch.empty(sum(sizes), dtype=torch.uint8, pin_memory=is_from_gpu))
    copies = {}
    for (name, tensor), room in zip(
        tensors.items(), _buffers[0][: sum(sizes)].split(sizes), strict=True
    ):
        own = room[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        copies[name] = own.copy_(tensor, non_blocking=True)
    if is_from_gpu:
        torch.cuda.current_stream().synchronize()
    return State.nested(copies)
