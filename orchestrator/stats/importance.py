"""Which searched settings move the score by more than noise. docs/sweeps.md has the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from orchestrator.stats.verdict import ALPHA

_PERMUTATIONS = 1999
_ROUNDING = 1e-18  # of a sum of squares


@dataclass(frozen=True)
class _Setting:
    rows: np.ndarray  # the configurations that have it
    basis: np.ndarray  # orthonormal and centred: the ways in which it can move their scores

    @staticmethod
    def of(values: Sequence[float | str | None]) -> "_Setting":
        rows = np.flatnonzero([value is not None for value in values])
        own = np.array([value for value in values if value is not None])
        if own.dtype.kind == "U":
            design = (own[:, None] == np.unique(own)).astype(float)
        else:  # a trend, or a peak
            design = np.vander(stats.rankdata(own) / len(own), 3)
        ones = np.full((len(rows), 1), len(rows) ** -0.5)
        whole = linalg.orth(design)
        return _Setting(rows, whole @ linalg.null_space(ones.T @ whole))

    def explained(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.basis.T @ values[self.rows])

    def evidence(self, ranks: np.ndarray, random: np.random.Generator) -> tuple[float, float]:
        """The share of permutations that explain as much and, for a tie, minus that much."""
        shuffled = random.permuted(np.tile(ranks[self.rows], (_PERMUTATIONS, 1)), axis=1)
        by_chance = np.square(shuffled @ self.basis).sum(axis=1)
        seen = float(np.square(self.explained(ranks)).sum())
        as_much = int((by_chance >= seen * (1 - 1e-9) - _ROUNDING).sum())
        return (1 + as_much) / (1 + _PERMUTATIONS), -seen


def settings_that_matter(
    settings: Mapping[str, Sequence[float | str | None]], measures: np.ndarray, seed_variance: float
) -> list[str]:
    """`settings` has each configuration's value, or None; `measures` has its score's measure."""
    left = {name: _Setting.of(values) for name, values in settings.items()}
    left = {name: setting for name, setting in left.items() if setting.basis.size}
    ranks, measures = stats.rankdata(measures[:, 0]) / len(measures), measures.copy()
    random, found = np.random.default_rng(0), []
    while left:
        evidence = {name: setting.evidence(ranks, random) for name, setting in left.items()}
        name = min(evidence, key=evidence.__getitem__)
        if evidence[name][0] * len(left) > ALPHA:
            break
        setting = left.pop(name)
        if _is_beyond_noise(setting.explained(measures), seed_variance):
            found.append(name)
        # TPE makes settings go together, so the next one has to explain what this one leaves.
        for values in (ranks, measures):
            values[setting.rows] -= setting.basis @ setting.explained(values)
    return found


def _is_beyond_noise(explained: np.ndarray, seed_variance: float) -> bool:
    """All configurations share the dev rows' luck, which a permutation therefore cannot see."""
    spread, moves = float(np.square(explained[:, 0]).sum()), explained[:, 1:]
    for covariance in (moves @ moves.T, seed_variance * np.eye(len(explained))):
        if (noise := np.trace(covariance)) > _ROUNDING:
            df = noise**2 / np.square(covariance).sum()  # Satterthwaite's
            if special.chdtrc(df, df * spread / noise) >= ALPHA:
                return False
    return spread > _ROUNDING
