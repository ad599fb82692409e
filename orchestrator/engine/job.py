"""One trial in a worker process."""

import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

import ray
import torch

from mtmodel.common.errors import describe
from mtmodel.common.hardware import prepare_process
from mtmodel.common.storage import is_disk_full
from mtmodel.config.execution import Execution
from mtmodel.config.plugins import Plugin
from mtmodel.distributed import Worker
from mtmodel.training.loop import Training
from mtmodel.training.reports import Diverged, EpochReport
from orchestrator.engine.messages import Breakdown, Pulse
from orchestrator.plan.resources import Allocation
from orchestrator.schedule.assignment import Assignment

SECONDS_BETWEEN_PULSES = 1.0
_MACHINE_FAULTS = (OSError, ray.exceptions.RayError, torch.distributed.DistError)


def _breakdown(error: BaseException) -> Breakdown:
    if is_disk_full(error):
        return Breakdown("disk", describe(error))
    # gloo tells of a peer that has died in a plain RuntimeError.
    is_lost_peer = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    is_machine = is_lost_peer or isinstance(error, _MACHINE_FAULTS)
    return Breakdown("machine" if is_machine else "error", describe(error))


class Queue(Protocol):
    """The standard library's within a process, and Ray's between processes."""

    def put(self, item: Any) -> None: ...
    def get(self) -> Any: ...
    def empty(self) -> bool: ...


@dataclass(frozen=True)
class Setup:
    """What all the trials of a launch have in common."""

    allocation: Allocation
    execution: Execution
    timeout: float
    plugins: list[Plugin]
    trial_inputs: dict[str, ray.ObjectRef]  # in the object store, so that a node gets them once

    @property
    def needs_train(self) -> bool:
        return self.allocation.needs_train(self.execution)


@dataclass(frozen=True)
class Job:
    assignment: Assignment
    setup: Setup
    messages: Queue
    decisions: Queue

    def train(self, make_worker: Callable[[torch.device, Execution], Worker]) -> None:
        """Its outcome goes out as a message: Ray Train would bury an error in its own."""
        assignment, allocation = self.assignment, self.setup.allocation
        prepare_process(allocation.cpus)
        try:
            device = torch.device(
                f"cuda:{torch.cuda.current_device()}" if allocation.gpus else "cpu"
            )
            for plugin in self.setup.plugins:
                plugin.load()
            worker = make_worker(device, self.setup.execution)
            if not assignment.manifest.exists():  # this node may have joined after the first check
                raise FileNotFoundError(f"{socket.gethostname()} cannot see {assignment.manifest}")
            reporter = _Reporter(self, worker)
            with reporter.beating():
                trial_inputs = ray.get(self.setup.trial_inputs[assignment.encoder])
                Training(
                    assignment.config,
                    trial_inputs,
                    worker,
                    assignment.checkpoints,
                    reporter,
                    assignment.features,
                ).run(assignment.epochs_done)
        except Diverged as error:  # on every worker at the same step
            if worker.rank == 0:
                self.messages.put(Breakdown("diverged", str(error)))
        except Exception as error:
            self.report(_breakdown(error), error)

    def report(self, breakdown: Breakdown, error: BaseException) -> None:
        with suppress(OSError):  # the log may lie on the disk that is full
            traceback.print_exception(error)
        self.messages.put(breakdown)


class _Reporter:
    """The loop's observer. An epoch's report waits for the decision whether to go on."""

    def __init__(self, job: Job, worker: Worker) -> None:
        self._job, self._worker = job, worker
        self._epochs_done: float = job.assignment.epochs_done

    def progress(self, epochs_done: float) -> None:
        self._epochs_done = epochs_done

    def epoch_ended(self, report: EpochReport) -> bool:
        self._job.messages.put(report)
        return bool(self._job.decisions.get())

    @contextmanager
    def beating(self) -> Iterator[None]:
        """From a thread, so that a worker that is stuck still tells how far it came."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.is_set():
                worker = self._worker
                self._job.messages.put(Pulse(worker.rank, worker.pulses, self._epochs_done))
                ended.wait(SECONDS_BETWEEN_PULSES)

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
