"""From paired differences to an interval and a p-value that cover seed and dev-set noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

_MAX_SUGGESTED = 50  # seeds, or multiples of the dev rows, that `remedy` proposes
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Difference:
    delta: float
    seeds: int
    between_seeds: float  # the variance of one seed's difference, as seen
    between_rows: float  # the variance that other dev rows would bring, the same for every seed
    within_seeds: float  # the part of `between_seeds` that is due to seed-by-row noise
    row_df: int

    @staticmethod
    def of(differences: np.ndarray, blocks: int) -> "Difference":
        """From a measure for each of two seeds or more; `blocks` counts the non-empty ones."""
        values, moves, seeds = differences[:, 0], differences[:, 1:], len(differences)
        within = float(moves.var(axis=0, ddof=1).sum())
        rows = max(float(np.square(moves.mean(axis=0)).sum()) - within / seeds, 0.0)
        between = float(values.var(ddof=1))
        return Difference(float(values.mean()), seeds, between, rows, within, max(blocks - 2, 1))

    def margin(self, alpha: float, seeds: int | None = None, more_rows: int = 1) -> float:
        """Half the interval's width, optionally with more seeds or `more_rows` times the rows.

        Each variance gets the t quantile of its own degrees of freedom, as in Banerjee's interval.
        Satterthwaite's pooling is too confident whenever a few seeds happen to agree.
        """
        seeds = seeds or self.seeds
        t_seeds, t_rows = _t(seeds - 1, alpha), _t(self.row_df, alpha)
        within = self.within_seeds / more_rows
        between = self.between_seeds - min(self.within_seeds, self.between_seeds) * (
            1 - 1 / more_rows
        )
        of_seeds = max(t_seeds**2 * between, t_rows**2 * within) / seeds
        return math.sqrt(of_seeds + t_rows**2 * self.between_rows / more_rows)

    @cached_property
    def p(self) -> float:
        """The level at which the interval touches 0."""
        if abs(self.delta) < 1e-12:
            return 1.0
        if self.margin(_SMALLEST_P) <= abs(self.delta):
            return _SMALLEST_P
        root = optimize.brentq(
            lambda log: self.margin(math.exp(log)) - abs(self.delta), math.log(_SMALLEST_P), 0
        )
        return math.exp(root)

    def remedy(self, alpha: float) -> str:
        """What would settle it at this level, if the difference stayed as it is."""
        for seeds in range(self.seeds + 1, _MAX_SUGGESTED + 1):
            if self.margin(alpha, seeds) < abs(self.delta):
                return f"more seeds would settle it (about {seeds})"
        for times in range(2, _MAX_SUGGESTED + 1):
            if self.margin(alpha, more_rows=times) < abs(self.delta):
                return f"more dev data would settle it (about {times} times)"
        return "too small to settle without both more seeds and more dev data"


def holm(p_values: Sequence[float], family: int) -> list[float]:
    """Holm's adjusted p-values. The rest of a larger `family` is not known yet, and counts as 1."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable").tolist()):
        floor = adjusted[index] = min(max(floor, (family - rank) * p_values[index]), 1.0)
    return adjusted


def _t(df: int, alpha: float) -> float:
    return abs(float(special.stdtrit(df, alpha / 2))) if alpha < 1 else 0.0
