"""The time that is left."""

import io
import random
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from offline import ManualSweep, by_lr
from rich.console import Console
from support import CPU

from mtmodel.common.meter import Meter, Rate, Reading
from mtmodel.distributed import Worker
from mtmodel.training.reports import Unobserved
from orchestrator.plan.estimate import finishing_seconds
from orchestrator.plan.resources import Allocation
from orchestrator.schedule import asha
from orchestrator.schedule.forecast import Forecast
from orchestrator.schedule.timing import Timing
from orchestrator.spec.options import Search
from orchestrator.views.terminal.display import Display
from orchestrator.views.terminal.progress import ProgressView

THREE = "space: {lr: [0.1, 0.2, 0.3]}\nsearch: {method: grid}\n"
A_SECOND_EACH = Reading(Rate(10, 10, True), Rate(10, 10, True))


class Started:
    """A sweep whose first trials run."""

    def __init__(self, file, *overrides, slots=1):
        self.sweep = ManualSweep(file, *overrides)
        self.coordinator = self.sweep.coordinator
        self.timing = Timing(self.sweep.plan, Allocation(1, 1, 0, slots))
        self.forecast = Forecast(self.coordinator, self.timing)
        self.first, *_ = [self.coordinator.next_trial() for _ in range(slots)]
        self.resolved = self.coordinator.resolved[self.first.trial]

    def left(self, epochs_done=0, **reading):
        reading = replace(A_SECOND_EACH, **reading)
        self.coordinator.note_progress(self.first.trial, epochs_done, reading)
        return self.forecast.now().seconds_left - finishing_seconds(self.sweep.plan)

    def real_work(self):
        """The meter's reading after the whole trial, and each before it."""
        worker, observer, readings = Worker(CPU), Unobserved(), []
        worker.meter = Meter(warm_up_steps=0, warm_up_scorings=0)
        observer.progress = lambda done: readings.append(worker.meter.read())
        self.first.train(self.sweep.plan.trial_inputs[self.first.encoder], worker, observer)
        return worker.meter.read(), readings


def test_the_time_left_is_that_of_the_tokens_to_train_and_score(sweep_file, monkeypatch):
    monkeypatch.setattr("mtmodel.training.costs._SHORT_SECONDS", 0)  # no pass to warm up
    run = Started(sweep_file(THREE))
    assert (run.forecast.now().left, run.forecast.now().seconds_left) == (3, None)
    real, _ = run.real_work()
    trained, scored, whole = real.training.tokens, real.scoring.tokens, run.left()
    assert whole == pytest.approx(3 * (trained + scored), rel=0.05)
    assert scored > 0.3 * trained, "so that leaving it out would show"
    assert whole - run.left(1) == pytest.approx(trained / 3, rel=0.01)
    assert run.left(1) - run.left(1, scored_since_step=100) == pytest.approx(100)


def test_three_trials_on_two_workers_take_as_long_as_two(sweep_file):
    one = Started(sweep_file(THREE)).left() / 3
    assert Started(sweep_file(THREE), slots=2).left() == pytest.approx(2 * one)


def test_a_first_phase_counts_once_and_shows_its_progress(sweep_file):
    run = Started(sweep_file(THREE + "trial: {pretrain_tasks: [para], pretrain_epochs: 2}"))
    real, readings = run.real_work()
    assert real.first_phase is None
    phase = run.left(first_phase=0) - run.left()
    assert phase == pytest.approx(readings[0].training.tokens, rel=0.2)
    assert run.left(first_phase=0.5) - run.left() == pytest.approx(phase / 2)
    run.left(first_phase=0.5)
    assert run.forecast.now().shares[run.first.trial] > 0.03


def test_epochs_that_take_twice_as_long_double_the_time_left(sweep_file):
    run = Started(sweep_file(THREE))
    run.left()
    for epoch in (1, 2):
        run.sweep.mock_epoch(run.first, epoch, by_lr)
    ends, lefts = run.sweep.history.trials[run.first.trial].scored_at, []
    for factor in (1, 2):
        ends[1] = ends[0] + timedelta(seconds=factor * run.timing.epochs(run.resolved)[1].whole)
        lefts.append(run.left(2))
    assert lefts[1] == pytest.approx(2 * lefts[0], rel=0.01)


def test_the_outlook_is_what_asha_does_on_average():
    draws, epochs, ended, rounds = random.Random(0), 0, 0, 300
    for _ in range(rounds):
        rungs = {1: [], 3: []}
        for _ in range(12):
            for epoch in range(1, 7):
                epochs, score = epochs + 1, draws.random()
                (scores := rungs.get(epoch, [])).append(score)
                if sum(each > score for each in scores) >= -(-len(scores) // 3):
                    break
            ended += epoch == 6
    expected = epochs / (rounds * 12 * 6), ended / (rounds * 12)
    assert asha.outlook(Search(), 6, tried=0, total=12) == pytest.approx(expected, rel=0.1)


def printed(run, monkeypatch):
    monkeypatch.setattr("orchestrator.views.terminal.progress._SECONDS_BETWEEN_DRAWS", 0)
    display = Display(Console(file=io.StringIO(), width=200))
    view = ProgressView(display, run.coordinator, run.timing, time.monotonic())
    view.update()
    assert not display.console.file.getvalue(), "it has no pace yet"
    run.coordinator.note_progress(run.first.trial, 0, A_SECOND_EACH)
    view.update()
    view.update()
    return display.console.file.getvalue()


def test_the_expected_time_is_printed_once_and_within_the_limit(sweep_file, monkeypatch):
    file = sweep_file(THREE)
    assert printed(Started(file), monkeypatch).count("Expected time: about") == 1
    line = printed(Started(file, "search.time=10m"), monkeypatch)
    assert line.startswith("Expected time for the rest of the run: 10m00s, which is search.time")


def test_an_error_in_the_forecast_ends_no_sweep(sweep_file, monkeypatch, capfd):
    monkeypatch.setattr(Timing, "epochs", lambda *_: 1 / 0)
    assert printed(Started(sweep_file(THREE)), monkeypatch) == ""
    assert capfd.readouterr().err.count("ZeroDivisionError") == 1
