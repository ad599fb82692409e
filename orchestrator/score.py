"""One number from the tasks' dev metrics."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class ScoreFormula:
    weights: dict[str, float]
    shifted: tuple[str, ...] = ()  # tasks whose correlation r counts as (r + 1) / 2

    def __call__(self, dev: Mapping[str, float]) -> float:
        return math.fsum(
            share * ((dev[task] + 1) / 2 if task in self.shifted else dev[task])
            for task, share in self.shares.items()
        )

    @property
    def shares(self) -> dict[str, float]:
        total = math.fsum(self.weights.values())
        return {task: weight / total for task, weight in self.weights.items()}

    def __str__(self) -> str:
        terms = [
            ("" if weight == 1 else f"{weight:g} * ")
            + (f"({task} + 1) / 2" if task in self.shifted else task)
            for task, weight in self.weights.items()
        ]
        total = sum(self.weights.values())
        return " + ".join(terms) if total == 1 else f"({' + '.join(terms)}) / {total:g}"


def make_formula(score: str | Mapping[str, float], metrics: Mapping[str, str]) -> ScoreFormula:
    """`metrics` names the metric of each task that every trial trains."""
    if not isinstance(score, str):
        return ScoreFormula({task: float(score[task]) for task in metrics if task in score})
    correlations = sorted(task for task, metric in metrics.items() if metric == "pearson")
    return ScoreFormula(
        dict.fromkeys(metrics, 1.0), tuple(correlations) if score == "course" else ()
    )
