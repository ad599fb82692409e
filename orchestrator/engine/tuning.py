"""Ray Tune as the coordinator's executor. Tune keeps no state that the ledger lacks."""

import dataclasses
import errno
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from mtmodel.training.reports import EpochReport
from orchestrator.engine.messages import Failure, Progress
from orchestrator.engine.reservations import Reservations
from orchestrator.engine.trial_actor import TrialActor
from orchestrator.engine.worker import Setup
from orchestrator.plan.estimate import repays_compiling
from orchestrator.plan.resources import Allocation
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.schedule.stalls import StallWatch

_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # its own snapshots are never read
}


def run_trials(
    coordinator: Coordinator, allocation: Allocation, should_continue: Callable[[], bool]
) -> None:
    """Until the coordinator has no more work. `should_continue` is polled all along."""
    os.environ.update(_TUNE_SWITCHES, TUNE_MAX_PENDING_TRIALS_PG=str(allocation.concurrent))
    # Otherwise Tune warns at the end about result files that we told it not to write.
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)
    plan = coordinator.plan
    trial_inputs = {name: ray.put(each) for name, each in plan.trial_inputs.items()}
    sweep = plan.sweep
    compiles = sweep.workers.compile
    compiles = repays_compiling(plan, allocation) if compiles is None else compiles
    execution = dataclasses.replace(sweep.execution, compile=compiles)
    setup = Setup(allocation, execution, sweep.workers.timeout, sweep.plugins, trial_inputs)
    supervisor = _Supervisor(
        coordinator, StallWatch(setup.timeout, allocation.per_trial), should_continue
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, suppress(_Abort):
        tune.run(
            tune.with_parameters(TrialActor, setup=setup),
            search_alg=_LedgerSearcher(coordinator, allocation.concurrent),
            scheduler=_LedgerScheduler(supervisor),
            callbacks=[supervisor],
            resources_per_trial=_actor_resources(setup),
            num_samples=-1,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if supervisor.error:
        raise supervisor.error


def _actor_resources(setup: Setup) -> tune.PlacementGroupFactory:
    if setup.needs_train:
        # Train reserves the workers. Their driver only waits, and a CPU of its own could deadlock.
        return tune.PlacementGroupFactory([{"memory": 1024**2}])
    return tune.PlacementGroupFactory(
        [{"CPU": setup.allocation.cpus, "GPU": setup.allocation.gpus}]
    )


def _trial_id(trial: Trial) -> str:
    return str(trial.config["assignment"].trial)


def actor_of(trial: Trial) -> Any:
    """The handle of a running trial's actor. Tune has no public way to it."""
    return trial.temporary_state.ray_actor


def drop_results(trial: Trial) -> None:
    """Tune keeps every ended trial in memory, and has no public way to make one smaller."""
    kept = trial.run_metadata
    for part in (trial.config, kept.last_result, kept.metric_analysis, kept.metric_n_steps):
        part.clear()


class _Abort(BaseException):
    """Not an Exception, or Tune would wait for running trials. They end when we leave Ray."""


class _LedgerSearcher(Searcher):
    def __init__(self, coordinator: Coordinator, concurrent: int) -> None:
        super().__init__()
        self._coordinator, self._concurrent = coordinator, concurrent

    def suggest(self, trial_id: str) -> Any:
        if len(self._coordinator.running) >= self._concurrent:
            return None
        if assignment := self._coordinator.next_trial():
            return {"assignment": assignment}
        return None if self._coordinator.running else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The supervisor has told the coordinator already."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is its state."""


class _Supervisor(tune.Callback):
    def __init__(
        self, coordinator: Coordinator, stalls: StallWatch, should_continue: Callable[[], bool]
    ) -> None:
        self._coordinator, self._stalls, self._should_continue = (
            coordinator,
            stalls,
            should_continue,
        )
        # A retry is a new Tune trial, and messages of the old one may still arrive.
        self._attempts: dict[str, Trial] = {}
        self._given_up: set[str] = set()
        self._reservations = Reservations()
        self.error: Exception | None = None

    def is_finished_by(self, trial: Trial, message: object) -> bool:
        """Whether the trial has ended normally, so that its actor can take the next one."""
        if trial.trial_id in self._given_up:  # its actor is being killed
            return False
        trial_id, coordinator = _trial_id(trial), self._coordinator
        self._attempts[trial_id] = trial
        with self.guarded():
            match message:
                case Progress(pulses, epochs_done, reading):
                    coordinator.note_progress(trial_id, epochs_done, reading)
                    self._stalls.note(trial_id, pulses, time.monotonic())
                case EpochReport():
                    coordinator.epoch_ended(trial_id, message)
                case Failure("diverged", cause):
                    coordinator.trial_broke(trial_id, "diverged", cause)
                case Failure():
                    self._give_up(trial, message)
                    return False
        if trial_id in coordinator.running:
            return False
        self._forget(trial_id)
        actor_of(trial).end_trial.remote()
        return True

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        self._reservations.watch(actor_of(trial), trial.trial_id)

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        with self.guarded():
            for trial_id, cause in self._stalls.stalled(time.monotonic()).items():
                self._give_up(self._attempts[trial_id], Failure("error", cause))
            self._reservations.release_those_of_dead_actors()
            self._coordinator.raise_if_trials_keep_failing()
            if not self._should_continue():
                raise _Abort

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        drop_results(trial)

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **_: Any) -> None:
        error = trial.get_pickled_error()
        is_killed = isinstance(error, ray.exceptions.OutOfMemoryError)
        cause = "its node ran out of memory" if is_killed else "its process died"
        with self.guarded():
            self._give_up(trial, Failure("machine", cause))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would blame the trial for an error of ours, such as a full disk, and continue."""
        try:
            yield
        except Exception as error:
            self.error = error
            raise _Abort from error

    def _give_up(self, trial: Trial, failure: Failure) -> None:
        """Kills its actor, as the workers may be stuck or the GPU in a bad state."""
        if trial.trial_id in self._given_up or not trial.config:  # or it ended normally
            return
        self._given_up.add(trial.trial_id)
        trial_id = _trial_id(trial)
        self._forget(trial_id)
        if actor := actor_of(trial):
            ray.kill(actor)
        if failure.kind == "disk":
            raise OSError(errno.ENOSPC, failure.cause)
        if failure.kind == "machine":
            self._coordinator.machine_failed(trial_id, failure.cause)
        else:
            self._coordinator.trial_broke(trial_id, "failed", failure.cause)

    def _forget(self, trial_id: str) -> None:
        self._stalls.forget(trial_id)
        self._attempts.pop(trial_id, None)


class _LedgerScheduler(FIFOScheduler):
    def __init__(self, supervisor: _Supervisor) -> None:
        super().__init__()
        self._supervisor = supervisor

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        is_finished = self._supervisor.is_finished_by(trial, result["message"])
        return self.STOP if is_finished else self.CONTINUE
