"""An arm against its base: the differences in the score and in each task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.stats.dev_set import DevSet, score_measure
from orchestrator.stats.halves import Side, cross_fitted
from orchestrator.stats.intervals import Difference
from orchestrator.stats.score import ScoreFormula
from orchestrator.stats.verdict import SCORE

# Halves that choose for each other have up to 1.36 times the variance, for tied candidates.
_CHOOSING = 1.4


@dataclass(frozen=True)
class Round:
    """The base and the arm on one seed, each with a side for every fold."""

    base: Sequence[Side]
    arm: Sequence[Side]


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
    rounds: Sequence[Round],
    tasks: Sequence[str],
    formula: ScoreFormula,
    dev: Mapping[str, DevSet],
    design: Design,
) -> Comparison:
    """The rounds have their folds in one order, and both sides train the `tasks`."""
    found = [[cross_fitted(own, tasks, formula, dev) for own in (e.base, e.arm)] for e in rounds]
    # [base or arm, trials, measure]
    measures = {t: np.hstack([[base[t], arm[t]] for base, arm in found]) for t in tasks}
    bases = [side for each in rounds for side in each.base]
    arms = [side for each in rounds for side in each.arm]
    blocks = {task: len(np.unique(dev[task].blocks)) for task in tasks}
    units = {task: _unit(task, dev[task], formula) for task in tasks}
    has_epochs = any(len(trial.epochs) > 1 for side in bases + arms for trial in side)
    dependence = design.dependence * (_CHOOSING if design.is_tuned or has_epochs else 1)

    def change(metric: str, both: np.ndarray, count: int, step: float) -> MetricChange:
        (base, arm), unit = both, units.get(metric, 1.0)
        difference = None
        if len(bases) > 1:
            difference = Difference.of(arm - base, count, design.folds)
            difference = replace(difference, dependence=dependence, resolution=step * unit)
        is_error = metric in dev and dev[metric].metric.is_error
        means = float(base[:, 0].mean()), float(arm[:, 0].mean())
        return MetricChange(metric, *means, (arm - base)[:, 0].tolist(), difference, is_error, unit)

    step = max(share * dev[task].resolution for task, share in formula.shares.items())
    fewest = min(blocks[task] for task in formula.terms)
    changes = [change(SCORE, score_measure(measures, formula), fewest, step)]
    changes += [change(task, measures[task], blocks[task], dev[task].resolution) for task in tasks]
    diverged, base_diverged = (
        sum(not all(trial.epochs for trial in side) for side in own) for own in (arms, bases)
    )
    return Comparison(changes, len(rounds), diverged, base_diverged)


def _unit(task: str, dev: DevSet, formula: ScoreFormula) -> float:
    return 1 / abs(formula.terms[task].slope) if task in formula.terms else dev.unit
