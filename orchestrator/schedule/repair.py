"""A complete trial's damaged or missing files, made again from best/ or else by training it."""

from mtmodel.inference.export import exported_weights
from mtmodel.training.checkpoints import is_damaged, save_tensors
from orchestrator.plan.plan import Plan
from orchestrator.run.final_scores import is_untested
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.models import configs_to_test, kept_seed, kept_winner, whole_export_of
from orchestrator.run.ranking import result_of, winner_of
from orchestrator.run.records import Started


def repair_trials(folder: RunFolder, ledger: Ledger) -> None:
    for trial in list(ledger.history.trials.values()):
        if trial.status == "complete" and not _can_keep(folder, trial):
            epochs = trial.planned_epochs, trial.frozen_epochs, 0
            ledger.append(
                Started(trial.id, trial.config, trial.seed, trial.role, *epochs, trial.fold)
            )


def lacking_models(folder: RunFolder, history: History, plan: Plan) -> list[Trial]:
    """The best seed of each configuration whose model is wanted and was not kept.

    A run that took its trials over, or that has grown, can end so.
    """
    wanted = [each for each in configs_to_test(history) if is_untested(each, history, plan)]
    if (winner := winner_of(history)) and not kept_winner(folder, history):
        config = history.configs[winner.config]
        is_in_best = any(whole_export_of(folder, each) for each in config.trials.values())
        wanted += [] if is_in_best else [config]
    lacking = (result_of(each, history) for each in wanted if not kept_seed(folder, history, each))
    return [each.best_trial for each in lacking if each.best_trial]


def _can_keep(folder: RunFolder, trial: Trial) -> bool:
    assert trial.best
    files = folder.trial(trial.id)
    weights = files.weights_file(trial.best.epoch)
    damaged = [file for file in files.own_files() if is_damaged(file)]
    if weights in damaged and (description := whole_export_of(folder, trial)):
        save_tensors(exported_weights(folder.best, description), weights)
        damaged.remove(weights)
    needed = [weights, *(files.predictions_file(each.epoch) for each in trial.epochs)]
    needed += [files.probabilities_file(each.epoch) for each in trial.epochs]
    return not set(damaged) & set(needed)
