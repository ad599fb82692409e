"""The ledger's records. docs/run-folder.md describes them: they are part of the format."""

from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["running", "complete", "pruned", "diverged", "failed"]
# Why a trial is trained: to be ranked, to choose an arm's tuned settings, or on a fresh seed.
Role = Literal["ranked", "tuning", "confirm"]


@dataclass(frozen=True)
class Launched:
    """The command was run, for the first time or again."""

    command: list[str]
    versions: dict[str, str]
    tasks: str
    data_dir: str | None
    data: dict[str, dict[str, Any]]  # for each task: its metric, rows and hash
    score: str | dict[str, float]
    terms: dict[str, dict[str, float]]
    method: str
    space: dict[str, Any]
    seeds: list[int]
    confirm_seeds: list[int]
    auto_precision: str


@dataclass(frozen=True)
class Proposed:
    config: str
    point: dict[str, Any]  # the searched keys
    settings: dict[str, Any]  # those, and the fixed ones
    scored_on: list[str]  # fewer than the formula's tasks in an arm that leaves some out


@dataclass(frozen=True)
class Started:
    trial: str
    config: str
    seed: int
    role: Role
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
    notes: dict[str, float]
    status: Status  # in the same record, so that no crash can part a result from ASHA's decision


@dataclass(frozen=True)
class Broke:
    trial: str
    status: Status  # still running after a fault of the machine, as it is tried again
    cause: str


@dataclass(frozen=True)
class Judged:
    """An ablation's effects so far. It replaces the one before it."""

    effects: list[dict[str, Any]]


@dataclass(frozen=True)
class Tested:
    trial: str
    scores: dict[str, float]
    data: dict[str, str]  # a hash of each test split


Record = Launched | Proposed | Started | Scored | Broke | Judged | Tested

KINDS: dict[str, type[Record]] = {
    "launched": Launched,
    "proposed": Proposed,
    "started": Started,
    "scored": Scored,
    "broke": Broke,
    "judged": Judged,
    "tested": Tested,
}
