"""The winner on each task: its metrics, where it goes wrong, and its worst errors."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mtmodel.common.errors import DamagedFile
from mtmodel.tasks.kind import Predictions
from mtmodel.tasks.kinds import KINDS
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.predictions import held_out
from orchestrator.run.records import Scored
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.evaluation import evaluate
from orchestrator.views.evaluation import tables
from orchestrator.views.report import plots
from orchestrator.views.report.canvas import Plot
from orchestrator.views.text_table import TextTable

_ERRORS_SHOWN = 8
_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class OnTask:
    rows: int
    tables: dict[str, TextTable]
    residuals: Plot | None
    errors: TextTable


def on_tasks(
    folder: RunFolder, history: History, epochs: list[Scored], dev: dict[str, DevSet]
) -> dict[str, OnTask]:
    """`epochs` are the winner's round. Empty if the folder has lost their rows or predictions."""
    found = {}
    with suppress(FileNotFoundError, DamagedFile):
        for task, own in held_out(folder, history, epochs, dev).items():
            rows, values = DevRows.read(folder.dev_rows(task)).at(own.rows), own.predictions.values
            kind, metric = KINDS[rows.kind], history.launch.data[task]["metric"]
            result = evaluate(
                kind, metric, rows.classes, values, rows.targets, rows.blocks, rows.folds
            )
            residuals = plots.residuals(result.residuals) if result.residuals else None
            errors = _worst_errors(own.predictions, rows)
            found[task] = OnTask(result.rows, tables(result), residuals, errors)
    return {task: found[task] for task in dev if task in found}  # in the task set's order


def _worst_errors(predictions: Predictions, rows: DevRows) -> TextTable:
    kind = KINDS[rows.kind]
    badness = kind.error_sizes(predictions, rows.targets)
    worst = np.argsort(-badness, kind="stable")[: min(_ERRORS_SHOWN, (badness > 0).sum())]
    columns = [["line", *map(rows.place, worst)]]
    for heading, texts in zip(("text", "second text"), rows.texts, strict=False):
        columns.append([heading, *(_shortened(texts[row]) for row in worst)])
    spelt = (rows.spelt(numbers[worst]) for numbers in (rows.targets, predictions.values))
    shown = [*map(kind.contrast, (rows.texts[0][row] for row in worst), *spelt)]
    for side, heading in enumerate(("label", "predicted")):
        columns.append([heading, *(_as_text(each[side]) for each in shown)])
    if (sure := predictions.confidence) is not None:
        columns.append(["probability", *(f"{sure[row] / 255:.2f}" for row in worst)])
    return TextTable.of(columns)


def _shortened(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}… ({more:,} more characters)"


def _as_text(label: object) -> str:
    if isinstance(label, list):
        return ", ".join(map(str, label)) or "(none)"
    return f"{label:.4g}" if isinstance(label, float) else str(label)
