"""What workers send besides epoch reports. No torch here, as Ray's queue actors import this."""

from dataclasses import dataclass
from typing import Literal

from mtmodel.common.meter import Reading


@dataclass(frozen=True)
class Heartbeat:
    rank: int
    pulses: int  # grows as long as the worker makes progress
    epochs_done: float  # only rank 0 knows
    reading: Reading


@dataclass(frozen=True)
class Progress:
    """A trial's heartbeats in one message, so that more workers add no load on the driver."""

    pulses: dict[int, int]
    epochs_done: float
    reading: Reading  # of rank 0


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "error", "machine", "disk"]
    cause: str


@dataclass(frozen=True)
class Ready:
    """A worker has finished its trial, and can take another."""

    has_diverged: bool
