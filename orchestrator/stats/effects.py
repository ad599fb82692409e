"""An arm against its base: the differences in the score and in each task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.stats.halves import DevSet, SplitHalfScores, cross_fitted, score_measure
from orchestrator.stats.intervals import Difference
from orchestrator.stats.score import ScoreFormula
from orchestrator.stats.verdict import SCORE

Side = Sequence[SplitHalfScores]  # the trial to score on each half
# Halves that choose for each other have up to 1.36 times the variance, for tied candidates.
_CHOOSING = 1.4


@dataclass(frozen=True)
class Pair:
    """The base and the arm on one seed."""

    base: Side
    arm: Side
    dev: Mapping[str, DevSet]  # of that seed's fold


@dataclass(frozen=True)
class Design:
    folds: int = 1
    shares_train_rows: bool = False  # a fold is scored on rows that the others train on
    is_tuned: bool = False

    @property
    def dependence(self) -> float:
        """Nadeau and Bengio's factor, which the rows' variance needs and the seeds' not."""
        return 1 + self.shares_train_rows * self.folds / max(self.folds - 1, 1)


@dataclass(frozen=True)
class MetricChange:
    metric: str  # the score, or a task
    base: float
    value: float
    by_trial: list[float]
    difference: Difference | None  # None with one trial
    is_error: bool  # less is better
    unit: float  # how much of it counts as 1 in a score


@dataclass(frozen=True)
class Comparison:
    changes: list[MetricChange]  # the score's first
    seeds: int
    diverged: int
    base_diverged: int


def compare(
    pairs: Sequence[Pair], tasks: Sequence[str], formula: ScoreFormula, design: Design
) -> Comparison:
    """`pairs` are whole rounds, each with its folds in one order; both sides train the `tasks`."""
    sides = [
        [cross_fitted(side, tasks, formula, pair.dev) for side in (pair.base, pair.arm)]
        for pair in pairs
    ]
    rounds = [[pair.dev[task] for pair in pairs[: design.folds]] for task in tasks]
    dev = dict(zip(tasks, map(DevSet.joined, rounds), strict=True))
    blocks = {task: len(np.unique(dev[task].blocks)) for task in tasks}
    units = {task: _unit(task, dev[task], formula) for task in tasks}
    steps = {task: 1 / len(dev[task].blocks) for task in tasks}  # in a score
    has_epochs = any(len(each.epochs) > 1 for pair in pairs for each in (*pair.base, *pair.arm))
    dependence = design.dependence * (_CHOOSING if design.is_tuned or has_epochs else 1)

    def change(metric: str, measures: np.ndarray, count: int, step: float) -> MetricChange:
        base, arm, unit = measures[:, 0], measures[:, 1], units.get(metric, 1.0)
        difference = None
        if len(pairs) > 1:
            difference = Difference.of(arm - base, count, design.folds)
            difference = replace(difference, dependence=dependence, resolution=step * unit)
        is_error = metric in dev and dev[metric].metric.is_error
        means = float(base[:, 0].mean()), float(arm[:, 0].mean())
        return MetricChange(metric, *means, (arm - base)[:, 0].tolist(), difference, is_error, unit)

    scores = np.array([[score_measure(side, formula) for side in pair] for pair in sides])
    step = max(share * steps[task] for task, share in formula.shares.items())
    changes = [change(SCORE, scores, min(blocks[task] for task in formula.terms), step)]
    for task in tasks:
        measures = np.array([[side[task] for side in pair] for pair in sides])
        changes.append(change(task, measures, blocks[task], steps[task]))
    diverged = sum(not all(trial.epochs for trial in pair.arm) for pair in pairs)
    base_diverged = sum(not all(trial.epochs for trial in pair.base) for pair in pairs)
    return Comparison(changes, len(pairs) // design.folds, diverged, base_diverged)


def _unit(task: str, dev: DevSet, formula: ScoreFormula) -> float:
    if task in formula.terms:
        return 1 / abs(formula.terms[task].slope)
    return dev.metric.baseline(dev.targets) if dev.metric.is_error else 1.0
