"""A first search and a first ablation that suit the tasks. docs/init.md has the rules."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from mtmodel.tasks.folds import PLENTY
from mtmodel.tasks.task import FEW_DEV_ROWS, Task
from orchestrator.cli.draft.keys import in_flow
from orchestrator.cli.draft.loading import Loaded

_MANY_FOLDS, _FEW_FOLDS = 5, 3
_MOST_ARMS_OF_A_STEP = 3
_UNEVEN = 1.5  # the largest class's rows over the smallest's
_FEWEST_TO_WEIGH = 10  # rows of a class; `balanced` gives it as much weight as any other

_SEARCH = """\
# mtsweep sweep sweep.yaml --out run --dry-run    prints the plan, with its time and disk space
# mtsweep sweep sweep.yaml --out run              runs it, or continues it
tasks: tasks.yaml

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny, for a first look on a laptop
  epochs: 4
  lr: 3e-4   # about 5e-5 suits an encoder of BERT-base's size

space:
  pooling: [cls, mean]
  lr: {low: 5e-5, high: 1e-3, log: true}

search:
  method: tpe
  trials: 8
"""
_SEARCH_FOLDS = """\
  # On as few dev rows as {name} has, luck picks the winner and flatters its score. Folds score
  # every train and dev row once, and cost {folds} trials for each configuration in place of 1.
  # Remove them if only the dev rows have labels that you trust.
  folds: {folds}
"""
_NO_PRUNING = (
    "  pruner: none   # ASHA would judge each configuration by its first fold's few rows\n"
)
_NO_FOLDS = """\
  # {name} has few dev rows, so luck will flatter the winner. `folds: 5` would score every row,
  # but `init` could not cut every task into folds. Try it with --dry-run.
"""
_ABLATION = """\
# Which settings matter? Each arm changes one thing, and gets seeds until it has a verdict.
#
# mtsweep sweep ablation.yaml --out ablation-run --dry-run    prints the plan, with its time
# mtsweep sweep ablation.yaml --out ablation-run              runs it, or continues it
#
# The base is the `trial` of sweep.yaml. For the search's winner, write `extends: run` instead.
extends: sweep.yaml
space: {}

search:
  method: ablation
  trials: null
  pruner: none
"""
_ABLATION_FOLDS = """\
  # Intervals over all the train and dev rows are narrower, and the folds replace seeds.
  folds: {folds}
"""
_STEPS = """
ablation:
  margin: 0.01   # a smaller difference in the score counts as `same`
  steps:   # an arm that the base equals already trains nothing
"""

Arms = dict[str, dict[str, Any]]


class Starters:
    def __init__(self, tasks: Mapping[str, Loaded], is_quick: bool) -> None:
        """`is_quick` keeps folds out of the search."""
        self._tasks = tasks
        self._take_folds = functools.cache(
            lambda count: all(each.takes_folds(count) for each in tasks.values())
        )
        small = (name for name, each in tasks.items() if any(t.needs_folds for t in each.tasks))
        self._small = None if is_quick else next(small, None)
        # Beyond this, a fold has enough rows for ASHA, and trials are too long to do without it.
        self._is_tiny = sum(map(_rows, tasks.values())) < _FEW_FOLDS * FEW_DEV_ROWS
        counts = [_MANY_FOLDS] * self._is_tiny + [_FEW_FOLDS]
        self.search_folds = self._first_possible(counts if self._small else ())

    def search(self) -> str:
        if not self.search_folds:
            return _SEARCH + (_NO_FOLDS.format(name=self._small) if self._small else "")
        folds = _SEARCH_FOLDS.format(name=self._small, folds=self.search_folds)
        return _SEARCH + folds + _NO_PRUNING * self._is_tiny

    def ablation(self) -> str:
        """Folds cost an ablation few more trials, so they are on wherever they add dev rows."""
        add_rows = any(len(t.dev) < PLENTY for each in self._tasks.values() for t in each.tasks)
        folds = self._first_possible([_MANY_FOLDS, _FEW_FOLDS] if add_rows else ())
        lines = [_ABLATION, _ABLATION_FOLDS.format(folds=folds) if folds else "", _STEPS]
        for step, arms in self._steps().items():
            lines += [f"    {step}:\n"] * bool(arms)
            lines += [f"      {in_flow(arm)}: {in_flow(own)}\n" for arm, own in arms.items()]
        return "".join(lines)

    def _first_possible(self, counts: Iterable[int]) -> int | None:
        return next(filter(self._take_folds, counts), None)

    def _steps(self) -> dict[str, Arms]:
        tasks = self._tasks
        has_pairs = any(len(spec.text) == 2 for each in tasks.values() for spec in each.specs)
        smallest = sorted(tasks, key=lambda name: _rows(tasks[name]) or float("inf"))
        alone = smallest[:_MOST_ARMS_OF_A_STEP] if len(tasks) > 1 else []
        return {
            # Both, as the search's winner may have either.
            "pooling": {name: {"pooling": name} for name in ("cls", "mean")},
            "head": {"two_layers": {"head_layers": 2}},
            "pairs": {"encoded_apart": {"pair": "enhanced"}} if has_pairs else {},
            "class_weights": self._weights_arms(),
            "alone": {name: {"train_tasks": [name]} for name in tasks if name in alone},
        }

    def _weights_arms(self) -> Arms:
        arms: Arms = {}
        if any(spec.class_weights for each in self._tasks.values() for spec in each.specs):
            arms["none"] = {"class_weights": "none"}
        if uneven := [
            name
            for name, each in self._tasks.items()
            if each.tasks and len(each.tasks) == len(each.specs) and all(map(_may_gain, each.tasks))
        ]:
            arms["balanced"] = {f"per_task.{name}.class_weights": "balanced" for name in uneven}
        return arms


def _rows(loaded: Loaded) -> int:
    return max((len(task.train) + len(task.dev) for task in loaded.tasks), default=0)


def _may_gain(task: Task) -> bool:
    """From class weights that it does not have."""
    counts = task.class_counts.counts
    if task.labels.weights or not counts.size:
        return False
    return bool(_FEWEST_TO_WEIGH <= counts.min() <= counts.max() / _UNEVEN)
