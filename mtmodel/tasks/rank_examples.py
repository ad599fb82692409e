"""What a ranking task trains on: rows, lists of one query's candidates, or a batch of them all.

In the last two, a target has a 1 for the candidate that should win, a 0 for each that should lose,
and a -1 for each that is left out.
"""

from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.examples import Drawn, Examples, ExampleSettings, Inputs
from mtmodel.tasks.tokens import TokenSplit

if TYPE_CHECKING:
    from mtmodel.nn.ranking import Listwise


class Pointwise(Examples):
    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.split.targets[rows, 0]


def _worse_rows(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An order of the rows; and for each, where its list's worse ones start there, and how many."""
    order = np.lexsort((targets[:, 0], targets[:, 1]))
    labels, lists = targets[order].T
    starts = np.asarray(np.searchsorted(lists, lists))
    grades = np.append(True, (lists[1:] != lists[:-1]) | (labels[1:] != labels[:-1])).cumsum()
    places = np.argsort(order)
    return order, starts[places], (np.searchsorted(grades, grades) - starts)[places]


class Lists(Examples):
    """A candidate, and some worse ones for the same query."""

    def __init__(self, split: TokenSplit, settings: ExampleSettings) -> None:
        super().__init__(split, settings)
        self._order, self._starts, self._counts = _worse_rows(split.targets)
        self._negatives = min(cast("Listwise", settings.loss).negatives, int(self._counts.max()))

    @staticmethod
    def is_drawn(targets: np.ndarray) -> np.ndarray:
        return _worse_rows(targets)[2] > 0

    def tokens(self) -> np.ndarray:
        return super().tokens() * (1 + self._negatives)

    def draw(self, step: int, numbers: np.ndarray) -> Drawn:
        rows, targets = self._lists(step, numbers)

        def part(places: np.ndarray) -> tuple[Inputs, np.ndarray]:
            inputs = self.settings.inputs_of(self.repeated(rows[places].ravel()), None)
            return inputs, targets[places]

        return Drawn(len(numbers), part)

    def _lists(self, step: int, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All of one length, for a GPU's sake: a short one repeats its first row."""
        rows = self.rows[numbers, None].repeat(1 + self._negatives, axis=1)
        targets, random = np.full(rows.shape, -1), self.random("negatives", step)
        for own, marks in zip(rows, targets, strict=True):
            start, count = self._starts[own[0]], self._counts[own[0]]
            chosen = random.choice(count, min(count, self._negatives), replace=False)
            own[1 : 1 + len(chosen)] = self._order[start + chosen]
            marks[: 1 + len(chosen)] = 1, *[0] * len(chosen)
        return rows, targets


class InBatch(Lists):
    """A query, against the candidates of all the step's lists.

    Every worker encodes all of those, so that their number changes no gradient.
    """

    takes_whole_rows = False

    @staticmethod
    def is_drawn(targets: np.ndarray) -> np.ndarray:
        return np.asarray(targets[:, 0] > 0)

    def draw(self, step: int, numbers: np.ndarray) -> Drawn:
        rows, own = self._lists(step, numbers)
        anchors, candidates = rows[:, 0], rows.ravel()
        is_as_good = self._known_labels(anchors, candidates) >= self.split.targets[anchors, :1]
        targets = -(is_as_good | (own.ravel() < 0)).astype(int)
        targets[np.arange(len(rows)), np.arange(len(rows)) * rows.shape[1]] = 1

        def part(places: np.ndarray) -> tuple[Inputs, np.ndarray]:
            length, passes = self.settings.max_length, self.settings.passes
            texts = [
                self.split.of_column(at).sequences(each, False, length)
                for at, each in enumerate((anchors[places], candidates))
            ]
            return Sequences.join(texts * passes), targets[places]

        return Drawn(len(numbers), part)

    def _known_labels(self, anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """What any row says of each candidate's text for each anchor's query; else 0."""
        queries, texts, pairs, labels = self._pairs
        wanted = queries[anchors, None] * len(texts) + texts[candidates]
        at = np.searchsorted(pairs, wanted, "right") - 1
        return np.where(pairs[at] == wanted, labels[at], 0)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        queries, texts = (column.first_twins() for column in self.split.columns)
        pairs, labels = queries * len(texts) + texts, self.split.targets[:, 0]
        order = np.lexsort((labels, pairs))
        return queries, texts, pairs[order], labels[order]
