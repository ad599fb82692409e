"""Failed trials, faults of the machine, and events in any order."""

import itertools
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offline import SEEDED, TWENTY, ManualSweep, OfflineSweep, by_lr, trials_with_weights

import mtsweep
from orchestrator.run.ledger import Ledger
from orchestrator.run.tables import trial_rows
from orchestrator.schedule.coordinator import TrialsKeepFailing
from orchestrator.schedule.stalls import StallWatch


def test_a_fault_of_the_machine_is_retried_from_the_checkpoint_but_not_for_ever(sweep_file):
    sweep = ManualSweep(sweep_file("workers: {retries: 2}"))
    coordinator, starts = sweep.coordinator, []
    while assignment := coordinator.next_trial():
        starts.append(assignment.epochs_done)
        if len(starts) == 3:  # an epoch's progress restores its credit
            sweep.mock_epoch(assignment, 1, by_lr)
        coordinator.machine_failed(assignment.trial, "its process died")
    (trial,) = sweep.history.trials.values()
    assert starts == [0, 0, 0, 1, 1]
    assert (trial.status, trial.cause, len(sweep.history.faults)) == (
        "failed",
        "its process died (3 times)",
        4,
    )


@pytest.mark.parametrize(("causes", "failed"), [(["no /a/1", "no /bc"], 4), (["this", "that"], 20)])
def test_the_same_error_in_the_first_trials_stops_the_sweep(sweep_file, causes, failed):
    sweep, turns = ManualSweep(sweep_file(TWENTY)), itertools.cycle(causes)
    while assignment := sweep.coordinator.next_trial():
        sweep.coordinator.trial_broke(assignment.trial, "failed", next(turns))
    assert len(sweep.history.trials) == failed
    with pytest.raises(TrialsKeepFailing, match="error: no /a/1") if failed == 4 else nullcontext():
        sweep.coordinator.raise_if_trials_keep_failing()
    assert len(OfflineSweep(sweep_file(TWENTY)).mock(by_lr).trained) == 20


def test_alike_errors_of_staggered_trials_stop_it_too(sweep_file):
    coordinator, running = ManualSweep(sweep_file(TWENTY)).coordinator, []
    with pytest.raises(TrialsKeepFailing):
        while True:
            while len(running) < 2 and (assignment := coordinator.next_trial()):
                running.append(assignment.trial)
                coordinator.note_progress(assignment.trial, 0.5)
            coordinator.trial_broke(running.pop(0), "failed", "out of memory")
            coordinator.raise_if_trials_keep_failing()
    assert len(coordinator.history.trials) == 5


def test_a_stall_is_laid_at_the_rank_that_is_behind():
    watch = StallWatch(timeout=60, workers=3)
    watch.note("a", {0: 5, 1: 4, 2: 5}, now=0)
    watch.note("a", {0: 5, 1: 4, 2: 5}, now=50)
    watch.note("b", {0: 1, 1: 1, 2: 1}, now=50)
    assert list(watch.stalled(now=61)) == ["a"]
    assert "rank 1 made no progress for 1m00s" in watch.stalled(now=61)["a"]


@settings(SEEDED, max_examples=15)
@given(
    st.sampled_from(["tpe", "random", "grid"]),
    st.lists(st.sampled_from(["start", "epoch", "epoch", "fault", "relaunch"]), max_size=40),
    st.randoms(use_true_random=True),
)
@pytest.mark.slow
def test_any_order_of_events_ends_with_the_budget_and_no_repeat(sweep_file, method, events, chance):
    shutil.rmtree("run", ignore_errors=True)
    file = sweep_file(
        "space: {lr: [0.1, 0.2, 0.3], head_layers: [1, 2]}\nworkers: {retries: 99}\n"
        f"search: {{method: {method}, trials: 5, seeds: 2, pruner: asha, keep: 1}}"
    )
    sweep, running = ManualSweep(file), []
    for event in events:
        if event == "relaunch":
            sweep, running = ManualSweep(file), []
        elif event == "start":
            running += filter(None, [sweep.coordinator.next_trial()])
        elif running:
            assignment = running.pop(chance.randrange(len(running)))
            epoch = len(sweep.history.trials[assignment.trial].epochs) + 1
            if event == "fault":
                sweep.coordinator.machine_failed(assignment.trial, "died")
            elif sweep.mock_epoch(assignment, epoch, by_lr):
                running.append(assignment)
        assert trial_rows(Ledger(sweep.folder.ledger).history) == trial_rows(sweep.history)
    history = OfflineSweep(file).mock(by_lr).history
    assert (
        len({str(config.point) for config in history.configs.values()}) == len(history.configs) == 5
    )
    for config in history.configs.values():
        assert [each.status for each in config.trials.values()] in (["pruned"], ["complete"] * 2)
    scored = sum('"scored"' in file.read_text() for file in Path("run/ledger").iterdir())
    assert scored == sum(len(trial.epochs) for trial in history.trials.values())
    assert trials_with_weights() == {mtsweep.load_run("run").winner["best_trial"]}


def test_a_failed_trial_is_tried_again_by_the_next_launch_only(sweep_file):
    file = sweep_file()
    coordinator = ManualSweep(file).coordinator
    trial = coordinator.next_trial().trial
    coordinator.trial_broke(trial, "failed", "out of memory")
    assert not coordinator.has_work()
    assert OfflineSweep(file).mock(by_lr).trained == [trial]
