"""Runs that gain arms, steps and values, take over another's trials, and score their arms."""

import shutil
from pathlib import Path

import pytest
from offline import ManualSweep, OfflineSweep, by_lr
from studies import run, verdicts
from support import distance, saved_weights

import mtsweep
from mtmodel.common.errors import InputError
from orchestrator.cli import main

STUDY = """
trial: {pooling: cls, epochs: 2}
search: {seeds: 2}
ablation:
  carry: {pooling: mean}
  steps:
    pooling: {mean: {pooling: mean}}
    head: {deep: {head_layers: 2}}
"""
GRID = "trial: {epochs: 1}\nspace: {lr: [0.01, 0.02]}\nsearch: {method: grid, keep: 1}"


@pytest.mark.parametrize(
    "more",
    [
        ["ablation.steps.pooling.max={pooling: max}"],
        ["ablation.steps.alone.sst={train_tasks: [sst]}"],
        ["ablation.steps.rate.low={lr: 0.001}", "ablation.carry.rate=low"],
        ["ablation.steps.optimizer.yogi={optimizer: yogi}", "trial.yogi.eps=0.1"],
    ],
)
def test_a_new_arm_or_step_trains_only_its_own_trials(sweep_file, more):
    file = sweep_file(STUDY)
    before = verdicts(run(file, out=None))
    grown = run(file, *more, out=None)
    assert (len(grown.trained), len(list(Path("runs").iterdir()))) == (2, 1)
    assert grown.history.effects == run(file, *more, out="whole").history.effects
    assert verdicts(grown)["mean"].high > before["mean"].high  # the 5% is shared among more


def test_an_arm_with_another_encoder_is_added_too(sweep_file, bert, tmp_path):
    other = shutil.copytree(bert, tmp_path / "other")
    (other / "vocab.txt").write_text(
        (other / "vocab.txt").read_text().replace("\nthe\n", "\nteh\n")
    )
    run(file := sweep_file(STUDY))
    assert len(run(file, f"ablation.steps.size.other={{encoder: {other}}}").trained) == 2


@pytest.mark.parametrize(
    ("change", "key"),
    [
        (["ablation.steps.head=null"], "ablation.steps.head.deep"),
        (["ablation.steps.head.deep.head_layers=3"], "ablation.steps.head.deep"),
        (["ablation.steps.head.wide={head_width: 9}", "trial.warmup=0.5"], "trial.warmup"),
        (["ablation.steps.head.wide={head_width: 9}", "trial.seed=7"], "trial.seed"),
        (["ablation.steps.head.wide={head_width: 9}", "ablation.carry=better"], "ablation.carry"),
        (["ablation.steps.head.wide={head_width: 9}", "ablation.tune.lr=[1, 2]"], "ablation.tune"),
        (["ablation.steps.head.wide={head_width: 9}", "search.folds=2"], "search.folds"),
    ],
)
def test_any_other_change_is_another_run(sweep_file, change, key):
    run(file := sweep_file(STUDY))
    with pytest.raises(InputError, match=key):
        run(file, *change)


def test_an_arm_with_no_result_can_be_taken_back_and_any_can_be_renamed(sweep_file):
    effects = run(file := sweep_file(STUDY)).history.effects
    slip = ManualSweep(file, "ablation.steps.rate.low={lr: 0.001}")
    assert slip.coordinator.next_trial()
    assert run(file).history.effects == effects
    renamed = run(file, "ablation.steps.head={two: {head_layers: 2}}")
    assert (renamed.trained, list(verdicts(renamed))) == ([], ["mean", "two"])


def test_a_winner_that_is_trained_again_for_its_model_outlives_a_machine_fault(sweep_file):
    OfflineSweep(file := sweep_file(GRID)).mock(by_lr)
    (weights,) = Path("run/trials").glob("*/*.safetensors")
    weights.unlink()
    sweep = ManualSweep(file)
    sweep.coordinator.machine_failed(sweep.coordinator.next_trial().trial, "its process died")
    assert sweep.mock(by_lr).trained == [weights.parent.name]
    assert mtsweep.load_run("run").winner["params.lr"] == 0.02


def test_a_grid_trains_only_its_new_points(sweep_file):
    file = sweep_file(GRID)
    OfflineSweep(file).mock(by_lr)
    grown = OfflineSweep(file, "space.lr=[0.03, 0.01, 0.02]").mock(by_lr)
    assert (len(grown.trained), mtsweep.load_run("run").winner["params.lr"]) == (1, 0.03)
    for change in ("space.lr=[0.03, 0.01, 0.04]", "space.pooling=[mean, cls]"):
        with pytest.raises(InputError, match="other settings"):
            OfflineSweep(file, "space.lr=[0.03, 0.01, 0.02]", change).mock(by_lr)


def test_tpe_tries_a_new_value_on_its_leader_once_it_has_the_budget(sweep_file):
    file = sweep_file(
        "space: {pooling: [cls, mean], lr: {low: 0.01, high: 0.1}}\n"
        "search: {trials: 7, pruner: none}"
    )
    OfflineSweep(file).mock(by_lr)
    leader = mtsweep.load_run("run").winner["params.lr"]
    wider = "space.pooling=[cls, mean, max]", "space.lr={low: 0.01, high: 0.2}"
    assert "search.trials is used up" in OfflineSweep(file, *wider).mock(by_lr).outcome.notes[0]
    grown = OfflineSweep(file, *wider, "search.trials=9").mock(by_lr)
    assert (len(grown.trained), grown.points()[7]) == (2, {"pooling": "max", "lr": leader})


def test_an_ablation_takes_over_what_another_has_finished(sweep_file, capsys):
    file, other = sweep_file(STUDY), "ablation.steps.head.deep.head_layers=3"
    run(file, out="first")
    second = run(file, other, "search.start_from=first")
    shutil.rmtree("first")
    assert len(second.trained) == 2
    assert run(file, other).history.effects == run(file, other, out="whole").history.effects
    main(["results", "run"])
    assert "4 of them were taken over from" in capsys.readouterr().out


def test_a_trial_with_damaged_predictions_is_not_taken_over(sweep_file):
    first = run(file := sweep_file(STUDY), out="first")
    Path(f"first/trials/{first.trained[0]}/epoch-2.dev.npz").write_bytes(b"PK")
    assert run(file, "search.start_from=first").trained == first.trained[:1]


def test_a_search_gets_the_model_of_a_winner_that_it_took_over(sweep_file):
    file = sweep_file(GRID)
    first = OfflineSweep(file, out="first").train()
    winner, loser = (row["params.lr"] for row in mtsweep.load_run("first").leaderboard.to_pylist())
    kept = OfflineSweep(file, f"space.lr=[{winner}]", "search.start_from=first", out="kept").train()
    assert (kept.trained, distance(saved_weights("kept/best"), saved_weights("first/best"))) == (
        [],
        0,
    )
    unkept = OfflineSweep(file, f"space.lr=[{loser}]", "search.start_from=first").train()
    assert unkept.trained[0] in first.trained and len(unkept.trained) == 1
    assert mtsweep.load_model("run").description.origin["settings"]["lr"] == loser


@pytest.fixture
def with_test_file(task_file, tmp_path):
    shutil.copytree(task_file.parent, tmp_path / "data")
    lines = (tmp_path / "data/sample/sst-train.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "data/sample/sst-train.tsv").write_text("".join(lines[:40]))
    (tmp_path / "data/test.tsv").write_text("".join(lines[:1] + lines[40:]))
    text = task_file.read_text().replace("sst-dev.tsv", "sst-dev.tsv\n  test: test.tsv")
    (tmp_path / "data/tested.yaml").write_text(text)
    return "tasks=data/tested.yaml"


def scores_by_evaluate(trial, capsys):
    main(["export", "run", "--trial", trial, "-o", "model"])
    capsys.readouterr()
    main(["evaluate", "model", "data/test.tsv", "--task", "sst"])
    return capsys.readouterr().out


def test_on_request_each_arm_is_scored_on_the_test_files_once(sweep_file, with_test_file, capsys):
    file, keys = sweep_file(STUDY), (with_test_file, "search.keep=1", "trial.epochs=1")
    assert len(OfflineSweep(file, *keys).train().history.tests) == 1
    assert "test.sst" not in mtsweep.load_run("run").leaderboard.column_names
    asked = OfflineSweep(file, *keys, "ablation.test=true").train()
    assert (asked.trained, len(asked.history.tests)) == ([], 3)
    for row in mtsweep.load_run("run").leaderboard.to_pylist():
        assert f"accuracy {row['test.sst']:.4f}" in scores_by_evaluate(row["best_trial"], capsys)
    more = OfflineSweep(file, *keys, "ablation.test=true", "search.seeds=3").train()
    winner = mtsweep.load_run("run").winner["config"]
    for config in more.history.configs.keys() - {winner}:
        assert more.history.tests[config] == asked.history.tests[config]
    main(["results", "run"])
    assert "added after the first test scores" in capsys.readouterr().out


def test_a_test_file_that_comes_later_needs_one_trial_of_each_arm_again(sweep_file, with_test_file):
    file, keys = sweep_file(STUDY), ("search.keep=1", "trial.epochs=1")
    first = OfflineSweep(file, "tasks=data/small.yaml", *keys).train()
    assert len(list(Path("run/trials").glob("*/*.safetensors"))) == 1
    asked = OfflineSweep(file, with_test_file, *keys, "ablation.test=true").train()
    assert (len(asked.trained), len(asked.history.tests)) == (2, 3)
    assert asked.history.effects == first.history.effects
