"""An arm against its base, and the verdicts on a family of such comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchestrator.stats.halves import DevSet, SplitHalfScores, cross_fitted, score_measure
from orchestrator.stats.intervals import Difference, holm
from orchestrator.stats.score import ScoreFormula
from orchestrator.stats.verdict import ALPHA, SCORE, Verdict

Seed = Sequence[SplitHalfScores]  # the trial to score on each half


@dataclass(frozen=True)
class MetricChange:
    metric: str  # the score, or a task
    base: float
    value: float
    difference: Difference | None  # None with one seed
    is_error: bool  # less is better


@dataclass(frozen=True)
class Comparison:
    effects: list[MetricChange]  # the score's first
    seeds: int
    diverged: int
    base_diverged: int
    is_base: bool  # the arm changes nothing


def compare(
    pairs: Sequence[tuple[Seed, Seed]],
    tasks: Sequence[str],
    formula: ScoreFormula,
    dev: Mapping[str, DevSet],
    is_base: bool = False,
) -> Comparison:
    """`pairs` has the base and the arm for each seed, and `tasks` are those that both train."""
    sides = [[cross_fitted(seed, tasks, formula, dev) for seed in pair] for pair in pairs]
    blocks = {task: len(np.unique(dev[task].blocks)) for task in tasks}

    def effect(metric: str, measures: np.ndarray, count: int, is_error: bool) -> MetricChange:
        base, arm = measures[:, 0], measures[:, 1]
        difference = Difference.of(arm - base, count) if len(pairs) > 1 else None
        return MetricChange(
            metric, float(base[:, 0].mean()), float(arm[:, 0].mean()), difference, is_error
        )

    scores = np.array([[score_measure(side, formula) for side in pair] for pair in sides])
    effects = [effect(SCORE, scores, min(blocks[task] for task in formula.terms), False)]
    for task in tasks:
        measures = np.array([[side[task] for side in pair] for pair in sides])
        effects.append(effect(task, measures, blocks[task], dev[task].metric.is_error))
    base_diverged, diverged = (
        sum(not all(trial.epochs for trial in pair[side]) for pair in pairs) for side in (0, 1)
    )
    return Comparison(effects, len(pairs), diverged, base_diverged, is_base)


@dataclass(frozen=True)
class Family:
    """Comparisons that share one error rate. Scores are one family, and tasks a second."""

    arms: int
    arm_tasks: int  # pairs of an arm and a task
    share: float = 1.0  # of the study's error rate

    def judge(self, comparisons: Sequence[Comparison]) -> list[list[Verdict]]:
        """For each comparison, the verdict on the score and then on each task."""
        real = [each for each in comparisons if not each.is_base]
        adjusted: dict[int, tuple[float, float]] = {}  # by an effect's id: its p, and its level
        for part, size in ((slice(1), self.arms), (slice(1, None), self.arm_tasks)):
            effects = [effect for each in real for effect in each.effects[part]]
            raw = [effect.difference.p if effect.difference else 1.0 for effect in effects]
            for effect, p in zip(effects, holm(raw, size), strict=True):
                adjusted[id(effect)] = min(p / self.share, 1.0), ALPHA * self.share / size
        for each in real:
            if len(each.effects) == 2:  # the one task is the score, and has the same verdict
                adjusted[id(each.effects[1])] = adjusted[id(each.effects[0])]
        return [
            [
                _verdict(each, effect, *adjusted.get(id(effect), (1.0, ALPHA)))
                for effect in each.effects
            ]
            for each in comparisons
        ]


def _verdict(comparison: Comparison, effect: MetricChange, p: float, level: float) -> Verdict:
    delta, difference = effect.value - effect.base, effect.difference
    margin = difference.margin(ALPHA) if difference else None
    is_gain = (delta > 0) != effect.is_error
    more_diverged = comparison.diverged - comparison.base_diverged
    verdict: Literal["better", "worse", "unclear"] = "unclear"
    note = None
    if comparison.is_base:
        note = "the same as the base"
    elif difference is None:
        note = "one seed settles nothing; more seeds might"
    elif p >= ALPHA:
        note = difference.remedy(level)
    elif more_diverged * (1 if is_gain else -1) > 0:
        note = "the side that is ahead diverges more often"
    else:
        verdict = "better" if is_gain else "worse"
    return Verdict(
        metric=effect.metric,
        delta=delta,
        low=None if margin is None else delta - margin,
        high=None if margin is None else delta + margin,
        p=p if difference else None,
        verdict=verdict,
        note=note,
        base=effect.base,
        value=effect.value,
        p_raw=difference.p if difference else None,
        seeds=comparison.seeds,
        diverged=comparison.diverged,
        base_diverged=comparison.base_diverged,
    )
