"""The Tune actor. It keeps its workers from one trial to the next, as they are slow to start."""

import os
import queue
import threading
import time
from typing import Any

import ray.util.queue
from ray import tune

from mtmodel.common.errors import describe
from mtmodel.common.meter import Reading
from mtmodel.distributed import Worker
from mtmodel.training.reports import EpochReport
from orchestrator.engine.messages import Failure, Heartbeat, Progress, Ready
from orchestrator.engine.worker import HEARTBEAT_SECONDS, Queue, Setup, WorkerLoop

_MAX_IDLE_SECONDS = 5.0  # then its workers are freed, as another trial may be waiting for them


class TrialActor(tune.Trainable):
    """Each Tune step returns one message from the workers. The driver kills it after a failure."""

    _next_progress: float
    _epochs_done: float
    _reading: Reading

    def setup(self, config: dict[str, Any], setup: Setup) -> None:  # type: ignore[override]
        self._setup, self._name = setup, self.trial_id
        self._thread: threading.Thread | None = None
        self._idle_timer: threading.Timer | None = None
        self._busy_workers, self._awaits_decision = 0, False

    def step(self) -> dict[str, Any]:
        if not self._busy_workers:
            self._start_trial()
        self._decide(should_continue=True)
        while isinstance(message := self._receive(), Heartbeat | Ready):
            if isinstance(message, Heartbeat):
                self._pulses[message.rank] = message.pulses
                self._epochs_done = max(self._epochs_done, message.epochs_done)
                if message.rank == 0:
                    if message.reading.scoring.tokens and not self._reading.scoring.tokens:
                        self._next_progress = 0.0  # the forecast waits for this
                    self._reading = message.reading
                if time.monotonic() >= self._next_progress:
                    self._next_progress = time.monotonic() + 0.9 * HEARTBEAT_SECONDS
                    progress = Progress(dict(self._pulses), self._epochs_done, self._reading)
                    return {"message": progress}
        return {"message": message}

    def end_trial(self) -> None:
        """The driver calls this, since Tune tells an actor nothing until it has another trial."""
        deadline = time.monotonic() + self._setup.timeout
        while self._busy_workers:
            self._decide(should_continue=False)
            message = self._receive()
            has_failed = isinstance(message, Failure) and message.kind != "diverged"
            if has_failed or time.monotonic() > deadline:
                os._exit(1)  # the workers may be stuck; the driver frees those of a dead actor
        if self._has_diverged and self._setup.needs_train:  # DeepSpeed was left within a step
            self._stop_workers()
        self._idle_timer = threading.Timer(_MAX_IDLE_SECONDS, self._stop_workers)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def ping(self) -> None:
        """Fails for the caller if this actor is dead."""

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True  # the next step starts the trial

    def cleanup(self) -> None:
        self._cancel_idle_timer()
        if not self._busy_workers:
            self._stop_workers()

    def _start_trial(self) -> None:
        self._cancel_idle_timer()
        if not (self._thread and self._thread.is_alive()):
            self._workers = WorkerLoop(self._setup, self._new_queue(), self._new_queue())
            self._thread = threading.Thread(target=self._run_workers, daemon=True)
            self._thread.start()
        self._pulses: dict[int, int] = {}
        self._epochs_done = self._next_progress = 0.0
        self._reading = Reading()
        self._busy_workers, self._has_diverged = self._setup.allocation.per_trial, False
        self._workers.assign(self.config["assignment"])

    def _new_queue(self) -> Queue:
        if not self._setup.needs_train:
            return queue.Queue()
        return ray.util.queue.Queue(actor_options={"num_cpus": 0})

    def _run_workers(self) -> None:
        try:
            if self._setup.needs_train:
                from orchestrator.engine.worker_group import run_on_ray_train  # a slow import

                run_on_ray_train(self._workers, self._name)
            else:
                self._workers.run(Worker)
        except BaseException as error:  # whatever it was, Tune's step must not wait for ever
            # A trial reports its own errors, so this one comes from the machine.
            self._workers.report(Failure("machine", f"a worker died ({describe(error)})"), error)

    def _stop_workers(self) -> None:
        if self._thread and self._thread.is_alive():
            self._workers.assign(None)
            self._thread.join()  # until Train has freed what it reserved

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer.join()

    def _receive(self) -> object:
        message = self._workers.messages.get()
        self._awaits_decision = isinstance(message, EpochReport)
        if isinstance(message, Ready):
            self._busy_workers -= 1
            self._has_diverged |= message.has_diverged
        return message

    def _decide(self, should_continue: bool) -> None:
        if self._awaits_decision:
            self._awaits_decision = False
            self._workers.commands.put(should_continue)
