"""`mtsweep evaluate`: a model's metrics on a labelled file."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mtmodel.common.errors import InputError, excerpt
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.grid import MissingColumn
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.rows import RowKey, read_rows
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import Split, as_split
from orchestrator.cli.model_input import (
    as_columns,
    data_file,
    open_model,
    require_same_layout,
    text_columns,
)
from orchestrator.spec.document import explain
from orchestrator.stats.evaluation import evaluate
from orchestrator.stats.reliability import reliability
from orchestrator.views.evaluation import as_json, reliability_note, tables
from orchestrator.views.formats import counted, number
from orchestrator.views.terminal.console import make_console, say
from orchestrator.views.terminal.reading_view import reading_notes

_MOST_CLASSES = 30


def run(options: argparse.Namespace) -> int:
    model, tasks = open_model(options)
    if model.description.refit:
        make_console(sys.stderr).print(
            "This model was refitted, and trained on its dev rows too. Only other rows give a "
            "fair score."
        )
    elif model.description.origin.get("folds"):
        make_console(sys.stderr).print(
            "This model is from cross-validation, and trained on most rows of its dev file too. "
            "Only other rows give a fair score."
        )
    found: dict[str, Any] = {}
    for task in tasks:
        split, config = _read(options, model, task), model.config_of(task)
        metric, classes = config.metric, [*config.labels.classes, *split.unseen]
        predictions = model.decode(task, split)
        values, chances = predictions.values, predictions.probabilities
        result = evaluate(KINDS[config.kind], metric, classes, values, split.targets, split.blocks)
        own, baseline = result.metrics[metric], result.baselines[metric]
        found[task] = {"metric": metric, **asdict(own), "baseline": baseline}
        found[task] |= {"rows": len(split), "skipped": len(split.source.skipped_lines)}
        found[task] |= as_json(result)
        notes = [*reading_notes(split), *split.kind.scoring_remarks(split.targets)]
        if chances is not None:
            reliable = reliability(chances, split.targets)
            found[task] |= {"calibration": asdict(reliable), "thresholds": model.thresholds(task)}
            notes.append(reliability_note(reliable))
        if not options.json:
            say(
                f"{task}: {metric} {number(own.value)} on {counted(len(split), 'row')}, "
                f"where the best constant guess gets {number(baseline)}"
            )
            for note in notes:
                say(f"  {note}")
            for table in tables(result, _MOST_CLASSES).values():
                say("\n".join(["", table.caption, *table.aligned()]))
            if task != tasks[-1]:
                say("")
    if options.json:
        print(json.dumps(found, indent=2))
    return 0


def _read(options: argparse.Namespace, model: Predictor, task: str) -> Split:
    config, columns = model.config_of(task), model.description.columns[task]
    given = {"label_separator": columns.label_separator, "decimal": options.decimal}
    given["tag_names"] = columns.tag_names
    keys: dict[str, Any] = {key: given.get(key) for key in KINDS[config.kind].keys}
    keys["kind"], labels = config.kind, config.labels
    keys["text"] = text_columns(options, model, task)
    keys["label"] = as_columns(options.label) if options.label else columns.label
    keys["skip_labels"] = columns.skip_labels
    if options.group and not KINDS[config.kind].scores_groups:
        raise InputError(f"--group: {task} is not scored by groups. Remove it.")
    if options.group or columns.group != columns.text[0][0]:  # else it is the query's column
        keys["group"] = as_columns([options.group])[0] if options.group else columns.group
    try:
        spec = TaskSpec.model_validate(keys | {"train": data_file(options).model_dump()})
        rows = read_rows(spec, spec.train, Path(), RowKey.for_scoring(spec))
    except ValidationError as error:
        raise InputError("\n".join(f"--{key}: {text}" for key, text in explain(error))) from error
    except MissingColumn as error:
        names = "--text, --label and --group" if keys.get("group") else "--text and --label"
        raise InputError(f"{error} Name this file's columns with {names}.") from error
    require_same_layout(options, model, task, rows.source.width)
    split = as_split(rows, spec, labels)
    if validation_error := split.validation_error():
        raise InputError(
            validation_error + f" The model knows {excerpt(labels.classes)}." * bool(split.unseen)
        )
    return split
