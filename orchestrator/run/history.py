"""The state of a run, rebuilt from the ledger's records."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from orchestrator.run.records import (
    Broke,
    Effect,
    Judged,
    Launched,
    Pooled,
    Proposed,
    Record,
    Role,
    Scored,
    Started,
    Status,
    Tested,
)
from orchestrator.stats.score import ScoreFormula


@dataclass
class Trial:
    id: str
    config: str
    seed: int
    role: Role
    planned_epochs: int
    frozen_epochs: int
    began: datetime  # its latest attempt
    seconds: float = 0.0  # from then to its last epoch
    status: Status = "running"
    cause: str | None = None
    epochs: list[Scored] = field(default_factory=list)
    is_repeat: bool = False  # it was complete, and is trained again as its files were damaged
    fold: int | None = None
    taken_from: str | None = None
    scored_at: list[datetime] = field(default_factory=list)  # each of its epochs

    @property
    def best(self) -> Scored | None:
        """The epoch that its score, task scores and weights come from. The earliest wins a tie."""
        if self.status in ("diverged", "failed"):
            return None
        return self.best_until(self.planned_epochs)

    @property
    def has_stopped_early(self) -> bool:
        """By `search.patience`."""
        return self.status == "complete" and len(self.epochs) < self.planned_epochs

    def best_until(self, epoch: int) -> Scored | None:
        return max(self.epochs[:epoch], key=lambda each: each.score, default=None)

    @property
    def examples(self) -> int:
        return sum(sum(epoch.examples.values()) for epoch in self.epochs)

    @property
    def train_seconds(self) -> float:
        return sum(epoch.train_seconds for epoch in self.epochs)


@dataclass
class Config:
    proposal: Proposed
    began: datetime
    latest: datetime  # of the last record on any of its trials
    trials: dict[int, Trial] = field(default_factory=dict)  # by seed
    rounds: dict[int, Pooled] = field(default_factory=dict)  # by their first seed
    memo: dict[str, Any] = field(default_factory=dict)  # cached results; a new record clears it

    @property
    def id(self) -> str:
        return self.proposal.config

    @property
    def point(self) -> dict[str, Any]:
        return self.proposal.point

    @property
    def settings(self) -> dict[str, Any]:
        return self.proposal.settings

    @property
    def scored_on(self) -> list[str]:
        return self.proposal.scored_on


@dataclass
class History:
    launches: list[Launched] = field(default_factory=list)
    configs: dict[str, Config] = field(default_factory=dict)  # in the order proposed
    trials: dict[str, Trial] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    looks: list[int] = field(default_factory=list)  # the numbers of trials that were judged
    tests: dict[str, Tested] = field(default_factory=dict)  # the latest of each configuration
    trained_after_tests: bool = False  # a trial began after some test score was known
    faults: list[Broke] = field(default_factory=list)  # of machines; their trials were retried

    @property
    def launch(self) -> Launched:
        """The latest."""
        return self.launches[-1]

    @property
    def formula(self) -> ScoreFormula:
        return ScoreFormula.from_json(self.launch.terms)

    def settings_of(self, trial: Trial) -> dict[str, Any]:
        return self.configs[trial.config].settings | {"seed": trial.seed}

    def apply(self, record: Record, time: datetime) -> None:
        match record:
            case Launched():
                self.launches.append(record)
                for config in self.configs.values():
                    config.memo.clear()
            case Proposed():
                self.configs[record.config] = Config(record, time, time)
            case Started():
                self._start(record, time)
            case Scored():
                trial = self.trials[record.trial]
                trial.epochs.append(record)
                trial.scored_at.append(time)
                trial.status, trial.seconds = record.status, (time - trial.began).total_seconds()
            case Pooled():
                self.configs[record.config].rounds[record.seed] = record
                self.configs[record.config].memo.clear()
            case Broke(status="running"):
                self.faults.append(record)
            case Broke():
                self.trials[record.trial].status = record.status
                self.trials[record.trial].cause = record.cause
            case Judged():
                seeds = (each.seeds for each in record.effects if each.seeds)  # in format 1
                self.effects, self.looks = (
                    record.effects,
                    record.looks or sorted({*self.looks, *seeds}),
                )
            case Tested():
                self.tests[self.trials[record.trial].config] = record
        if isinstance(record, Started | Scored | Broke):
            config = self.configs[self.trials[record.trial].config]
            config.latest = time
            config.memo.clear()

    def _start(self, record: Started, time: datetime) -> None:
        earlier = self.trials.get(record.trial)
        trial = Trial(
            record.trial,
            record.config,
            record.seed,
            record.role,
            record.epochs,
            record.frozen_epochs,
            time,
            epochs=earlier.epochs[: record.epochs_done] if earlier else [],
            is_repeat=bool(earlier and (earlier.is_repeat or earlier.status == "complete")),
            fold=record.fold,
            taken_from=record.taken_from,
            scored_at=earlier.scored_at[: record.epochs_done] if earlier else [],
        )
        for before in range(self.launch.folds if earlier else 0):  # its round is scored anew
            self.configs[trial.config].rounds.pop(trial.seed - before, None)
        self.trained_after_tests |= bool(self.tests) and earlier is None
        self.trials[trial.id] = self.configs[trial.config].trials[trial.seed] = trial
