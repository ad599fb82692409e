"""One number from the tasks' dev metrics."""

import math
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from mtmodel.tasks.kinds import metric_named


@dataclass(frozen=True)
class Term:
    """A task counts as `offset + slope * metric`, where more is better and 1 is perfect."""

    weight: float
    slope: float = 1.0
    offset: float = 0.0

    def as_text(self, task: str) -> str:
        if self.slope < 0:
            task = f"(1 - {task} / {-1 / self.slope:.4g})"
        elif self.offset:
            task = f"({task} + 1) / 2"
        return task if self.weight == 1 else f"{self.weight:g} * {task}"


@dataclass(frozen=True)
class ScoreFormula:
    terms: dict[str, Term]

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "ScoreFormula":
        return ScoreFormula({task: Term(**term) for task, term in saved.items()})

    def __call__(self, dev: Mapping[str, float]) -> float:
        return math.fsum(
            share * (self.terms[task].offset + self.terms[task].slope * dev[task])
            for task, share in self.shares.items()
        )

    def over(self, tasks: Container[str]) -> "ScoreFormula":
        return ScoreFormula({task: term for task, term in self.terms.items() if task in tasks})

    @property
    def has_errors(self) -> bool:
        """Whether it depends on the data, which gives an error its scale."""
        return any(term.slope < 0 for term in self.terms.values())

    @property
    def shares(self) -> dict[str, float]:
        total = math.fsum(term.weight for term in self.terms.values())
        return {task: term.weight / total for task, term in self.terms.items()}

    def __str__(self) -> str:
        terms = " + ".join(term.as_text(task) for task, term in self.terms.items())
        total = sum(term.weight for term in self.terms.values())
        return terms if total == 1 else f"({terms}) / {total:g}"


def without_scales(formula: str) -> str:
    """A formula's text, less what each error is divided by."""
    return re.sub(r"(\(1 - [^/()]+) / [^()]+\)", r"\1)", formula)


def make_formula(
    score: str | Mapping[str, float], metrics: Mapping[str, str], dev_targets: Mapping[str, Any]
) -> ScoreFormula:
    """`metrics` names the metric of each task that can be scored."""
    terms = {}
    for task, name in metrics.items():
        weight = 1.0 if isinstance(score, str) else float(score.get(task, 0))
        metric = metric_named(name)
        if not weight:
            continue
        if metric.is_error:  # so that the best constant guess counts as 0, as for a correlation
            terms[task] = Term(weight, -1 / metric.baseline(dev_targets[task]), 1.0)
        elif metric.is_correlation and score == "course":
            terms[task] = Term(weight, 0.5, 0.5)
        else:
            terms[task] = Term(weight)
    return ScoreFormula(terms)
