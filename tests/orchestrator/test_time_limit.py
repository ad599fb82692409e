"""What a launch leaves when `search.time` ends it."""

import time
from pathlib import Path

import pytest
from offline import OfflineSweep
from support import distance, saved_weights

import mtsweep
from orchestrator.cli import main
from orchestrator.plan.estimate import reserved_seconds
from orchestrator.schedule.timing import Timing


class OutOfTime(OfflineSweep):
    """The hour is over after so many epochs."""

    def after(self, epochs, monkeypatch):
        self._epochs_to_go, clock = epochs, time.monotonic
        with monkeypatch.context() as patched:
            patched.setattr(time, "monotonic", lambda: clock() + 3600 * (self._epochs_to_go < 0))
            return self.train(epochs).outcome

    def epoch_ended(self, report):
        self._epochs_to_go -= 1
        return super().epoch_ended(report)


def test_a_cut_trial_leaves_its_best_epoch_and_still_continues(sweep_file, monkeypatch):
    file = sweep_file("search: {time: 1h}")
    outcome = OutOfTime(file).after(0, monkeypatch)
    assert not outcome.has_model and "No epoch was scored in time" in outcome.notes[1]

    outcome = OutOfTime(file).after(2, monkeypatch)
    (trial,), model = outcome.history.trials.values(), mtsweep.load_model("run")
    assert outcome.has_model and "best/ holds the best model so far" in outcome.notes[1]
    for name, task in outcome.plan.tasks.items():
        assert model.score(name, task.dev) == trial.best.dev[name]
    assert "after 2 of this trial's 3 epochs" in Path("run/best/README.md").read_text()
    assert main(["export", "run", "-o", "copy"]) == 0

    OfflineSweep(file).train()
    OfflineSweep(file, out="unbroken").train()
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0
    assert "time ended" not in Path("run/best/README.md").read_text()


def test_a_cut_trial_that_leads_is_named_beside_the_winner(sweep_file, monkeypatch):
    file = sweep_file("space: {lr: [1e-9, 1e-2]}\nsearch: {time: 1h, method: grid}")

    class Rises(OutOfTime):
        def epoch_ended(self, report):
            report.dev.update(dict.fromkeys(report.dev, len(self.trained) / 4))
            return super().epoch_ended(report)

    outcome = Rises(file).after(4, monkeypatch)
    whole, cut = outcome.history.trials
    assert f"--trial {cut}" in outcome.notes[1]
    assert mtsweep.load_model("run").description.origin["trial"] == whole
    assert main(["export", "run", "--trial", cut, "-o", "cut"]) == 0


def test_test_files_that_would_overrun_it_wait_for_the_next_launch(
    sweep_file, task_file, monkeypatch
):
    data = task_file.parent / "sample"
    Path("tasks.yaml").write_text(
        task_file.read_text()
        .replace("sample/", f"{data}/")
        .replace(f"{data}/sst-dev.tsv", f"{data}/sst-dev.tsv\n  test: {data}/sst-dev.tsv")
    )
    file = sweep_file("tasks: tasks.yaml\ntrial: {epochs: 1}\nsearch: {time: 1h}")
    monkeypatch.setattr(Timing, "tests", lambda *_: 3600)
    first = OfflineSweep(file).train().outcome
    assert first.has_model and not first.is_finished and not first.history.tests
    assert OfflineSweep(file).train().outcome.history.tests


def test_the_reserve_grows_with_the_encoder(sweep_file, monkeypatch):
    plan = OfflineSweep(sweep_file()).mock(lambda *_: 0.5).plan
    assert reserved_seconds(plan) == pytest.approx(12, abs=0.1)
    (encoder,) = plan.encoders.values()
    monkeypatch.setattr(type(encoder), "size", 5e8)
    assert reserved_seconds(plan) == pytest.approx(27)
