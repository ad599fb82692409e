"""Trials that the run of `search.start_from` has finished are copied, not trained again."""

from dataclasses import replace

from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.training.checkpoints import is_whole
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Scored, Started
from orchestrator.schedule.patience import Patience


class Takeover:
    def __init__(self, source: Location, folder: RunFolder, plan: Plan, patience: Patience) -> None:
        self._source, self._folder, self._patience = RunFolder(source), folder, patience
        self._trials = self._source.history().trials
        self._needs_every_epoch = plan.sweep.search.needs_every_epoch

    def take(self, started: Started, config: TrialConfig, ledger: Ledger) -> bool:
        """Whether the other run has this trial, with the predictions that this run needs."""
        trial = self._trials.get(started.trial)
        if trial is None or trial.status != "complete":
            return False
        scored = self._as_trained_here(trial, config)
        if (best := trial.best_until(len(scored))) is None:
            return False
        files, own = self._source.trial(trial.id), self._folder.trial(trial.id)
        epochs = scored if self._needs_every_epoch else [best]
        needed = [files.predictions_file(each.epoch) for each in epochs]
        if not all(map(is_whole, needed)):
            return False
        wanted = [files.probabilities_file(each.epoch) for each in epochs]
        for file in [*needed, *filter(is_whole, [*wanted, files.weights_file(best.epoch)])]:
            with file.reading() as path:
                (own.folder / file.name).copy_from(path)
        ledger.append(replace(started, epochs_done=0, taken_from=str(self._source.root)))
        for epoch in [*scored[:-1], replace(scored[-1], status="complete")]:
            ledger.append(epoch)
        return True

    def _as_trained_here(self, trial: Trial, config: TrialConfig) -> list[Scored]:
        """Its epochs under this run's patience. None of them if this run would train more."""
        for count in range(1, len(trial.epochs) + 1):
            epochs = trial.epochs[:count]
            if count == config.epochs or self._patience.has_run_out(config, epochs):
                return epochs
        return []
