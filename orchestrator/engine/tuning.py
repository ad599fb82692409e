"""Ray Tune as the coordinator's executor. Tune keeps no state that the ledger lacks."""

import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from mtmodel.errors import describe
from mtmodel.reports import EpochReport
from orchestrator.engine.job import Breakdown, Progress
from orchestrator.engine.reservations import release_workers
from orchestrator.engine.trial_actor import TrialActor
from orchestrator.resources import Allocation
from orchestrator.search.coordinator import Coordinator

_TUNE_SWITCHES = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # its own snapshots are never read
}


def run_trials(
    coordinator: Coordinator, allocation: Allocation, goes_on: Callable[[], bool]
) -> None:
    """Until the coordinator has no more work. `goes_on` is asked several times a second."""
    os.environ.update(_TUNE_SWITCHES, TUNE_MAX_PENDING_TRIALS_PG=str(allocation.concurrent))
    # It ends by warning of the result files that we told it not to write.
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)
    materials = {name: ray.put(each) for name, each in coordinator.plan.materials.items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, suppress(_Halt):
        tune.run(
            tune.with_parameters(TrialActor, allocation=allocation, materials=materials),
            search_alg=_LedgerSearcher(coordinator, allocation.concurrent),
            scheduler=_LedgerScheduler(coordinator),
            callbacks=[_Watch(coordinator, goes_on)],
            resources_per_trial=_actor_resources(allocation),
            num_samples=-1,
            reuse_actors=True,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )


def _actor_resources(allocation: Allocation) -> tune.PlacementGroupFactory:
    if allocation.per_trial == 1:
        return tune.PlacementGroupFactory([{"CPU": allocation.cpus, "GPU": allocation.gpus}])
    # Train reserves the workers. Their driver only waits, and a CPU of its own could deadlock.
    return tune.PlacementGroupFactory([{"memory": 1024**2}])


def _trial_id(trial: Trial) -> str:
    return str(trial.config["assignment"].trial)


class _Halt(BaseException):
    """No Exception, or Tune would wait for running trials; they end with the connection to Ray."""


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
        """The scheduler has told the coordinator already."""

    def save(self, checkpoint_path: str) -> None:
        """The ledger is its state."""


class _LedgerScheduler(FIFOScheduler):
    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        self._coordinator = coordinator

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        trial_id = _trial_id(trial)
        match result["message"]:
            case Progress(epochs_done):
                self._coordinator.running[trial_id] = epochs_done
            case EpochReport() as report:
                self._coordinator.epoch_ended(trial_id, report)
            case Breakdown(status, cause):
                self._coordinator.trial_broke(trial_id, status, cause)
                if status == "failed":
                    release_workers(trial_id)
        return self.CONTINUE if trial_id in self._coordinator.running else self.STOP


class _Watch(tune.Callback):
    def __init__(self, coordinator: Coordinator, goes_on: Callable[[], bool]) -> None:
        self._coordinator, self._goes_on = coordinator, goes_on

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if not self._goes_on():
            raise _Halt

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        error = trial.get_pickled_error() or RuntimeError("its process died")
        self._coordinator.trial_broke(_trial_id(trial), "failed", describe(error))
        release_workers(_trial_id(trial))
