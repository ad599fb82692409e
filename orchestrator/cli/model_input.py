"""What `predict` and `evaluate` share: the model, and where a file has its columns."""

import argparse
from collections.abc import Sequence

from mtmodel.common.errors import InputError
from mtmodel.config.plugins import load_plugins
from mtmodel.inference.predictor import Predictor
from mtmodel.tables.options import Column, DataFile
from mtmodel.tasks.kinds import KINDS
from orchestrator.cli.reading import reading_keys
from orchestrator.run.models import find_model


def open_model(options: argparse.Namespace) -> tuple[Predictor, list[str]]:
    """The model, and the tasks that are asked of it."""
    load_plugins(options.plugin)
    model = Predictor(find_model(options.model), options.device, options.precision)
    tasks = list(dict.fromkeys(options.task or model.tasks))
    if not options.task and len(tasks) > 1:
        raise InputError(f"name one or more tasks with --task: {', '.join(tasks)}.")
    for task in tasks:
        model.config_of(task)
    return model, tasks


def data_file(options: argparse.Namespace) -> DataFile:
    return DataFile(file=options.file, **reading_keys(options))


def as_columns(names: Sequence[str]) -> list[Column]:
    """Numbers are places, in a file with no header."""
    return [*map(int, names)] if all(map(str.isdecimal, names)) else [*names]


def text_columns(options: argparse.Namespace, model: Predictor, task: str) -> list[list[Column]]:
    trained = model.description.columns[task].text
    if not options.text:
        return trained
    columns = as_columns(options.text)
    if len(trained) == 1:
        return [columns]
    if len(columns) != 2:
        raise InputError(f"--text: {task} takes pairs. Name two columns.")
    return [[column] for column in columns]


def require_same_layout(
    options: argparse.Namespace, model: Predictor, task: str, width: int
) -> None:
    """Columns that go by number mean the same only in a file like the train file."""
    columns = model.description.columns[task]
    is_alone = width == 1 and KINDS[model.config_of(task).kind].layout != "rows"
    is_numbered = not options.text and isinstance(columns.text[0][0], int)
    if is_numbered and width != columns.width and not is_alone:
        raise InputError(
            f"{options.file} has {width} columns, and the train file of {task} had {columns.width} "
            "with no header. Give this file's columns with --text, by name or by number from 0."
        )
