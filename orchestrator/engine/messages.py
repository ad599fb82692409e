"""What a trial tells the driver beside its epochs. Its queues import no torch for this."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Pulse:
    rank: int
    count: int
    epochs_done: float  # only rank 0 knows


@dataclass(frozen=True)
class Progress:
    """A trial's pulses in one message, so that the driver's load does not grow with the workers."""

    pulses: dict[int, int]
    epochs_done: float


@dataclass(frozen=True)
class Breakdown:
    kind: Literal["diverged", "error", "machine", "disk"]
    cause: str
