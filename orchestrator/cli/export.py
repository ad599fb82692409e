"""`mtsweep export`: a model folder of our own, or one task for another library."""

import argparse
import tempfile
from typing import TYPE_CHECKING

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Trial
from orchestrator.run.models import export_trial, find_kept, find_model
from orchestrator.views.formats import counted, number, place
from orchestrator.views.terminal.console import say

if TYPE_CHECKING:
    from mtmodel.inference.formats.convert import Converted
    from mtmodel.inference.formats.source import Source


def run(options: argparse.Namespace) -> int:
    if options.task and not options.format:
        raise InputError("--task needs --format, as mtsweep's own folder has every task.")
    if options.int8 and options.format != "onnx":
        raise InputError("--int8 needs --format onnx.")
    folder, target = RunFolder(Location.of(options.model)), Location.of(options.out)
    if target.is_file():
        raise InputError(f"{target} is a file. Name a new folder with -o.")
    if target.children():
        raise InputError(f"{target} holds other files. Name a new folder with -o.")
    if not folder.is_run():
        model = find_model(options.model)
        if options.trial or not options.format:
            remedy = "Remove --trial, or name its run" if options.trial else "Add --format"
            raise InputError(f"{model} is one exported model already. {remedy}.")
        _convert(options, model, target)
        return 0
    history = folder.history()
    trial = find_kept(folder, history, options.trial)
    if not options.format:
        export_trial(folder, history, trial, target)
        say(f"Trial {trial.id} is in {place(target)}.")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        export_trial(folder, history, trial, Location.of(scratch))
        _convert(options, Location.of(scratch), target, (folder, trial))
    return 0


def _convert(
    options: argparse.Namespace,
    folder: Location,
    target: Location,
    origin: tuple[RunFolder, Trial] | None = None,
) -> None:
    from mtmodel.config.plugins import load_plugins
    from mtmodel.inference.formats.convert import convert
    from mtmodel.inference.formats.source import DevSplit, Source
    from mtmodel.inference.predictor import Predictor

    load_plugins(options.plugin)
    model = Predictor(folder, "cpu", "fp32")
    if not options.task and len(model.tasks) > 1:
        raise InputError(f"name one task with --task: {', '.join(model.tasks)}.")
    task = options.task or model.tasks[0]
    model.config_of(task)
    rows = _dev_rows(*origin, task) if origin else None
    source = Source(model, task, DevSplit(rows.texts, rows.targets) if rows else None)
    _report(source, convert(source, options.format, target, options.int8), options.format, target)
    if options.int8 and model.description.refit:
        say(
            "In int8 it is not scored, as a refitted model has trained on its dev rows. "
            "The same command on its run shows what int8 cost before the refit."
        )


def _dev_rows(folder: RunFolder, trial: Trial, task: str) -> DevRows | None:
    """Under cross-validation, those that the trial did not train on."""
    if not folder.dev_rows(task).exists():
        return None
    rows = DevRows.read(folder.dev_rows(task))
    return rows if rows.folds is None else rows.at(np.flatnonzero(rows.folds == trial.fold))


def _report(source: "Source", done: "Converted", name: str, target: Location) -> None:
    trial, checked = source.predictor.description.origin["trial"], done.agreement
    trial += ", refitted," * bool(source.predictor.description.refit)
    say(f"{source.task} of trial {trial} is in {place(target)}, for {name}.")
    say(
        f"In fp32 it agrees with predict to {checked.difference:.0e} on "
        f"{counted(checked.rows, 'row')}."
    )
    if scores := done.int8:
        say(
            f"In int8, {scores.metric} is {number(scores.int8)} on "
            f"{counted(scores.rows, 'dev row')}, where fp32 gets {number(scores.fp32)}."
        )
    if source.thresholds and name != "onnx":
        say("It gives probabilities. Their thresholds are in config.json, under mtsweep.")
    if source.is_apart and name == "sentence-transformers":
        say("It gives vectors, whose cosine is what predict puts on the labels' scale.")
    if source.labels.scheme:
        say(
            f"It gives each token's probabilities. Where the likeliest tags are not valid "
            f"{source.labels.scheme}, predict takes the likeliest that are."
        )
