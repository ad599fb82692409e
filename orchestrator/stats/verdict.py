"""What a comparison concludes. In a file of its own, so that reading a run imports no SciPy."""

from dataclasses import dataclass, field
from typing import Literal

SCORE = "score"
ALPHA = 0.05
Word = Literal["better", "worse", "same", "unclear"]


@dataclass(frozen=True)
class Verdict:
    """On one metric of one arm. docs/ablations.md explains the fields."""

    metric: str = SCORE  # or a task
    delta: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    verdict: Word = "unclear"
    note: str | None = None
    base: float | None = None
    value: float | None = None
    p_raw: float | None = None
    seeds: int | None = None
    diverged: int | None = None
    base_diverged: int | None = None
    margin: float | None = None  # in the metric's own units
    by_trial: list[float] = field(default_factory=list)  # the differences, in the seeds' order
    worst: float | None = None  # of those, the one least in the arm's favour
