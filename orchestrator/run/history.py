"""The state of a run, as the ledger's records add up to it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from orchestrator.run.records import Broke, Launched, Proposed, Record, Scored, Started, Status


@dataclass
class Trial:
    id: str
    config: str
    seed: int
    planned_epochs: int
    frozen_epochs: int
    status: Status = "running"
    cause: str | None = None
    epochs: list[Scored] = field(default_factory=list)

    @property
    def best(self) -> Scored | None:
        """The one epoch that its score, task scores and weights come from; the first of equals."""
        if self.status in ("diverged", "failed"):
            return None
        return self.best_until(self.planned_epochs)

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
    id: str
    point: dict[str, Any]
    settings: dict[str, Any]
    began: datetime
    latest: datetime  # of the last record on any of its trials
    trials: dict[int, Trial] = field(default_factory=dict)  # by seed


@dataclass
class History:
    launches: list[Launched] = field(default_factory=list)
    configs: dict[str, Config] = field(default_factory=dict)  # in the order proposed
    trials: dict[str, Trial] = field(default_factory=dict)

    def apply(self, record: Record, time: datetime) -> None:
        match record:
            case Launched():
                self.launches.append(record)
            case Proposed():
                self.configs[record.config] = Config(
                    record.config, record.point, record.settings, time, time
                )
            case Started():
                earlier = self.trials[record.trial].epochs if record.trial in self.trials else []
                trial = Trial(
                    record.trial, record.config, record.seed, record.epochs, record.frozen_epochs
                )
                trial.epochs = earlier[: record.epochs_done]
                self.trials[trial.id] = self.configs[trial.config].trials[trial.seed] = trial
            case Scored():
                self.trials[record.trial].epochs.append(record)
                self.trials[record.trial].status = record.status
            case Broke():
                self.trials[record.trial].status = record.status
                self.trials[record.trial].cause = record.cause
        if isinstance(record, Scored | Broke):
            self.configs[self.trials[record.trial].config].latest = time
