"""Sweeps without Ray: the real coordinator and ledger, with trials run one at a time in here."""

from contextlib import suppress

from support import CPU

from mtmodel.loop import Training
from mtmodel.reports import Diverged, EpochReport
from mtmodel.workers import Worker
from orchestrator.collector import collect
from orchestrator.launch import launch_record
from orchestrator.plan import make_plan
from orchestrator.run.folder import choose_folder
from orchestrator.run.ledger import Ledger
from orchestrator.search.coordinator import Coordinator
from orchestrator.spec.sweep import load_sweep


class Killed(Exception):
    pass


class OfflineSweep:
    def __init__(self, file, *overrides, out="run"):
        self.plan = make_plan(load_sweep(str(file), overrides))
        self.folder = choose_folder(out, "unused", self.plan.definition())
        self.folder.claim(self.plan.definition())
        ledger = Ledger(self.folder.ledger)
        ledger.append(launch_record(self.plan, ["test"], "fp32"))
        self.history = ledger.history
        self.coordinator = Coordinator(self.plan, self.folder, ledger, "fp32")
        self.trained = []  # each trial that this launch started

    def points(self):
        return [config.point for config in self.history.configs.values()]

    def mock(self, score_of, trials=None):
        """Scores from `score_of(settings, epoch)`; None is a divergence."""
        while len(self.trained) != trials and (assignment := self.coordinator.next_trial()):
            self.trained.append(assignment.trial)
            trial = self.history.trials[assignment.trial]
            settings = self.history.configs[trial.config].settings | {"seed": trial.seed}
            for epoch in range(assignment.epochs_done + 1, assignment.config.epochs + 1):
                if (score := score_of(settings, epoch)) is None:
                    self.coordinator.trial_broke(trial.id, "diverged", "not finite")
                    break
                dev = dict.fromkeys(assignment.config.tasks, score)
                if not self.coordinator.epoch_ended(
                    trial.id, EpochReport(epoch, dev, {}, {}, 0, [])
                ):
                    break
        return self

    def train(self, epochs=None):
        """Real training, and the collector; with `epochs`, as if killed after so many."""
        self._epochs_left = epochs
        with suppress(Killed):
            while assignment := self.coordinator.next_trial():
                self.trained.append(assignment.trial)
                materials = self.plan.materials[assignment.encoder]
                worker = Worker(CPU)
                try:
                    Training(
                        assignment.config, materials, worker, assignment.checkpoints, self
                    ).run(assignment.epochs_done)
                except Diverged as error:
                    self.coordinator.trial_broke(assignment.trial, "diverged", str(error))
        collect(self.folder, self.history, self.plan)
        return self

    def progress(self, epochs_done):
        pass

    def epoch_ended(self, report):
        if self._epochs_left == 0:
            raise Killed  # between the checkpoint and its record
        self._epochs_left = self._epochs_left and self._epochs_left - 1
        return self.coordinator.epoch_ended(self.trained[-1], report)
