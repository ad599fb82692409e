"""The run's tables in Arrow. Types are fixed, so that an all-null column keeps its type."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from orchestrator.run.history import History
from orchestrator.run.tables import Row, tasks_of, trial_rows
from orchestrator.spec.space import label

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()


def trials_table(history: History) -> pa.Table:
    types = {
        "trial": _TEXT,
        "status": _TEXT,
        "seed": _WHOLE,
        "fold": _WHOLE,
        "score": _REAL,
        **{f"dev.{task}": _REAL for task in tasks_of(history)},
        "epoch": _WHOLE,
        "examples": _WHOLE,
        "train_seconds": _REAL,
        "parameters": _WHOLE,
        **dict.fromkeys(("megabytes", "rows_per_second"), _REAL),
        "hardware": _TEXT,
        **dict.fromkeys(("config", "role", "scored_on", "cause"), _TEXT),
    }
    return as_table(trial_rows(history), types)


def effects_table(history: History) -> pa.Table:
    types = {
        **dict.fromkeys(("step", "arm", "metric"), _TEXT),
        **dict.fromkeys(("delta", "low", "high", "p"), _REAL),
        **dict.fromkeys(("verdict", "note"), _TEXT),
        **dict.fromkeys(("base", "value", "p_raw"), _REAL),
        **dict.fromkeys(("seeds", "diverged", "base_diverged"), _WHOLE),
        **dict.fromkeys(("tasks", "tuned", "base_tuned", "configs", "base_configs"), _TEXT),
        "is_carried": pa.bool_(),
        **dict.fromkeys(("margin", "worst"), _REAL),
        "by_trial": pa.list_(_REAL),
        **dict.fromkeys(("trials", "examples", "base_examples"), _WHOLE),
        **dict.fromkeys(("settings", "base_settings"), _TEXT),
    }
    rows = [each.to_row() for each in history.effects]
    for row, key in itertools.product(rows, ("settings", "base_settings")):
        row[key] = json.dumps(row[key])
    return as_table(rows, types)


def as_table(rows: Sequence[Row], types: Mapping[str, Any] | None = None) -> pa.Table:
    types = types or {}
    names = dict.fromkeys([*types, *(name for row in rows for name in row)])
    return pa.table(
        {name: _column([row.get(name) for row in rows], types.get(name)) for name in names}
    )


def _column(values: list[Any], of_type: Any) -> pa.Array:
    """One that mixes words with numbers, as `threshold` may, is text."""
    if any(isinstance(each, str) for each in values):
        values = [None if each is None else label(each) for each in values]
    return pa.array(values, of_type)
