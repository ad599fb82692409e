"""What a worker runs: one trial after another."""

import gc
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
from mtmodel.training.reports import Diverged, EpochReport
from orchestrator.engine.messages import Failure, Heartbeat, Ready
from orchestrator.plan.resources import Allocation
from orchestrator.schedule.assignment import Assignment

HEARTBEAT_SECONDS = 1.0
_MACHINE_FAULTS = (OSError, ray.exceptions.RayError, torch.distributed.DistError)


def _failure_of(error: BaseException) -> Failure:
    if is_disk_full(error):
        return Failure("disk", describe(error))
    # gloo reports a dead peer as a plain RuntimeError.
    is_lost_peer = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    is_machine = is_lost_peer or isinstance(error, _MACHINE_FAULTS)
    return Failure("machine" if is_machine else "error", describe(error))


class Queue(Protocol):
    """The standard library's within a process, and Ray's between processes."""

    def put(self, item: Any) -> None: ...
    def get(self) -> Any: ...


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
class WorkerLoop:
    setup: Setup
    messages: Queue  # from the workers
    commands: Queue  # to them: between trials an assignment each, within one rank 0's decisions

    def assign(self, assignment: Assignment | None) -> None:
        """None ends the loop."""
        # A reference in a list stays one, so the queue's actor need not import torch to hold it.
        command = [ray.put(assignment)]
        for _ in range(self.setup.allocation.per_trial):
            self.commands.put(command)

    def run(self, make_worker: Callable[[torch.device, Execution], Worker]) -> None:
        """Errors go out as messages, as Ray Train would bury them in its own."""
        prepare_process(self.setup.allocation.cpus)
        trials = 0
        while assignment := ray.get(self.commands.get()[0]):
            try:
                has_diverged = self._train(assignment, make_worker)
            except Exception as error:
                self.report(_failure_of(error), error)
                return
            trials += 1
            if self.setup.needs_train:
                gc.collect()  # DDP and DeepSpeed hold the model in reference cycles
                if trials == 1:
                    # DeepSpeed collects garbage many times as it starts. Let that skip the
                    # libraries, which are all imported by now.
                    gc.freeze()
            self.messages.put(Ready(has_diverged))

    def report(self, failure: Failure, error: BaseException) -> None:
        with suppress(OSError):  # the log may be on the disk that is full
            traceback.print_exception(error)
        self.messages.put(failure)

    def _train(
        self, assignment: Assignment, make_worker: Callable[[torch.device, Execution], Worker]
    ) -> bool:
        """Whether the trial diverged."""
        setup = self.setup
        device = f"cuda:{torch.cuda.current_device()}" if setup.allocation.gpus else "cpu"
        for plugin in setup.plugins:
            plugin.load()
        worker = make_worker(torch.device(device), setup.execution)
        if not assignment.manifest.exists():  # this node may have joined after the first check
            raise FileNotFoundError(f"{socket.gethostname()} cannot see {assignment.manifest}")
        reporter = _Reporter(self, worker, assignment.epochs_done)
        try:
            with reporter.heartbeats():
                trial_inputs = ray.get(setup.trial_inputs[assignment.encoder])
                assignment.train(trial_inputs, worker, reporter)
        except Diverged as error:  # on every worker at the same step
            if worker.rank == 0:
                self.messages.put(Failure("diverged", str(error)))
            return True
        return False


class _Reporter:
    """The training loop's observer. After an epoch's report it waits for the driver's decision."""

    def __init__(self, loop: WorkerLoop, worker: Worker, epochs_done: float) -> None:
        self._loop, self._worker, self._epochs_done = loop, worker, epochs_done
        self._has_reported = False

    def progress(self, epochs_done: float) -> None:
        self._epochs_done = epochs_done

    def epoch_ended(self, report: EpochReport) -> bool:
        if not self._has_reported:  # a short trial may end before its second heartbeat
            self._has_reported = True
            self._send_heartbeat()
        self._loop.messages.put(report)
        return bool(self._loop.commands.get())

    def _send_heartbeat(self) -> None:
        worker = self._worker
        beat = Heartbeat(worker.rank, worker.pulses, self._epochs_done, worker.meter.read())
        self._loop.messages.put(beat)

    @contextmanager
    def heartbeats(self) -> Iterator[None]:
        """Sent from a thread, so that a stuck worker still reports how far it got."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.is_set():
                self._send_heartbeat()
                ended.wait(HEARTBEAT_SECONDS)

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
