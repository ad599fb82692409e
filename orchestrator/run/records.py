"""The ledger's records. docs/run-folder.md describes them: they are part of the format."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["running", "complete", "pruned", "diverged", "failed"]


@dataclass(frozen=True)
class Launched:
    """The command was run, for the first time or again."""

    command: list[str]
    versions: dict[str, str]
    tasks: str
    data_dir: str | None
    score: str | dict[str, float]
    formula: str
    metrics: dict[str, str]
    space: dict[str, Any]
    seeds: list[int]
    auto_precision: str


@dataclass(frozen=True)
class Proposed:
    config: str
    point: dict[str, Any]  # the searched keys
    settings: dict[str, Any]  # those, and the fixed ones


@dataclass(frozen=True)
class Started:
    trial: str
    config: str
    seed: int
    epochs: int  # frozen ones included
    frozen_epochs: int
    epochs_done: int  # it goes on from this epoch's checkpoint


@dataclass(frozen=True)
class Scored:
    """Written after the epoch's checkpoint, which counts only from then on."""

    trial: str
    epoch: int
    score: float
    dev: dict[str, float]
    loss: dict[str, float]
    examples: dict[str, int]
    train_seconds: float
    constant: list[str]
    status: Status  # in the same record, so that no crash can part a result from ASHA's decision


@dataclass(frozen=True)
class Broke:
    trial: str
    status: Status
    cause: str


Record = Launched | Proposed | Started | Scored | Broke

KINDS: dict[str, type[Record]] = {
    "launched": Launched,
    "proposed": Proposed,
    "started": Started,
    "scored": Scored,
    "broke": Broke,
}
