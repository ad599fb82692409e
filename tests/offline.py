"""Sweeps without Ray: the real coordinator and ledger, with trials run one at a time in here."""

from contextlib import suppress

from support import CPU

from mtmodel.distributed import Worker
from mtmodel.tasks.metrics import metric_for
from mtmodel.training.loop import Training
from mtmodel.training.reports import Diverged, EpochReport
from mtmodel.training.trial_folder import Predictions
from orchestrator.plan.plan import make_plan
from orchestrator.run.collector import collect
from orchestrator.run.folder import choose_folder, read_past_run
from orchestrator.run.ledger import Ledger
from orchestrator.run.setup import launch_record, prepare_folder
from orchestrator.schedule.coordinator import Coordinator
from orchestrator.spec.sweep import load_sweep
from orchestrator.views.report.page import write_report


class Killed(Exception):
    pass


class OfflineSweep:
    def __init__(self, file, *overrides, out="run", plugins=()):
        self.plan = make_plan(
            load_sweep(str(file), overrides, plugin_files=plugins, read_run=read_past_run)
        )
        self.folder = choose_folder(out, "unused", self.plan.definition())
        self.folder.claim(self.plan.definition())
        prepare_folder(self.folder, self.plan)
        ledger = self.ledger = Ledger(self.folder.ledger)
        ledger.append(launch_record(self.plan, ["test"], "fp32"))
        self.history = ledger.history
        self.coordinator = Coordinator(self.plan, self.folder, ledger, "fp32")
        self.trained = []  # each trial that this launch started

    def points(self):
        return [config.point for config in self.history.configs.values()]

    def mock(self, score_of, trials=None, predict=None):
        """Scores from `score_of(settings, epoch)`; None is a divergence.

        With `predict`, they are its predictions for each task, and the scores follow from those.
        """
        while len(self.trained) != trials and (assignment := self.coordinator.next_trial()):
            self.trained.append(assignment.trial)
            for epoch in range(assignment.epochs_done + 1, assignment.config.epochs + 1):
                if not self.mock_epoch(assignment, epoch, score_of, predict):
                    break
        return self

    def mock_epoch(self, assignment, epoch, score_of, predict=None):
        trial, files = self.history.trials[assignment.trial], assignment.checkpoints
        settings = self.history.configs[trial.config].settings | {"seed": trial.seed}
        if (score := score_of(settings, epoch)) is None:
            self.coordinator.trial_broke(trial.id, "diverged", "not finite")
            return False
        dev = dict.fromkeys(assignment.config.tasks, score)
        for name in ("weights_file", "training_file", "predictions_file"):
            getattr(files, name)(epoch).write_bytes(b"")
        if predict:
            tasks = {name: self.plan.tasks[name] for name in dev}
            values = {name: predict(settings, epoch, task) for name, task in tasks.items()}
            files.save_predictions(epoch, {name: Predictions(values[name]) for name in dev})
            for name, task in tasks.items():
                dev[name] = metric_for(task.spec.metric_name, False)(values[name], task.dev.targets)
        return self.coordinator.epoch_ended(trial.id, EpochReport(epoch, dev, {}, {}, 0, []))

    def train(self, epochs=None, report=False):
        """Real training, and the collector; with `epochs`, as if killed after so many."""
        self._epochs_left = epochs
        with suppress(Killed):
            while assignment := self.coordinator.next_trial():
                self.trained.append(assignment.trial)
                trial_inputs = self.plan.trial_inputs[assignment.encoder]
                worker = Worker(CPU)
                try:
                    Training(
                        assignment.config,
                        trial_inputs,
                        worker,
                        assignment.checkpoints,
                        self,
                        assignment.features,
                    ).run(assignment.epochs_done)
                except Diverged as error:
                    self.coordinator.trial_broke(assignment.trial, "diverged", str(error))
        is_finished = not self.coordinator.has_work()
        self.remark = collect(self.folder, self.ledger, self.plan, is_finished)
        if report:
            write_report(self.folder, self.history)
        return self

    def progress(self, epochs_done):
        pass

    def epoch_ended(self, report):
        if self._epochs_left == 0:
            raise Killed  # between the checkpoint and its record
        self._epochs_left = self._epochs_left and self._epochs_left - 1
        return self.coordinator.epoch_ended(self.trained[-1], report)
