"""A first search and a first ablation that suit the tasks. docs/init.md has the rules."""

import functools
import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from mtmodel.config.settings import TrialSettings
from mtmodel.tasks.folds import PLENTY
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.task import FEW_DEV_ROWS, Task
from orchestrator.cli.draft.keys import in_flow
from orchestrator.cli.draft.loading import Loaded

_MANY_FOLDS, _FEW_FOLDS = 5, 3
_MOST_ARMS_OF_A_STEP = 3
_UNEVEN = 1.5  # the largest class's rows over the smallest's
_FEWEST_TO_WEIGH = 10  # rows of a class; `balanced` gives it as much weight as any other
_EPOCHS, _MOST_EPOCHS = 4, 20
_TAGGING_STEPS = 800  # with far fewer, BERT-Tiny tags every word O
_RANKING_LOSSES = ("bce", "listwise")

_SEARCH = """\
# mtsweep sweep sweep.yaml --out run --dry-run    prints the plan, with its time and disk space
# mtsweep sweep sweep.yaml --out run              runs it, or continues it
tasks: tasks.yaml

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny, for a first look on a laptop
  epochs: {epochs}
  lr: {lr}   # about 5e-5 suits an encoder of BERT-base's size
{pretraining}
space:
{space}

search:
  method: tpe
  trials: 8
"""
_PRETRAINING = "  pretrain_tasks: {}   # masked LM, before the other tasks and not in the score\n"
_GRACE = "  grace: {}   # before that epoch, a tagger may find no span yet\n"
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
        self._corpora = [name for name, each in tasks.items() if each.is_auxiliary]
        self._tasks = scored = {name: own for name, own in tasks.items() if not own.is_auxiliary}
        self._take_folds = functools.cache(
            lambda count: all(each.takes_folds(count) for each in tasks.values())
        )
        small = (name for name, each in scored.items() if any(t.needs_folds for t in each.tasks))
        self._small = None if is_quick else next(small, None)
        # Beyond this, a fold has enough rows for ASHA, and trials are too long to do without it.
        self._is_tiny = sum(map(_rows, scored.values())) < _FEW_FOLDS * FEW_DEV_ROWS
        counts = [_MANY_FOLDS] * self._is_tiny + [_FEW_FOLDS]
        self.search_folds = self._first_possible(counts if self._small else ())

    def search(self) -> str:
        tags = bool(self._of_kind("tagging"))
        epochs = self._tagging_epochs() if tags else _EPOCHS
        lr, low, high = ("5e-4", "2e-4", "2e-3") if tags else ("3e-4", "5e-5", "1e-3")
        space = ["pooling: [cls, mean]"] * self._pools()
        space += [f"lr: {{low: {low}, high: {high}, log: true}}"]
        losses = in_flow([*_RANKING_LOSSES])
        space += [f"per_task.{name}.loss: {losses}" for name in self._of_kind("ranking")]
        search = _SEARCH.format(
            epochs=epochs,
            lr=lr,
            pretraining=_PRETRAINING.format(in_flow(self._corpora)) * bool(self._corpora),
            space="\n".join(f"  {line}" for line in space),
        )
        if tags and not (self.search_folds and self._is_tiny):
            search += _GRACE.format(epochs // 2)
        if not self.search_folds:
            return search + (_NO_FOLDS.format(name=self._small) if self._small else "")
        folds = _SEARCH_FOLDS.format(name=self._small, folds=self.search_folds)
        return search + folds + _NO_PRUNING * self._is_tiny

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

    def _of_kind(self, kind: str) -> list[str]:
        tasks = self._tasks.items()
        return [name for name, each in tasks if {spec.kind for spec in each.specs} == {kind}]

    def _pools(self) -> bool:
        kinds = [KINDS[spec.kind] for each in self._tasks.values() for spec in each.specs]
        return not kinds or any("pooling" not in kind.ignores for kind in kinds)

    def _tagging_epochs(self) -> int:
        """An epoch has as many steps as the average task has batches."""
        rows = [
            len(each.tasks[0].train) if each.tasks else math.inf for each in self._tasks.values()
        ]
        epochs = math.ceil(_TAGGING_STEPS * TrialSettings().batch_size / statistics.fmean(rows))
        return min(max(epochs, _EPOCHS), _MOST_EPOCHS)

    def _steps(self) -> dict[str, Arms]:
        tasks = self._tasks
        has_pairs = any(len(spec.text) == 2 for each in tasks.values() for spec in each.specs)
        smallest = sorted(tasks, key=lambda name: _rows(tasks[name]) or float("inf"))
        alone = smallest[:_MOST_ARMS_OF_A_STEP] if len(tasks) > 1 else []
        rankings = [f"per_task.{name}.loss" for name in self._of_kind("ranking")]
        return {
            # Both poolings and losses, as the search's winner may have either.
            "pooling": {name: {"pooling": name} for name in ("cls", "mean") if self._pools()},
            "loss": {name: dict.fromkeys(rankings, name) for name in _RANKING_LOSSES if rankings},
            "head": {"two_layers": {"head_layers": 2}},
            "pairs": {"encoded_apart": {"pair": "enhanced"}} if has_pairs else {},
            "class_weights": self._weights_arms(),
            "mlm": {"without": {"pretrain_tasks": None}} if self._corpora else {},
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
    """From class weights that it does not have. Tags are always uneven, and spans need none."""
    counts = task.class_counts.counts
    if task.labels.weights or not counts.size or task.kind.layout == "words":
        return False
    return bool(_FEWEST_TO_WEIGH <= counts.min() <= counts.max() / _UNEVEN)
