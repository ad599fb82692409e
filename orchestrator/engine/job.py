"""One trial in a worker process, and the messages that it sends."""

import time
import traceback
from dataclasses import dataclass
from typing import Any, Protocol

import ray
import torch

from mtmodel.errors import describe
from mtmodel.loop import Training
from mtmodel.reports import Diverged, EpochReport
from mtmodel.workers import Worker
from orchestrator.resources import Allocation
from orchestrator.run.records import Status
from orchestrator.search.coordinator import Assignment

_SECONDS_BETWEEN_PROGRESS = 1.0


@dataclass(frozen=True)
class Progress:
    epochs_done: float


@dataclass(frozen=True)
class Breakdown:
    status: Status
    cause: str

    @staticmethod
    def of(error: BaseException) -> "Breakdown":
        """The traceback goes to the log."""
        if isinstance(error, Diverged):
            return Breakdown("diverged", str(error))
        traceback.print_exception(error)
        return Breakdown("failed", describe(error))


Message = Progress | EpochReport | Breakdown


class Queue(Protocol):
    """The standard library's within a process, and Ray's between processes."""

    def put(self, item: Any) -> None: ...
    def get(self) -> Any: ...
    def empty(self) -> bool: ...


@dataclass
class Job:
    """It is the loop's observer: an epoch's report waits for the decision whether to go on."""

    assignment: Assignment
    allocation: Allocation
    materials: ray.ObjectRef  # in the object store, so a node holds one copy
    messages: Queue
    decisions: Queue
    _last_progress: float = 0.0

    @property
    def device(self) -> torch.device:
        if self.allocation.gpus:
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("cpu")

    def train(self, worker: Worker) -> None:
        torch.set_num_threads(self.allocation.cpus)
        config, checkpoints = self.assignment.config, self.assignment.checkpoints
        try:
            training = Training(config, ray.get(self.materials), worker, checkpoints, observer=self)
            training.run(self.assignment.epochs_done)
        except Diverged as error:  # on every worker at the same step
            if worker.rank == 0:
                self.messages.put(Breakdown.of(error))
        except Exception as error:
            self.messages.put(Breakdown.of(error))  # Ray Train would bury the cause in its own
            raise

    def progress(self, epochs_done: float) -> None:
        if time.monotonic() - self._last_progress >= _SECONDS_BETWEEN_PROGRESS:
            self._last_progress = time.monotonic()
            self.messages.put(Progress(epochs_done))

    def epoch_ended(self, report: EpochReport) -> bool:
        self.messages.put(report)
        return bool(self.decisions.get())
