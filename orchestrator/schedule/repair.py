"""A complete trial's damaged files, made again from best/ or else by training it again."""

from mtmodel.inference.export import exported_weights
from mtmodel.training.checkpoints import is_damaged, save_tensors
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.models import whole_export_of
from orchestrator.run.records import Started


def repair_trials(folder: RunFolder, ledger: Ledger) -> None:
    for trial in list(ledger.history.trials.values()):
        if trial.status == "complete" and not _can_keep(folder, trial):
            epochs = trial.planned_epochs, trial.frozen_epochs, 0
            ledger.append(Started(trial.id, trial.config, trial.seed, trial.role, *epochs))


def _can_keep(folder: RunFolder, trial: Trial) -> bool:
    assert trial.best
    files = folder.trial(trial.id)
    weights = files.weights_file(trial.best.epoch)
    damaged = [file for file in files.own_files() if is_damaged(file)]
    if weights in damaged and (description := whole_export_of(folder, trial)):
        save_tensors(exported_weights(folder.best, description), weights)
        damaged.remove(weights)
    needed = [weights, *(files.predictions_file(each.epoch) for each in trial.epochs)]
    return not set(damaged) & set(needed)
