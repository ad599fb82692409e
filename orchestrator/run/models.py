"""The models that a run has kept."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mtmodel.common.errors import DamagedFile, InputError
from mtmodel.common.storage import Location
from mtmodel.inference.layout import ENCODER_FILE, HEADS_FILE, SETTINGS_FILE
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Config, History, Trial
from orchestrator.run.ranking import best_model, rank_configs, result_of, winner_of
from orchestrator.run.standing import trials_standing

if TYPE_CHECKING:
    from mtmodel.inference.description import Description


def is_kept(folder: RunFolder, trial: Trial) -> bool:
    files = folder.trial(trial.id)
    return (
        trial.status == "complete"
        and trial.best is not None
        and files.settings_file.exists()
        and files.weights_file(trial.best.epoch).exists()
    )


def kept_winner(folder: RunFolder, history: History) -> Trial | None:
    """The winner's best seed that still has a model. Others may have been deleted."""
    winner = winner_of(history)
    return kept_seed(folder, history, history.configs[winner.config]) if winner else None


def kept_seed(folder: RunFolder, history: History, config: Config) -> Trial | None:
    kept = (each for each in config.trials.values() if is_kept(folder, each))
    return best_model(kept, config, history.launch.folds)


def configs_to_test(history: History) -> list[Config]:
    """With `ablation.test`, both sides of every comparison."""
    effects = history.effects if history.launch.tests_arms else []
    compared = (config for each in effects for config in each.base_configs + each.configs)
    return [history.configs[config] for config in dict.fromkeys(compared)]


def find_kept(folder: RunFolder, history: History, name: str | None) -> Trial:
    """A trial by its id, its configuration's id or rank, or else the winner."""
    if name is None and (winner := kept_winner(folder, history)):
        return winner
    kept = [
        trial
        for result in rank_configs(history)
        for trial in result.config.trials.values()
        if is_kept(folder, trial)
    ]
    for trial in kept:
        if name in (trial.id, trial.config):
            return trial
    for rank, result in enumerate(rank_configs(history), start=1):
        is_named = name == str(rank) and result.is_ranked
        if is_named and (best := kept_seed(folder, history, result.config)):
            return best
    others = f"Kept: {', '.join(trial.id for trial in kept)}." if kept else "It has none yet."
    raise InputError(
        f"{folder.root} has no model of {name or 'a winner'}. {others} search.keep says how many "
        "a sweep keeps."
    )


def find_model(name: str | Path) -> Location:
    """An exported model's folder, from its own name or its run's."""
    folder = RunFolder(Location.of(name))
    if _is_model(folder.root):
        return folder.root
    if folder.is_run():
        history = folder.history()
        if not _is_model(folder.best) or (winner := winner_of(history)) is None:
            raise InputError(f"{folder.root} has no best/ yet. `mtsweep export` writes its leader.")
        origin = _description_in(folder.best).origin["trial"]
        if origin not in [each.id for each in history.configs[winner.config].trials.values()]:
            raise InputError(
                f"{folder.best} is from an earlier leader of this run. Name that folder to use it, "
                "or write the present leader with `mtsweep export`."
            )
        return folder.best
    raise InputError(f"{folder.root} is neither a run folder nor a complete exported model.")


def _is_model(folder: Location) -> bool:
    """Also with one file missing, which loading then names."""
    return sum((folder / name).exists() for name in (SETTINGS_FILE, ENCODER_FILE, HEADS_FILE)) > 1


def _description_in(folder: Location) -> "Description":
    from mtmodel.inference.description import Description

    return Description.read(folder / SETTINGS_FILE)


def whole_export_of(folder: RunFolder, trial: Trial) -> "Description | None":
    """That of best/, if this trial's weights are whole there."""
    from mtmodel.inference.export import has_whole_weights

    with suppress(DamagedFile):
        description = _description_in(folder.best)
        if description.origin["trial"] == trial.id and has_whole_weights(folder.best):
            return description
    return None


def describe_trial(folder: RunFolder, history: History, trial: Trial) -> "Description":
    """A kept trial, with the scores that its model's card gives."""
    assert trial.best
    files = folder.trial(trial.id)
    standing = trials_standing(folder, history, trial)
    description = replace(_description_in(files.folder), standing=standing)
    if (folds := history.launch.folds) > 1:  # its own score is from one fold, and the luckiest
        result = result_of(history.configs[trial.config], history)
        dev = {task: result.dev(task) for task in trial.best.dev}
        origin = description.origin | {"score": result.score, "dev": dev, "folds": folds}
        description = replace(description, origin=origin)
    return description


def export_trial(folder: RunFolder, history: History, trial: Trial, target: Location) -> None:
    from mtmodel.inference.export import export_model

    assert trial.best
    description = describe_trial(folder, history, trial)
    weights, encoder = folder.trial(trial.id).weights_file(trial.best.epoch), description.encoder_id
    export_model(
        target, weights, description, folder.encoder_files(encoder), folder.base_weights(encoder)
    )
