"""The ledger's records. docs/run-folder.md describes them: they are part of the format."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from mtmodel.inference.standing import SplitFacts
from mtmodel.training.reports import Costs
from orchestrator.stats.verdict import Verdict

Status = Literal["running", "complete", "pruned", "diverged", "failed"]
# Why a trial is trained: to be ranked, to choose an arm's tuned settings, or on a fresh seed.
Role = Literal["ranked", "tuning", "confirm"]
_SEPARATORS = {
    "tasks": ",",
    "configs": ",",
    "base_configs": ",",
    "tuned": " / ",
    "base_tuned": " / ",
}


@dataclass(frozen=True)
class Launched:
    """The command was run, for the first time or again."""

    command: list[str]
    versions: dict[str, str]
    tasks: str
    data_dir: str | None
    data: dict[str, dict[str, Any]]  # for each task: its metric, rows, overlap and hash
    score: str | dict[str, float]
    terms: dict[str, dict[str, float]]
    method: str
    space: dict[str, Any]
    seeds: list[int]  # of each configuration's trials; an arm may earn more
    confirm_seeds: list[int]
    auto_precision: str
    folds: int = 1
    tests_arms: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)  # of the trial keys; format 1 has none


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
    epochs_done: int  # it resumes from this epoch's checkpoint
    fold: int | None = None
    taken_from: str | None = None  # the run that trained it, if another did


@dataclass(frozen=True)
class Scored:
    """Written after the epoch's checkpoint. A checkpoint without this record is ignored."""

    trial: str
    epoch: int
    score: float
    dev: dict[str, float]
    loss: dict[str, float]
    examples: dict[str, int]
    train_seconds: float
    constant: list[str]
    notes: dict[str, float]
    status: Status  # here, so that a result and ASHA's decision on it are written together
    costs: Costs | None = None  # format 1 has none


@dataclass(frozen=True)
class Pooled:
    """A whole round of cross-validation, scored on all its rows together."""

    config: str
    seed: int  # of its first trial
    score: float
    dev: dict[str, float]


@dataclass(frozen=True)
class Broke:
    trial: str
    status: Status  # "running" after a machine fault, since the trial is retried
    cause: str


@dataclass(frozen=True, kw_only=True)
class Effect(Verdict):
    """A verdict, and what was compared. The lists are empty for an arm that was not run."""

    step: str
    arm: str
    tasks: list[str] = field(default_factory=list)  # those in the score
    tuned: list[str] = field(default_factory=list)  # such as "lr=0.1"; two if the halves disagree
    base_tuned: list[str] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)  # likewise
    base_configs: list[str] = field(default_factory=list)
    is_carried: bool = False
    trials: int | None = None  # on each side: its seeds times the folds
    examples: int | None = None  # that one trial trains on, of the tasks that both sides have
    base_examples: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those that the arm sets
    base_settings: dict[str, Any] = field(default_factory=dict)  # what its base has for them

    def to_row(self) -> dict[str, Any]:
        """As the ledger and effects.parquet hold it, with each list of texts as one."""
        row = asdict(self)
        return row | {
            key: separator.join(row[key]) if self.tasks else None
            for key, separator in _SEPARATORS.items()
        }

    @staticmethod
    def from_row(row: dict[str, Any]) -> "Effect":
        lists: dict[str, Any] = {
            key: row[key].split(separator) if row.get(key) else []
            for key, separator in _SEPARATORS.items()
        }
        return Effect(**row | lists)


@dataclass(frozen=True)
class Judged:
    """An ablation's effects so far. It replaces the one before it."""

    effects: list[Effect]
    looks: list[int] = field(default_factory=list)  # each number of trials that has been judged


@dataclass(frozen=True)
class Tested:
    trial: str
    scores: dict[str, float]
    data: dict[str, str]  # a hash of each test split
    facts: dict[str, SplitFacts] = field(default_factory=dict)  # format 1 has none


Record = Launched | Proposed | Started | Scored | Pooled | Broke | Judged | Tested

KINDS: dict[str, type[Record]] = {
    "launched": Launched,
    "proposed": Proposed,
    "started": Started,
    "scored": Scored,
    "pooled": Pooled,
    "broke": Broke,
    "judged": Judged,
    "tested": Tested,
}


def to_fields(record: Record) -> dict[str, Any]:
    if isinstance(record, Judged):
        return {"effects": [each.to_row() for each in record.effects], "looks": record.looks}
    return asdict(record)


def from_fields(kind: type[Record], fields: dict[str, Any]) -> Record:
    if kind is Judged:
        return Judged(list(map(Effect.from_row, fields["effects"])), fields.get("looks", []))
    if kind is Tested:
        fields["facts"] = {task: SplitFacts(**e) for task, e in fields.get("facts", {}).items()}
    return kind(**fields)
