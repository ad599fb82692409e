"""The Tune actor that runs trial after trial, so that torch is imported once."""

import queue
import threading
import time
from typing import Any

import ray.util.queue
from ray import tune

from mtmodel.common.errors import describe
from mtmodel.distributed import Worker
from mtmodel.training.reports import EpochReport
from orchestrator.engine.job import SECONDS_BETWEEN_PULSES, Job, Queue, Setup
from orchestrator.engine.messages import Breakdown, Progress, Pulse


class TrialActor(tune.Trainable):
    """Training runs in a thread, and each Tune step passes on one of its messages.

    Tune ends a trial through `reset_config` or `cleanup`. Both tell the workers to stop and wait
    for them, so that Train frees what it has reserved. A failed trial's actor is not used again.
    """

    _epochs_done: float
    _next_progress: float

    def setup(self, config: dict[str, Any], setup: Setup) -> None:  # type: ignore[override]
        self._setup = setup
        self._messages, self._decisions = self._new_queue(), self._new_queue()
        self._start(config)

    def step(self) -> dict[str, Any]:
        self._decide(goes_on=True)
        while isinstance(message := self._messages.get(), Pulse):
            self._pulses[message.rank] = message.count
            self._epochs_done = max(self._epochs_done, message.epochs_done)
            if time.monotonic() >= self._next_progress:
                self._next_progress = time.monotonic() + 0.9 * SECONDS_BETWEEN_PULSES
                return {"message": Progress(dict(self._pulses), self._epochs_done)}
        self._awaits_decision = isinstance(message, EpochReport)
        return {"message": message}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._start(new_config)
        return True

    def cleanup(self) -> None:
        self._decide(goes_on=False)
        self._thread.join()
        while not self._messages.empty():
            self._messages.get()

    def _new_queue(self) -> Queue:
        if not self._setup.needs_train:
            return queue.Queue()
        return ray.util.queue.Queue(actor_options={"num_cpus": 0})

    def _start(self, config: dict[str, Any]) -> None:
        job = Job(config["assignment"], self._setup, self._messages, self._decisions)
        self._pulses: dict[int, int] = {}
        self._epochs_done = self._next_progress = 0.0
        self._awaits_decision = False
        self._thread = threading.Thread(target=_run, args=(job,), daemon=True)
        self._thread.start()

    def _decide(self, goes_on: bool) -> None:
        if self._awaits_decision:
            self._awaits_decision = False
            self._decisions.put(goes_on)


def _run(job: Job) -> None:
    try:
        if job.setup.needs_train:
            from orchestrator.engine.worker_group import train_on_workers  # a slow import

            train_on_workers(job)
        else:
            job.train(Worker)
    except BaseException as error:  # whatever it was, Tune's step must not wait for ever
        # The trial reports its own errors, so this one is of the workers around it.
        job.report(Breakdown("machine", f"a worker died ({describe(error)})"), error)
