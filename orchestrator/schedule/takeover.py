"""Trials that the run of `search.start_from` has finished are copied, not trained again."""

from dataclasses import replace

from mtmodel.common.storage import Location
from mtmodel.training.checkpoints import is_whole
from orchestrator.run.folder import RunFolder
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Started
from orchestrator.spec.options import Search


class Takeover:
    def __init__(self, source: Location, folder: RunFolder, search: Search) -> None:
        self._source, self._folder = RunFolder(source), folder
        self._trials, self._needs_every_epoch = (
            self._source.history().trials,
            search.needs_every_epoch,
        )

    def take(self, started: Started, ledger: Ledger) -> bool:
        """Whether the other run has this trial, with the predictions that this run needs."""
        trial = self._trials.get(started.trial)
        if trial is None or trial.status != "complete" or trial.best is None:
            return False
        files, own = self._source.trial(trial.id), self._folder.trial(trial.id)
        epochs = trial.epochs if self._needs_every_epoch else [trial.best]
        needed = [files.predictions_file(each.epoch) for each in epochs]
        if not all(map(is_whole, needed)):
            return False
        wanted = [files.probabilities_file(each.epoch) for each in epochs]
        for file in [*needed, *filter(is_whole, [*wanted, files.weights_file(trial.best.epoch)])]:
            with file.reading() as path:
                (own.folder / file.name).copy_from(path)
        ledger.append(replace(started, epochs_done=0, taken_from=str(self._source.root)))
        for epoch in trial.epochs:
            ledger.append(epoch)
        return True
