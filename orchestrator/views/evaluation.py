"""An evaluation as tables, for the report and `mtsweep evaluate`, and as JSON."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mtmodel.tasks.breakdown import Confusion
from orchestrator.stats.estimates import Estimate
from orchestrator.stats.evaluation import Evaluation, Residuals
from orchestrator.stats.reliability import SURE, Reliability
from orchestrator.views.formats import number
from orchestrator.views.text_table import TextTable

_MOST_IN_MATRIX = 12
_LONGEST_HEADER = 60  # characters; beyond it, the matrix numbers its columns
_NONE = "(none)"


def tables(result: Evaluation, most_classes: int | None = None) -> dict[str, TextTable]:
    found = {"metrics": _metrics(result)}
    if result.confusion:
        found["confusion"] = _matrix(result.confusion, [*result.classes, _NONE])
    if result.classes:
        found["classes"] = _classes(result, most_classes)
    if result.residuals:
        found["residuals"] = _bands(result.residuals)
    return found


def as_json(result: Evaluation) -> dict[str, Any]:
    found: dict[str, Any] = {
        "metrics": {
            name: asdict(each) | {"baseline": result.baselines[name]}
            for name, each in result.metrics.items()
        }
    }
    if result.classes:
        found["classes"] = {name: asdict(each) for name, each in result.classes.items()}
    if result.confusion:
        names, counts = [*result.classes, None], result.confusion.counts
        found["confusion"] = [
            {"label": names[row], "prediction": names[column], "rows": int(counts[row, column])}
            for row, column in np.argwhere(counts)
        ]
    if result.residuals:
        found["residuals"] = list(map(asdict, result.residuals.bands))
    return found


def reliability_note(result: Reliability) -> str:
    note = f"the calibration error is {result.error:.3f}"
    if result.right is None:
        return f"{note}, and no probability is above {SURE}"
    return f"{note}; probabilities above {SURE}: {result.sure:,}, of which {result.right:.1%} hold"


def _metrics(result: Evaluation) -> TextTable:
    return TextTable(
        ["metric", "value", "95% interval", "constant guess"],
        [
            [name, number(each.value), _range(each, ".4f") or "-", number(result.baselines[name])]
            for name, each in result.metrics.items()
        ],
        "Each metric, beside its best constant guess.",
    )


def _classes(result: Evaluation, most: int | None) -> TextTable:
    rows = [
        [
            *(name, f"{each.rows:,}", f"{each.predicted:,}"),
            *(_with_range(own, ".3f") for own in (each.precision, each.recall, each.f1)),
        ]
        for name, each in result.classes.items()
    ]
    header = ["class", result.unit, "predicted", "precision", "recall", "F1"]
    caption = "Each class, with 95% intervals."
    if result.confusion and len(rows) > _MOST_IN_MATRIX:
        header.append("most often taken for")
        names = [*result.classes, _NONE]
        for row, errors in zip(rows, _errors(result.confusion), strict=False):
            row.append(f"{names[errors.argmax()]} ({errors.max():,})" if errors.any() else "-")
    if most and len(rows) > most:
        caption = f"The {most} commonest of {len(rows):,} classes, with 95% intervals."
        rows = sorted(rows, key=lambda row: -result.classes[row[0]].rows)[:most]
    return TextTable(header, rows, caption)


def _matrix(confusion: Confusion, names: list[str]) -> TextTable:
    counts, caption = confusion.counts, f"Confusion matrix. {confusion.meaning}"
    shown = _most_confused(confusion)
    labels, cells = [names[at] for at in shown], counts[np.ix_(shown, shown)]
    header = list(labels)
    if sum(map(len, labels)) > _LONGEST_HEADER:
        header = [f"[{place}]" for place in range(1, len(labels) + 1)]
        labels = list(map(" ".join, zip(header, labels, strict=True)))
    if len(shown) < len(counts):
        header.append("(others)")
        cells = np.column_stack([cells, counts[shown].sum(axis=1) - cells.sum(axis=1)])
        caption += " These are the classes of the commonest mistakes; (others) adds up the rest."
    rows = [[name, *(f"{e:,}" for e in own)] for name, own in zip(labels, cells, strict=True)]
    return TextTable(["label \\ predicted", *header], rows, caption)


def _most_confused(confusion: Confusion) -> list[int]:
    """The two classes of the commonest mistake, then those of the next, while there is room."""
    errors = _errors(confusion)
    pairs = np.argwhere(errors)[np.argsort(-errors[errors > 0], kind="stable")]
    in_order = dict.fromkeys([*pairs.ravel().tolist(), *range(len(errors))])
    return sorted(list(in_order)[:_MOST_IN_MATRIX])


def _errors(confusion: Confusion) -> np.ndarray:
    return confusion.counts - np.diag(confusion.counts.diagonal())


def _bands(residuals: Residuals) -> TextTable:
    return TextTable(
        ["predicted", "rows", "mean residual", "rmse"],
        [
            [
                *(f"{each.lowest:.4g} to {each.highest:.4g}", f"{each.rows:,}"),
                *(_with_range(each.mean_residual, "+.3g"), f"{each.rmse:.4g}"),
            ]
            for each in residuals.bands
        ],
        "Label minus prediction, with 95% intervals.",
    )


def _range(estimate: Estimate, form: str) -> str:
    return "" if estimate.low is None else f"{estimate.low:{form}} to {estimate.high:{form}}"


def _with_range(estimate: Estimate, form: str) -> str:
    ends = _range(estimate, form)
    return "-" if estimate.value is None else f"{estimate.value:{form}}" + f" ({ends})" * bool(ends)
