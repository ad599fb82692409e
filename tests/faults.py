"""A plug-in whose optimizers break in the ways that trials do."""

import errno
import os
import signal
import time
import weakref
from pathlib import Path

import psutil
import torch
from torch import distributed

from mtsweep.plugin import OPTIMIZERS


def breaking(name, fault):
    """SGD, but for its ninth step, which is in the second epoch, on the last rank."""

    class Breaking(torch.optim.SGD):
        steps = 0

        def step(self, closure=None):
            self.steps += 1
            is_last = not distributed.is_initialized() or distributed.get_rank() == 1
            if self.steps == 9 and is_last:
                fault()
            return super().step()

    OPTIMIZERS.register(name)(Breaking)


def is_first_time(name):
    mark = Path(os.environ["FAULTS"]) / name
    is_first = not mark.exists()
    mark.touch()
    return is_first


def run_out_of_memory():
    raise torch.OutOfMemoryError("tried to allocate 2 GiB")


def fill_the_disk():
    if is_first_time("disk"):
        raise OSError(errno.ENOSPC, "No space left on device")


breaking("sound", lambda: None)
breaking("sleeps", lambda: time.sleep(1e6))
breaking("runs_out", run_out_of_memory)
breaking("dies_once", lambda: is_first_time("death") and os.kill(os.getpid(), signal.SIGKILL))
breaking("fills_the_disk", fill_the_disk)


TRAINED = weakref.WeakValueDictionary()  # the weights that are still in memory


@OPTIMIZERS.register("logs_its_process")
class LogsItsProcess(torch.optim.SGD):
    """A line for each trial and rank: the process, and what earlier trials have left in it."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        process = psutil.Process()
        line = [process.pid, len(TRAINED), process.num_fds(), process.memory_info().rss]
        with (Path(os.environ["FAULTS"]) / f"rank-{distributed.get_rank()}").open("a") as file:
            print(*line, file=file)
        TRAINED.update({id(each): each for group in self.param_groups for each in group["params"]})
