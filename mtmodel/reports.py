"""What the training loop tells whoever runs it. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Protocol


class Diverged(Exception):
    """A gradient, a loss or a prediction was not finite."""


@dataclass(frozen=True)
class EpochReport:
    epoch: int  # from 1, frozen epochs included
    dev: dict[str, float]
    loss: dict[str, float]  # the mean over the epoch's rows
    examples: dict[str, int]  # in this epoch alone
    train_seconds: float
    constant: list[str]  # tasks with the same prediction for every dev row


class Observer(Protocol):
    """Only the first worker's observer is called."""

    def progress(self, epochs_done: float) -> None:
        """Called after every step, so it must be quick."""

    def epoch_ended(self, report: EpochReport) -> bool:
        """Whether to go on. The epoch's checkpoint is on the disk by now."""
