"""The Tune actor that runs trial after trial, so that torch is imported once."""

import queue
import threading
from typing import Any

import ray
import ray.util.queue
from ray import tune

from mtmodel.reports import EpochReport
from mtmodel.workers import Worker
from orchestrator.engine.job import Breakdown, Job, Queue
from orchestrator.resources import Allocation


class TrialActor(tune.Trainable):
    """Training runs in a thread, and each Tune step passes on one of its messages.

    Tune ends a trial through `reset_config` or `cleanup`. Both tell the workers to stop and wait
    for them: a trial that is killed instead leaks its workers' placement group.
    """

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], allocation: Allocation, materials: dict[str, ray.ObjectRef]
    ) -> None:
        self._allocation, self._materials = allocation, materials
        self._needs_queues = True
        self._start(config)

    def step(self) -> dict[str, Any]:
        self._decide(goes_on=True)
        message = self._messages.get()
        self._awaits_decision = isinstance(message, EpochReport)
        # A broken trial may leave messages behind, or a dead worker's wait for a decision.
        self._needs_queues = isinstance(message, Breakdown)
        return {"message": message}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._start(new_config)
        return True

    def cleanup(self) -> None:
        self._decide(goes_on=False)
        self._thread.join()
        self._needs_queues |= not self._messages.empty()

    def _new_queue(self) -> Queue:
        if self._allocation.per_trial == 1:
            return queue.Queue()
        return ray.util.queue.Queue(actor_options={"num_cpus": 0})

    def _start(self, config: dict[str, Any]) -> None:
        if self._needs_queues:
            self._messages, self._decisions = self._new_queue(), self._new_queue()
        assignment = config["assignment"]
        materials = self._materials[assignment.encoder]
        job = Job(assignment, self._allocation, materials, self._messages, self._decisions)
        self._awaits_decision = False
        self._thread = threading.Thread(target=_run, args=(job,), daemon=True)
        self._thread.start()

    def _decide(self, goes_on: bool) -> None:
        if self._awaits_decision:
            self._awaits_decision = False
            self._decisions.put(goes_on)


def _run(job: Job) -> None:
    try:
        if job.allocation.per_trial == 1:
            job.train(Worker(job.device))
        else:
            from orchestrator.engine.worker_group import train_on_workers  # a slow import

            train_on_workers(job)
    except BaseException as error:  # whatever it was, Tune's step must not wait for ever
        job.messages.put(Breakdown.of(error))
