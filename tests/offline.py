"""Sweeps without Ray: `launch`, with an executor that runs one trial at a time in this process."""

from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import safetensors.numpy
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from support import CPU

import mtsweep
from mtmodel.distributed import Worker
from mtmodel.tasks.kind import Predictions
from mtmodel.training.reports import Diverged, EpochReport
from orchestrator.launch import SweepRequest, launch
from orchestrator.plan.resources import Allocation
from orchestrator.run.ledger import Ledger
from orchestrator.schedule.coordinator import Coordinator

TWENTY = """
space: {lr: {low: 1e-3, high: 0.9}}
search: {method: random, trials: 20, pruner: none, keep: 2}
"""

SEEDED = hypothesis_settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def by_lr(settings, epoch):
    return settings["lr"] + settings["seed"] / 1000


def trials_with_weights():
    return {file.parent.name for file in Path("run/trials").glob("*/*.safetensors")}


def leader():
    winner = mtsweep.load_run("run").winner
    assert winner["best_trial"] in trials_with_weights()
    return winner["params.lr"]


def statuses(sweep):
    return [trial.status for trial in sweep.history.trials.values()]


def results(folder="run"):
    return pq.read_table(f"{folder}/results.parquet").to_pylist()


class Killed(Exception):
    pass


class InProcess:
    """The executor. `work` is given the coordinator."""

    def __init__(self, work):
        self._work = work

    def known_nodes(self):
        return None

    def connect(self, plan, folder):
        return nullcontext(Allocation(per_trial=1, cpus=1, gpus=0, concurrent=1))

    def best_precision(self, allocation, keep_waiting):
        return "fp32"

    def run_trials(self, coordinator, allocation, should_continue):
        self._work(coordinator)


class OfflineSweep:
    """Each call of `train` or `mock` is one launch. It sets `plan`, `history` and `outcome`."""

    def __init__(self, file, *overrides, out="run", plugins=()):
        self.request = SweepRequest(
            str(file), overrides, plugins=plugins, out=out, command=["test"]
        )
        self.trained = []  # each trial that it started

    def points(self):
        return [config.point for config in self.history.configs.values()]

    def mock(self, score_of, trials=None, predict=None):
        """Scores from `score_of(settings, epoch)`; None is a divergence.

        With `predict`, they are its predictions for each task, and the scores follow from those.
        """

        def work():
            while len(self.trained) != trials and (assignment := self._next_trial()):
                for epoch in range(assignment.epochs_done + 1, assignment.config.epochs + 1):
                    if not self.mock_epoch(assignment, epoch, score_of, predict):
                        break

        return self._launch(work, skipped=["collect", "write_report"])  # there is no real model

    def mock_epoch(self, assignment, epoch, score_of, predict=None):
        trial, files = self.history.trials[assignment.trial], assignment.checkpoints
        settings = self.history.settings_of(trial)
        if (score := score_of(settings, epoch)) is None:
            self.coordinator.trial_broke(trial.id, "diverged", "not finite")
            return False
        dev = dict.fromkeys(assignment.config.tasks, score)
        for file in (files.weights_file(epoch), files.training_file(epoch)):
            file.write_bytes(safetensors.numpy.save({}))
        files.save_predictions(epoch, {})
        if predict:
            tasks = {name: self.plan.tasks[name] for name in dev}
            values = {name: predict(settings, epoch, task) for name, task in tasks.items()}
            files.save_predictions(epoch, {name: Predictions(values[name]) for name in dev})
            for name, task in tasks.items():
                rows = slice(None) if trial.fold is None else task.folds == trial.fold
                dev[name] = task.metric(values[name], task.dev.targets[rows])
        return self.coordinator.epoch_ended(trial.id, EpochReport(epoch, dev, {}, {}, 0, []))

    def train(self, epochs=None, report=False):
        """Real training; with `epochs`, as if killed after so many."""

        def work():
            with suppress(Killed):
                while assignment := self._next_trial():
                    inputs = self.plan.trial_inputs[assignment.encoder]
                    try:
                        assignment.train(inputs, Worker(CPU), self)
                    except Diverged as error:
                        self.coordinator.trial_broke(assignment.trial, "diverged", str(error))

        self._epochs_left = epochs
        # The report's plots take longer than these trials.
        return self._launch(work, skipped=[] if report else ["write_report"])

    def progress(self, epochs_done):
        pass

    def epoch_ended(self, report):
        if self._epochs_left == 0:
            raise Killed  # between the checkpoint and its record
        self._epochs_left = self._epochs_left and self._epochs_left - 1
        return self.coordinator.epoch_ended(self.trained[-1], report)

    def _next_trial(self):
        if assignment := self.coordinator.next_trial():
            self.trained.append(assignment.trial)
        return assignment

    def _launch(self, work, skipped):
        def run(coordinator):
            self.coordinator, self.plan = coordinator, coordinator.plan
            self.history = coordinator.history
            work()

        with ExitStack() as stack:
            for name in skipped:
                stack.enter_context(patch(f"orchestrator.launch.{name}", return_value=None))
            outcome = self.outcome = launch(self.request, executor=InProcess(run))
        if outcome.error:
            raise outcome.error
        self.plan, self.folder, self.history = outcome.plan, outcome.folder, outcome.history
        return self


def sweep_in_process(monkeypatch, *overrides, work=OfflineSweep.train):
    """From now on `mtsweep.sweep` is an `OfflineSweep`. Returns the list that each is added to."""
    sweeps = []

    def run(fields):
        sweeps.append(sweep := OfflineSweep(""))
        sweep.request = SweepRequest(**fields | {"overrides": [*fields["overrides"], *overrides]})
        return str(work(sweep).folder.root)

    monkeypatch.setattr("mtsweep.process.run_in_child", run)
    return sweeps


class ManualSweep(OfflineSweep):
    """For tests that call the coordinator themselves. `train` and `mock` keep that one."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        super()._launch(lambda: None, skipped=["collect", "write_report"])
        ledger = Ledger(self.folder.ledger)
        self.history = ledger.history
        self.coordinator = Coordinator(self.plan, self.folder, ledger, "fp32")

    def _launch(self, work, skipped):
        work()
        return self
