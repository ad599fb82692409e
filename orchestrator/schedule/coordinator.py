"""Hands out trials and takes in their results, writing each to the ledger first."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable

from mtmodel.common.meter import Reading
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.reports import EpochReport
from orchestrator.plan.plan import Plan
from orchestrator.plan.resolved import Resolved
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.predictions import score_rounds
from orchestrator.run.records import Broke, Scored, Started, Status
from orchestrator.schedule import asha
from orchestrator.schedule.ablation import AblationQueue
from orchestrator.schedule.assignment import Assignment
from orchestrator.schedule.patience import Patience
from orchestrator.schedule.pretraining import PretrainedPhases
from orchestrator.schedule.repair import lacking_models, repair_trials
from orchestrator.schedule.retention import Retention
from orchestrator.schedule.search import SearchQueue
from orchestrator.schedule.takeover import Takeover
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest

_SAME_ERRORS_TO_STOP = 4
_VARYING_PARTS = re.compile(r"\S*[/\d]\S*")  # paths, ids and numbers


class TrialsKeepFailing(RuntimeError):
    pass


class Coordinator:
    def __init__(self, plan: Plan, folder: RunFolder, ledger: Ledger, auto_precision: str) -> None:
        self.plan, self.history = plan, ledger.history
        self._folder, self._ledger, self._auto_precision = folder, ledger, auto_precision
        self.running: dict[str, float] = {}  # each trial's epochs done, with fractions
        self.waiting: set[str] = set()  # running trials that still wait for workers
        self.resolved: dict[str, Resolved] = {}  # of the running trials
        self.readings: dict[str, Reading] = {}  # the latest from their workers
        self.on_reading: Callable[[Resolved, Reading], None] = lambda trial, reading: None
        self._attempts = Attempts(self.history)
        self._faults: Counter[str] = Counter()  # of each trial, since its last epoch
        # The trials started so far, until the run has its first result.
        has_results = any(trial.epochs for trial in self.history.trials.values())
        self._first_trials: list[str] | None = None if has_results else []
        for store in folder.feature_stores():
            store.discard_partial_files()
        self._phases = PretrainedPhases(plan, folder, self.running)
        repair_trials(folder, ledger)
        for config in self.history.configs.values():  # the last launch may have died before that
            score_rounds(folder, ledger, config, plan.dev_sets)
        self._retention = Retention(folder, self.history, plan.sweep.search, self._describe)
        self.queue: TrialQueue = (
            AblationQueue(plan, folder, ledger, self._attempts, auto_precision)
            if plan.sweep.ablation
            else SearchQueue(plan, self.history, self._attempts, auto_precision)
        )
        source = plan.sweep.start_run
        self._patience = Patience(plan)
        self._takeover = source and Takeover(source.folder, folder, plan, self._patience)
        self._repeated: dict[str, TrialRequest] = {}  # one for each configuration's lost model
        self._release_losers()

    def has_work(self) -> bool:
        return bool(self.running) or self.queue.has_work() or self._repeat_due() is not None

    def next_trial(self) -> Assignment | None:
        """None if there is nothing to start now; a running trial may yet lead to more."""
        while not self._identical_failures():
            if (due := self.queue.next_due() or self._repeat_due()) is None:
                break
            if due.proposal.config not in self.history.configs:
                self._ledger.append(due.proposal)
            resolved = self.plan.resolve(due.proposal.settings, self._auto_precision, due.seed)
            if self._phases.is_under_way(resolved):
                break
            config = resolved.config
            started = Started(
                resolved.trial_id,
                due.proposal.config,
                due.seed,
                due.role,
                config.epochs,
                config.frozen_epochs,
                epochs_done=0,
                fold=config.fold if config.folds > 1 else None,
            )
            earlier = self._attempts.trial_of(due)
            is_repeat = earlier and (earlier.is_repeat or earlier.status == "complete")
            if earlier and earlier.status == "complete":
                self._repeated[earlier.config] = due
            takeover = None if is_repeat else self._takeover
            if not (takeover and takeover.take(started, config, self._ledger)):
                assignment = self._start(started, resolved, earlier)
                if (cause := self._phases.divergence(resolved)) is None:
                    return assignment
                self.trial_broke(started.trial, "diverged", cause)
                continue
            self._first_trials = None
            self._after_record(self.history.trials[started.trial])
        return None

    def _repeat_due(self) -> TrialRequest | None:
        if self.running or self.queue.has_work():
            return None
        if again := next(filter(self._attempts.is_due, self._repeated.values()), None):
            return again  # after a fault of the machine
        for trial in lacking_models(self._folder, self.history, self.plan):
            if trial.config not in self._repeated:
                proposal = self.history.configs[trial.config].proposal
                return TrialRequest(proposal, trial.seed, trial.role)
        return None

    def _start(self, started: Started, resolved: Resolved, earlier: Trial | None) -> Assignment:
        trial_id, config = resolved.trial_id, resolved.config
        done = len(earlier.epochs) if earlier and self._retention.can_resume(earlier) else 0
        self._ledger.append(dataclasses.replace(started, epochs_done=done))
        self._retention.update(self.history.trials[trial_id])
        if earlier is None and self._first_trials is not None:
            self._first_trials.append(trial_id)
        self._attempts.started.add(trial_id)
        self.running[trial_id], self.resolved[trial_id] = done, resolved
        self.readings[trial_id] = Reading()
        self.waiting.add(trial_id)
        checkpoints = Checkpoints(self._folder.trial(trial_id).folder)
        manifest = self._folder.manifest
        features = self._folder.feature_store(self.plan.encoders[resolved.encoder].fingerprint)
        phase = self._phases.assign(resolved, self.history.configs[started.config].settings)
        return Assignment(
            trial_id, resolved.encoder, config, checkpoints, features, done, manifest, phase
        )

    def note_progress(
        self, trial_id: str, epochs_done: float, reading: Reading | None = None
    ) -> None:
        if reading:
            self.readings[trial_id] = reading
            self.on_reading(self.resolved[trial_id], reading)
        self.running[trial_id] = max(self.running[trial_id], epochs_done)
        self.waiting.discard(trial_id)

    def epoch_ended(self, trial_id: str, report: EpochReport) -> bool:
        """Whether the trial continues."""
        trial = self.history.trials[trial_id]
        score = self.plan.formula.over(report.dev)(report.dev)
        scored = Scored(trial_id, score=score, status="running", **dataclasses.asdict(report))
        status = self._status_after(trial, scored)
        self._ledger.append(dataclasses.replace(scored, status=status))
        self._first_trials = None
        del self._faults[trial_id]
        self._folder.trial(trial_id).progress_file.delete()
        self.note_progress(trial_id, report.epoch)
        self._after_record(trial)
        return status == "running"

    def trial_broke(self, trial_id: str, status: Status, cause: str) -> None:
        if trial_id in self.running:
            self._ledger.append(Broke(trial_id, status, cause))
            self._after_record(self.history.trials[trial_id])

    def machine_failed(self, trial_id: str, cause: str) -> None:
        """Probably not the trial's fault, so it is retried from its checkpoint."""
        if trial_id not in self.running:
            return
        self._faults[trial_id] += 1
        if (faults := self._faults[trial_id]) > self.plan.sweep.workers.retries:
            self.trial_broke(trial_id, "failed", cause + f" ({faults} times)" * (faults > 1))
            return
        self._ledger.append(Broke(trial_id, "running", cause))
        self._attempts.started.remove(trial_id)
        del self.running[trial_id]
        self.waiting.discard(trial_id)

    def _status_after(self, trial: Trial, latest: Scored) -> Status:
        epochs, config = [*trial.epochs, latest], self.resolved[trial.id].config
        if latest.epoch == trial.planned_epochs or self._patience.has_run_out(config, epochs):
            return "complete"
        sweep, rung = self.plan.sweep, latest.epoch - trial.frozen_epochs
        if (
            sweep.search.prunes
            and not trial.is_repeat
            and trial.seed == sweep.seeds[0]
            and asha.is_rung(rung, sweep.search)
        ):
            best = max(each.score for each in epochs)
            others = (each for each in self.history.trials.values() if each.seed == trial.seed)
            if not asha.survives(best, rung, others, sweep.search):
                return "pruned"
        return "running"

    def _after_record(self, trial: Trial) -> None:
        config = self.history.configs[trial.config]
        score_rounds(self._folder, self._ledger, config, self.plan.dev_sets)
        self._retention.update(trial)
        if trial.status != "running":
            self.running.pop(trial.id, None)
            self.resolved.pop(trial.id, None)
            self.readings.pop(trial.id, None)
            self.waiting.discard(trial.id)
            self._phases.trial_ended(trial)
            self.queue.trial_ended()
            self._release_losers()

    def _release_losers(self) -> None:
        """Once an ablation is over, unless it has test files to score its arms on."""
        has_tests = any(task.test for task in self.plan.tasks.values())
        if self.plan.sweep.ablation and not (has_tests or self.running or self.queue.has_work()):
            self._retention.release_losers()

    def _identical_failures(self) -> list[Trial]:
        """The first trials, if enough of them, of several configurations, failed the same way."""
        first = (self.history.trials[trial] for trial in self._first_trials or ())
        failed = [trial for trial in first if trial.status == "failed"]
        causes = {_VARYING_PARTS.sub("", trial.cause or "") for trial in failed}
        are_identical = len(causes) == 1 and len({trial.config for trial in failed}) > 1
        return failed if are_identical and len(failed) >= _SAME_ERRORS_TO_STOP else []

    def raise_if_trials_keep_failing(self) -> None:
        """Not while a trial is running, as that one may yet succeed."""
        if not self.running and (failed := self._identical_failures()):
            raise TrialsKeepFailing(
                f"The first {len(failed)} trials all failed with this error: {failed[0].cause}"
            )

    def describe_unfinished(self) -> None:
        """Makes a model of each unfinished trial's best epoch, until the run is continued."""
        for trial in self.history.trials.values():
            if trial.status == "running" and trial.best:
                self._folder.trial(trial.id).settings_file.write_bytes(self._describe(trial))

    def _describe(self, trial: Trial) -> bytes:
        assert trial.best
        settings = self.history.settings_of(trial)
        origin = {
            "trial": trial.id,
            "epoch": trial.best.epoch,
            "score": trial.best.score,
            "dev": trial.best.dev,
        }
        return self.plan.description(settings, self._auto_precision, origin).to_json()
