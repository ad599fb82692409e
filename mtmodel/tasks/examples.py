"""What a task trains on: from the numbers that a step draws to inputs and targets, on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mtmodel.common.hashing import generator_from
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.tokens import TokenSplit

if TYPE_CHECKING:
    from mtmodel.nn.losses import Loss

Inputs = Sequences | np.ndarray  # or a frozen encoder's vectors of them


@dataclass(frozen=True)
class ExampleSettings:
    task: str
    seed: int
    loss: "Loss"
    max_length: int
    passes: int  # of the same inputs, one after the other: two under R-Drop
    swaps_pairs: bool
    inputs_of: Callable[[np.ndarray, np.ndarray | None], Inputs]  # rows, and which are swapped


class Drawn(NamedTuple):
    """A task's examples in one step. Its random choices are made before workers share them out."""

    terms: int  # in its loss, which is their mean
    part: Callable[[np.ndarray], tuple[Inputs, np.ndarray]]  # inputs and targets, by their places


class Examples:
    """In the base class, an example is a row as it stands."""

    takes_whole_rows = True  # through `inputs_of`, so a frozen phase may keep their vectors

    def __init__(self, split: TokenSplit, settings: ExampleSettings) -> None:
        self.split, self.settings = split, settings
        self.rows = np.flatnonzero(self.is_drawn(split.targets))  # of each example

    @staticmethod
    def is_drawn(targets: np.ndarray) -> np.ndarray:
        """For each row, whether an example starts from it."""
        return np.ones(len(targets), dtype=bool)

    @classmethod
    def per_row(cls, targets: np.ndarray, texts: Sequence[str], max_length: int) -> np.ndarray:
        """How many examples each row gives. It goes into ids, so it needs no tokenizer."""
        return cls.is_drawn(targets)

    def tokens(self) -> np.ndarray:
        """About how many the encoder gets in one pass of each example."""
        return self.split.sequence_tokens(self.settings.max_length)[self.rows]

    def draw(self, step: int, numbers: np.ndarray) -> Drawn:
        rows, swapped = self.rows[numbers], None
        if self.settings.swaps_pairs:
            swapped = rows[self.random("swap", step).random(len(rows)) < 0.5]

        def part(places: np.ndarray) -> tuple[Inputs, np.ndarray]:
            passes = self.repeated(rows[places])
            is_swapped = None if swapped is None else np.isin(passes, swapped)
            return self.settings.inputs_of(passes, is_swapped), self.targets(rows[places])

        return Drawn(len(rows), part)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        """Scaled here, as fp32 may not hold the labels themselves."""
        scale, targets = self.settings.loss.labels.scale, self.split.targets[rows]
        return scale.apply(targets) if scale else targets

    def random(self, purpose: str, step: int) -> np.random.Generator:
        return generator_from(self.settings.seed, purpose, self.settings.task, step)

    def repeated(self, numbers: np.ndarray) -> np.ndarray:
        return np.tile(numbers, self.settings.passes)
