"""What the training loop tells whoever runs it. Importing this does not import torch."""

from dataclasses import dataclass, field
from typing import Protocol, TypedDict


class Diverged(Exception):
    """A gradient, a loss or a prediction was not finite."""


@dataclass
class EpochTotals:
    """The sums of an epoch so far."""

    epoch: int
    steps: int = 0
    seconds: float = 0.0
    examples: dict[str, int] = field(default_factory=dict)
    losses: dict[str, float] = field(default_factory=dict)
    notes: dict[str, list[float]] = field(default_factory=dict)  # each one's sum and count


class Costs(TypedDict):
    """Of the model that an export would write."""

    parameters: int
    bytes: int
    hardware: str
    computations: dict[str, str]  # for each task, a hash of what decides its speed
    row_seconds: dict[str, float]  # for each task that has been timed


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1, frozen epochs included
    dev: dict[str, float]
    loss: dict[str, float]  # the mean over the epoch's rows
    examples: dict[str, int]  # in this epoch alone
    train_seconds: float
    constant: list[str]  # tasks with the same prediction for every dev row
    notes: dict[str, float] = field(default_factory=dict)  # the balancer's, as means over steps
    costs: Costs | None = None


class Observer(Protocol):
    """Only the first worker's observer is called."""

    def progress(self, epochs_done: float) -> None:
        """Called after every step, so it must be quick."""

    def epoch_ended(self, report: EpochReport) -> bool:
        """Whether to go on. The epoch's checkpoint is saved by now.

        On a GPU it is called from another thread, while the next epoch trains.
        """


class Unobserved:
    def progress(self, epochs_done: float) -> None:
        pass

    def epoch_ended(self, report: EpochReport) -> bool:
        return True
