"""Hands out trials and takes in their results, writing each to the ledger first."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from mtmodel.checkpoints import Checkpoints
from mtmodel.config import TrialConfig
from mtmodel.reports import EpochReport
from mtmodel.storage import Location
from orchestrator.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Config, Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Broke, Proposed, Scored, Started, Status
from orchestrator.search import asha
from orchestrator.search.proposals import Proposer


@dataclass(frozen=True)
class Assignment:
    trial: str
    encoder: str
    config: TrialConfig
    checkpoints: Checkpoints
    epochs_done: int
    manifest: Location  # a worker that cannot see it would save where no one looks


class Coordinator:
    def __init__(self, plan: Plan, folder: RunFolder, ledger: Ledger, auto_precision: str) -> None:
        self.plan, self.history = plan, ledger.history
        self._folder, self._ledger, self._auto_precision = folder, ledger, auto_precision
        self._proposer = Proposer(plan, auto_precision)
        self._handed_out: set[str] = set()  # in this launch; an earlier one's failures are retried
        self.running: dict[str, float] = {}  # each trial's epochs done, with fractions
        self.waiting: set[str] = set()  # those of them whose workers have not yet begun
        self.is_used_up = False

    def has_work(self) -> bool:
        return bool(self.running) or self._next_due() is not None

    def next_trial(self) -> Assignment | None:
        """None if there is nothing to start now; a running trial may yet earn more seeds."""
        due = self._next_due()
        if due is None:
            return None
        config, seed = due
        resolved = self.plan.resolve(config.settings, self._auto_precision, seed)
        checkpoints = Checkpoints(self._folder.trial(resolved.trial_id))
        earlier = config.trials.get(seed)
        can_go_on = earlier and all(file.exists() for file in _needed(earlier, checkpoints))
        done = len(earlier.epochs) if earlier and can_go_on else 0
        epochs, frozen = resolved.config.epochs, resolved.config.frozen_epochs
        self._ledger.append(Started(resolved.trial_id, config.id, seed, epochs, frozen, done))
        self._handed_out.add(resolved.trial_id)
        self.running[resolved.trial_id] = done
        self.waiting.add(resolved.trial_id)
        return Assignment(
            resolved.trial_id,
            resolved.encoder,
            resolved.config,
            checkpoints,
            done,
            self._folder.manifest,
        )

    def note_progress(self, trial_id: str, epochs_done: float) -> None:
        self.running[trial_id] = max(self.running[trial_id], epochs_done)
        self.waiting.discard(trial_id)

    def epoch_ended(self, trial_id: str, report: EpochReport) -> bool:
        """Whether the trial goes on."""
        trial = self.history.trials[trial_id]
        score = self.plan.formula(report.dev)
        status = self._status_after(trial, report.epoch, score)
        self._ledger.append(
            Scored(trial=trial_id, score=score, status=status, **dataclasses.asdict(report))
        )
        self.note_progress(trial_id, report.epoch)
        self._settle(trial)
        return status == "running"

    def trial_broke(self, trial_id: str, status: Status, cause: str) -> None:
        if trial_id in self.running:
            self._ledger.append(Broke(trial_id, status, cause))
            self._settle(self.history.trials[trial_id])

    def is_due(self, config: Config, seed: int) -> bool:
        """Whether this seed has yet to be started in this launch, sooner or later."""
        trial = config.trials.get(seed)
        if trial is None:
            return True
        return trial.status in ("running", "failed") and trial.id not in self._handed_out

    def _next_due(self) -> tuple[Config, int] | None:
        due = next(self._due(), None)
        if due is None and (proposal := self._propose()):
            self._ledger.append(proposal)
            return next(self._due())
        return due

    def _due(self) -> Iterator[tuple[Config, int]]:
        sweep = self.plan.sweep
        for config in list(self.history.configs.values())[: sweep.budget]:
            first = config.trials.get(sweep.seeds[0])
            has_earned_more = not sweep.search.prunes or (first and first.status == "complete")
            seeds = sweep.seeds if has_earned_more or sweep.budget == 1 else sweep.seeds[:1]
            yield from ((config, seed) for seed in seeds if self.is_due(config, seed))

    def _propose(self) -> Proposed | None:
        if self.is_used_up or len(self.history.configs) >= self.plan.sweep.budget:
            return None
        proposal = self._proposer.propose(self.history)
        self.is_used_up = proposal is None
        return proposal

    def _status_after(self, trial: Trial, epoch: int, score: float) -> Status:
        if epoch == trial.planned_epochs:
            return "complete"
        sweep, rung = self.plan.sweep, epoch - trial.frozen_epochs
        if (
            sweep.search.prunes
            and trial.seed == sweep.seeds[0]
            and asha.is_rung(rung, sweep.search)
        ):
            best = max([score, *(each.score for each in trial.epochs)])
            others = (each for each in self.history.trials.values() if each.seed == trial.seed)
            if not asha.survives(best, rung, others, sweep.search):
                return "pruned"
        return "running"

    def _settle(self, trial: Trial) -> None:
        checkpoints = Checkpoints(self._folder.trial(trial.id))
        checkpoints.keep_only(_needed(trial, checkpoints))
        if trial.status != "running":
            del self.running[trial.id]
            self.waiting.discard(trial.id)


def _needed(trial: Trial, checkpoints: Checkpoints) -> list[Location]:
    """The best epoch's weights, and for a trial that may go on its last state."""
    best, last = trial.best_until(trial.planned_epochs), len(trial.epochs)
    if best is None or trial.status in ("pruned", "diverged"):
        return []
    files = [checkpoints.weights_file(best.epoch)]
    if trial.status != "complete":
        files += [checkpoints.weights_file(last), checkpoints.training_file(last)]
    return files
