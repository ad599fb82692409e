"""Faults, the disk's bound and the ledger's promises, without Ray."""

import errno
import gc
import itertools
import shutil
import weakref
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from offline import ManualSweep, OfflineSweep
from support import distance, saved_weights

import mtsweep
from mtmodel.distributed import Worker
from orchestrator.cli import main
from orchestrator.plan.estimate import disk_need
from orchestrator.run.ledger import Ledger
from orchestrator.run.tables import trial_rows
from orchestrator.schedule.coordinator import TrialsKeepFailing
from orchestrator.schedule.stalls import StallWatch
from orchestrator.spec.space import Choice, Range, Space

TWENTY = """
space: {lr: {low: 1e-3, high: 0.9}}
search: {method: random, trials: 20, pruner: none, keep: 2}
"""
SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def by_lr(settings, epoch):
    return settings["lr"] + settings["seed"] / 1000


def holders():
    return {file.parent.name for file in Path("run/trials").glob("*/*.safetensors")}


def test_only_the_best_models_stay_and_every_trial_keeps_its_results(sweep_file):
    sweep, most = OfflineSweep(sweep_file(TWENTY), "search.seeds=2"), []
    sweep.mock(lambda *arguments: most.append(len(holders())) or by_lr(*arguments))
    board = mtsweep.load_run("run").leaderboard.to_pylist()
    assert holders() == {row["best_trial"] for row in board[:2]}
    assert max(most) == 2 + 2  # and the running trial, and its configuration's other seed
    assert len(board) == 20 and len(list(Path("run/trials").glob("*/*.npz"))) == 40


def test_of_two_seeds_that_tie_the_ranked_one_keeps_its_model(sweep_file):
    sweep = ManualSweep(sweep_file("trial: {epochs: 1}\nsearch: {seeds: 2}"))
    first, second = sweep.coordinator.next_trial(), sweep.coordinator.next_trial()
    for assignment in (second, first):
        sweep.mock_epoch(assignment, 1, lambda *_: 0.5)
    (row,) = mtsweep.load_run("run").leaderboard.to_pylist()
    assert holders() == {row["best_trial"]} == {first.trial}


def test_frozen_features_stay_until_the_run_has_finished(sweep_file):
    file = sweep_file("trial: {frozen_epochs: 1, epochs: 1}\nspace: {lr: [1e-2, 1e-3]}")
    OfflineSweep(file).train(epochs=1)
    stored = {each: each.stat().st_ino for each in Path("run/features").glob("*/*")}
    OfflineSweep(file).train(epochs=2)
    assert stored and stored == {e: e.stat().st_ino for e in Path("run/features").glob("*/*")}
    OfflineSweep(file).train()
    assert not Path("run/features").exists()


@pytest.mark.parametrize("more", [[], ["trial.averaging=0.9", "trial.frozen_epochs=1"]])
def test_the_estimate_is_above_what_a_run_uses(sweep_file, more):
    sweep, used = OfflineSweep(sweep_file(TWENTY), "search.trials=5", *more), []
    sweep.progress = lambda _: used.append(
        sum(f.stat().st_size for f in Path("run").rglob("*") if f.is_file())
    )
    sweep.train()
    assert max(used) < disk_need(sweep.plan, concurrent=1).most < 5 * max(used)


def test_too_little_room_is_told_before_the_start(sweep_file, monkeypatch, capfd):
    monkeypatch.setattr("mtmodel.common.storage.Location.free_bytes", lambda self: 1000)
    assert main(["sweep", str(sweep_file())]) == 2
    out, error = capfd.readouterr()
    assert "but only 0 MB is free" in out and "one trial needs" in error
    assert not Path("runs").exists()


def test_a_save_that_finds_the_disk_full_leaves_the_earlier_checkpoint(sweep_file, monkeypatch):
    file = sweep_file()
    OfflineSweep(file).train(epochs=1)

    def fill(tensors, path, notes):
        path.write_bytes(b"cut short")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("mtmodel.training.checkpoints.save_file", fill)
        OfflineSweep(file).train()
    sweep = ManualSweep(file)
    assert sweep.coordinator.next_trial().epochs_done == 1
    OfflineSweep(file).train()
    OfflineSweep(file, out="unbroken").train()
    assert distance(saved_weights("run/best"), saved_weights("unbroken/best")) == 0


def test_what_a_killed_writer_left_is_cleared(sweep_file):
    sweep = OfflineSweep(sweep_file()).mock(by_lr)
    left = [Path(f"run/{part}/.abc.partial") for part in ("ledger", f"trials/{sweep.trained[0]}")]
    for file in left:
        file.write_text("{")
    assert OfflineSweep(sweep_file()).mock(by_lr).trained == []
    assert not any(file.exists() for file in left)


def test_a_winner_whose_best_seed_was_not_kept_exports_another_and_says_so(sweep_file):
    sweep = OfflineSweep(sweep_file("search: {seeds: 2}")).train()
    shutil.rmtree(f"run/trials/{holders().pop()}")
    shutil.rmtree("run/best")
    assert (
        "model is gone" in OfflineSweep(sweep_file("search: {seeds: 2}")).train().outcome.notes[0]
    )
    assert sweep.outcome.notes == []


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


GRID = "space: {lr: [0.1, 0.2, 0.3, 0.9, 0.8]}\nsearch: {method: grid, keep: 1}"


def leader():
    winner = mtsweep.load_run("run").winner
    assert winner["best_trial"] in holders()
    return winner["params.lr"]


def test_an_old_confirmation_does_not_beat_a_new_leader(sweep_file):
    OfflineSweep(sweep_file(GRID), "search.trials=3", "search.confirm=3").mock(lambda s, _: s["lr"])
    OfflineSweep(sweep_file(GRID)).mock(by_lr)
    assert leader() == 0.9


def test_more_fresh_seeds_keep_the_confirmed_winner(sweep_file):
    def score_of(settings, epoch):
        return settings["lr"] if settings["seed"] == 0 or settings["lr"] < 0.5 else 0.1

    for more in (["search.trials=3"], [], ["search.confirm_seeds=4"]):
        OfflineSweep(sweep_file(GRID), "search.confirm=1", *more).mock(score_of)
        assert leader() == 0.3


def test_the_leader_stays_while_more_seeds_are_trained(sweep_file):
    OfflineSweep(sweep_file(GRID)).mock(by_lr)
    while OfflineSweep(sweep_file(GRID), "search.seeds=3").mock(by_lr, trials=1).trained:
        assert leader() == 0.9


def test_a_leader_with_a_failed_seed_keeps_its_model_for_the_next_launch(sweep_file):
    sweep = ManualSweep(sweep_file(GRID), "search.seeds=2").mock(by_lr, trials=6)
    sweep.coordinator.trial_broke(sweep.coordinator.next_trial().trial, "failed", "lost")
    sweep.mock(by_lr)
    assert leader() == 0.8
    OfflineSweep(sweep_file(GRID), "search.seeds=2").mock(by_lr)
    assert leader() == 0.9


def test_a_time_limit_leaves_room_for_the_fresh_seeds(sweep_file):
    sweep = ManualSweep(sweep_file(GRID), "search.confirm=1").mock(by_lr, trials=2)
    sweep.history.trials[sweep.trained[0]].seconds = 10
    for seconds_left, is_cut_short in ((60, False), (40, True)):
        sweep.coordinator.queue.reserve_time(seconds_left, concurrent=1)
        assert sweep.coordinator.queue.is_cut_short == is_cut_short
    assert [each.role for each in sweep.mock(by_lr).history.trials.values()][2:] == ["confirm"] * 3


def test_failed_trials_keep_their_state_but_only_a_few(sweep_file):
    sweep = ManualSweep(sweep_file(TWENTY))
    while assignment := sweep.coordinator.next_trial():
        sweep.mock_epoch(assignment, 1, by_lr)
        sweep.coordinator.trial_broke(assignment.trial, "failed", "out of memory")
    assert (len(sweep.history.trials), len(holders())) == (20, 2)


def test_twelve_trials_leave_no_model_in_memory_even_if_one_runs_out(sweep_file, monkeypatch):
    sweep, weights, alive = (
        ManualSweep(sweep_file(TWENTY), "search.trials=12", "trial.epochs=1"),
        [],
        [],
    )
    plain_begin = Worker.begin_phase

    def begin(worker, objective, *others):
        alive.append(sum(each() is not None for each in weights))
        weights.append(weakref.ref(objective.model.encoder.words.weight))
        plain_begin(worker, objective, *others)
        if len(weights) == 5:
            raise torch.OutOfMemoryError("mocked")

    monkeypatch.setattr(Worker, "begin_phase", begin)
    gc.disable()  # a GPU's memory cannot wait for the collector
    try:
        with pytest.raises(torch.OutOfMemoryError):
            sweep.train()
        sweep.coordinator.trial_broke(sweep.trained[-1], "failed", "out of memory")
        sweep.train()
    finally:
        gc.enable()
    statuses = [trial.status for trial in sweep.history.trials.values()]
    assert (statuses.count("complete"), statuses[4]) == (11, "failed")
    assert max(alive) <= 2 and alive[-1] == alive[6]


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
    assert holders() == {mtsweep.load_run("run").winner["best_trial"]}


@st.composite
def spaces(draw, prefix="k", depth=2):
    dimensions = []
    for key in (f"{prefix}{number}" for number in range(draw(st.integers(0, 2)))):
        if draw(st.booleans()):
            dimensions.append(Range(key, 1, draw(st.integers(2, 3)), False))
        else:
            values = draw(
                st.lists(st.sampled_from([None, "a", 2.5, 7]), min_size=1, max_size=3, unique=True)
            )
            branches = [draw(spaces(key, depth - 1)) if depth else Space() for _ in values]
            dimensions.append(Choice(key, values, branches))
    return Space(tuple(dimensions))


@settings(SEEDED, max_examples=60)
@given(spaces(depth=1), st.randoms(use_true_random=True))
def test_a_grid_is_exactly_the_points_that_can_be_drawn(space, chance):
    def pick(name, dimension):
        is_choice = isinstance(dimension, Choice)
        return (
            chance.choice(dimension.values)
            if is_choice
            else chance.randint(dimension.low, dimension.high)
        )

    points = list(space.grid())
    assert len({str(sorted(point.items())) for point in points}) == len(points) == space.size()
    assert all(space.draw(pick) in points for _ in range(20))
