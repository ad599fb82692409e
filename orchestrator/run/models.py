"""The models that a run has kept."""

import json
from dataclasses import replace
from pathlib import Path

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.inference.layout import HEADS_FILE, SETTINGS_FILE
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.ranking import rank_configs, score_of, winner_of
from orchestrator.run.standing import trials_standing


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
    seeds = history.configs[winner.config].trials.values() if winner else []
    return max((each for each in seeds if is_kept(folder, each)), key=score_of, default=None)


def find_kept(folder: RunFolder, history: History, name: str | None) -> Trial:
    """A trial by its id or its configuration's, or else the winner."""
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
        origin = json.loads((folder.best / SETTINGS_FILE).read_bytes())["origin"]["trial"]
        if origin not in [each.id for each in history.configs[winner.config].trials.values()]:
            raise InputError(
                f"{folder.best} is from an earlier leader of this run. Name that folder to use it, "
                "or write the present leader with `mtsweep export`."
            )
        return folder.best
    raise InputError(f"{folder.root} is neither a run folder nor a complete exported model.")


def _is_model(folder: Location) -> bool:
    return (folder / SETTINGS_FILE).exists() and (folder / HEADS_FILE).exists()


def export_trial(folder: RunFolder, history: History, trial: Trial, target: Location) -> None:
    from mtmodel.inference.description import Description
    from mtmodel.inference.export import export_model

    assert trial.best
    files = folder.trial(trial.id)
    description = Description.read(files.settings_file)
    description = replace(description, standing=trials_standing(folder, history, trial))
    encoder_files = folder.encoder_files(description.encoder_id)
    export_model(target, files.weights_file(trial.best.epoch), description, encoder_files)
