"""MAP, MRR and nDCG. Each is its mean over all orders of candidates with equal scores.

A target is a label and the number of its row's list. A list whose candidates are all alike is not
scored, as no order of them is better than another.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mtmodel.tasks.metrics import Metric, by_block, ratio


@dataclass(frozen=True)
class Ranked:
    """Rows in the order of their lists, and within each from the highest score down."""

    order: np.ndarray
    labels: np.ndarray
    lists: np.ndarray  # numbered from 0
    ties: np.ndarray  # a number for each run of equal scores in a list

    @staticmethod
    def of(scores: np.ndarray, targets: np.ndarray) -> "Ranked":
        order = np.lexsort((-scores, targets[:, 1]))
        starts_list, starts_tie = (
            np.append(True, each[order][1:] != each[order][:-1])[: len(order)]
            for each in (targets[:, 1], scores)
        )
        lists, ties = (each.cumsum() - 1 for each in (starts_list, starts_list | starts_tie))
        return Ranked(order, targets[order, 0], lists, ties)

    @property
    def relevant(self) -> np.ndarray:
        return (self.labels > 0).astype(float)

    @property
    def ranks(self) -> np.ndarray:
        """From 1."""
        return _running(np.ones(len(self.lists)), self.lists)

    def in_tie(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over the rows with its score."""
        return np.bincount(self.ties, values)[self.ties]

    def above(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over its list's rows with a higher score."""
        return np.asarray(_running(values, self.lists) - _running(values, self.ties))

    def per_list(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.lists, values)

    def varies(self, values: np.ndarray) -> np.ndarray:
        return self.per_list(values != values[np.searchsorted(self.lists, self.lists)]) > 0


def _running(values: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The sum so far, which starts anew with each run."""
    sums = values.cumsum()
    return np.asarray(sums - (sums - values)[np.searchsorted(runs, runs)])


def _average_precision(rows: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """McSherry and Najork (2008) have the formulas for ties."""
    relevant, ones = rows.relevant, np.ones(len(rows.lists))
    size, hits, earlier = rows.in_tie(ones), rows.in_tie(relevant), _running(ones, rows.ties) - 1
    so_far = rows.above(relevant) + 1 + earlier * ratio(hits - 1, size - 1)
    total = rows.per_list(hits / size * so_far / rows.ranks)
    return ratio(total, rows.per_list(relevant)), rows.varies(relevant)


def _reciprocal_rank(rows: Ranked) -> tuple[np.ndarray, np.ndarray]:
    relevant, ones = rows.relevant, np.ones(len(rows.lists))
    hits, left = rows.in_tie(relevant), rows.in_tie(ones) - _running(ones, rows.ties) + 1
    # The chance that a place has a relevant candidate, given that the tie's earlier ones have none.
    chance = np.minimum(hits / left, 1)
    misses = np.log1p(-np.where(chance < 1, chance, 0))
    is_reached = (left >= hits) & (rows.above(relevant) == 0)
    is_first = is_reached * chance * np.exp(_running(misses, rows.ties) - misses)
    return rows.per_list(is_first / rows.ranks), rows.varies(relevant)


def _ndcg(rows: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """Over the whole list, with the label as the gain, as in trec_eval and scikit-learn."""
    discounts = 1 / np.log2(rows.ranks + 1)
    gains = rows.in_tie(rows.labels) / rows.in_tie(np.ones(len(rows.lists)))
    ideal = rows.labels[np.lexsort((-rows.labels, rows.lists))]
    found, best = (rows.per_list(each * discounts) for each in (gains, ideal))
    return ratio(found, best), rows.varies(rows.labels)


def _over_lists(of_lists: Callable[[Ranked], tuple[np.ndarray, np.ndarray]]) -> Metric:
    """`of_lists` gives each list's value, and whether it is scored."""

    def sums(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
        rows = Ranked.of(found, wanted)
        values, is_scored = of_lists(rows)
        own = blocks[rows.order[np.searchsorted(rows.lists, np.arange(len(values)))]]
        return by_block([values * is_scored, 1.0 * is_scored], own, count)

    return Metric(
        sums,
        lambda sums: ratio(sums[..., 0], sums[..., 1]),
        guess=lambda _: 0.0,
        perfect=lambda targets: targets[:, 0],
    )


MAP, MRR, NDCG = map(_over_lists, (_average_precision, _reciprocal_rank, _ndcg))
