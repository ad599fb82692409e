"""What the dashboards answer over HTTP, and what the trackers are sent."""

import time
from datetime import timedelta
from unittest.mock import Mock, patch

import numpy as np
import pytest
from offline import OfflineSweep
from tensorboard.program import TensorBoard
from werkzeug.test import Client

from orchestrator.run.ranking import result_of
from orchestrator.run.standing import dev_sets, winners_standing
from orchestrator.views.dashboards.curves import CurveWriter
from orchestrator.views.dashboards.study_app import StudyApp
from orchestrator.views.report.importance import importance
from orchestrator.views.tracking.trackers import SENDERS

ABLATION = """
trial: {epochs: 1}
search: {seeds: 1, folds: 2}
ablation: {steps: {pooling: {../cls: {pooling: cls}}, tasks: {alone: {train_tasks: [sst]}}}}
"""
ARMS = ["base", "pooling: ../cls", "tasks: alone"]


def by_lr(settings, epoch):
    return settings["lr"]


def right_by_lr(settings, epoch, task):
    targets = task.dev.targets
    return np.where(np.arange(len(targets)) < settings["lr"] * len(targets), targets, targets[0])


def study_of(sweep):
    study = StudyApp(sweep.folder)
    study.follow(sweep.history)
    return Client(study)


def board_of(folder):
    """TensorBoard's application, which has read the folder once."""
    server_class = Mock()
    board = TensorBoard(server_class=server_class)
    board.configure(
        logdir=str(folder), load_fast="false", reload_task="blocking", reload_interval=0
    )
    board.launch()
    return Client(server_class.call_args.args[0])


def hparams_of(board):
    """By trial: its HParams, and each metric's step and value."""
    query = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 100}
    return {
        group["name"]: (
            group["hparams"],
            {e["name"]["tag"]: (e["trainingStep"], e["value"]) for e in group["metricValues"]},
        )
        for group in board.post("/data/plugin/hparams/session_groups", json=query).json[
            "sessionGroups"
        ]
    }


def written(sweep, folder):
    CurveWriter(folder).follow(sweep.history)
    return board_of(folder)


@pytest.fixture
def ablation(sweep_file, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unused")
    sweep, sent = OfflineSweep(sweep_file(ABLATION + "track: mlflow")), []
    with patch.dict(SENDERS, mlflow=sent.append):
        sweep.train()
    sweep.sent = sent
    return sweep


@pytest.mark.slow
def test_an_ablations_arms_and_folds_are_named_everywhere(ablation, tmp_path):
    history, client = ablation.history, study_of(ablation)
    shown = client.get("/api/studies/0").json["trials"]
    params = [{e["name"]: e["param_external_value"] for e in each["params"]} for each in shown]
    assert params == [
        {"arm": ARMS[0], "pooling": "mean", "train_tasks": '["sst", "para", "sts"]'},
        {"arm": ARMS[1], "pooling": "cls", "train_tasks": '["sst", "para", "sts"]'},
        {"arm": ARMS[2], "pooling": "mean", "train_tasks": '["sst"]'},
    ]
    attributes = [{e["key"]: e["value"] for e in each["user_attrs"]} for each in shown]
    assert [each["config"] for each in attributes] == list(history.configs)
    score = result_of(history.configs[attributes[0]["config"]], history).score
    assert shown[0]["values"] == [score] and not shown[2].get("values")
    assert shown[0]["intermediate_values"] == [{"step": 1, "value": score}]
    assert client.get("/api/studies/0/param_importances").json == {"param_importances": []}

    arms = dict(zip(history.configs, ARMS, strict=True))
    places = {e.id: (arms[e.config], e.seed, e.fold, e.config) for e in history.trials.values()}
    keys, board = ("arm", "seed", "fold", "config"), written(ablation, tmp_path / "board")
    assert {id: tuple(map(own.get, keys)) for id, (own, _) in hparams_of(board).items()} == places
    scored = {own["arm"] for own, metrics in hparams_of(board).values() if "best/score" in metrics}
    assert scored == set(ARMS[:2])
    columns = board.post("/data/plugin/hparams/experiment", json={}).json["hparamInfos"]
    assert {e["name"]: e.get("domainDiscrete") for e in columns}["arm"] == ARMS
    assert {e.id: tuple(map(e.settings.get, keys)) for e in ablation.sent} == places
    assert set(board.get("/data/plugin/scalars/tags").json) == {
        f"{arm.replace('/', '|')} {config}/seed {seed} fold {fold} complete {id}"
        for id, (arm, seed, fold, config) in places.items()
    }


def test_a_tracker_gets_the_arm_before_its_first_verdict(sweep_file, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unused")
    file = sweep_file(
        "track: mlflow\nablation: {tune: {lr: {times: [1, 2]}}, steps: {lr: {high: {lr: 0.3}}}}"
    )
    sent = []
    with patch.dict(SENDERS, mlflow=sent.append):
        assert not OfflineSweep(file).mock(by_lr, 4, right_by_lr).history.effects
    named = {each.settings["lr"]: each.settings["arm"] for each in sent}
    assert named == {0.01: "base", 0.02: "base", 0.3: "lr: high", 0.6: "lr: high"}


def test_the_importances_are_the_reports(sweep_file):
    file = sweep_file(
        "trial: {epochs: 1}\nspace: {lr: {low: 0.1, high: 1}, pooling: [cls, mean]}\n"
        "search: {method: random, trials: 14}"
    )
    sweep = OfflineSweep(file).mock(by_lr, predict=right_by_lr)
    folder, history = sweep.folder, sweep.history
    shares = importance(
        folder, history, dev_sets(folder, history), winners_standing(folder, history)
    )
    (rows,) = study_of(sweep).get("/api/studies/0/param_importances").json["param_importances"]
    assert {row["name"]: row["importance"] for row in rows} == shares and list(shares) == ["lr"]


def test_hparams_has_the_best_epoch_alone_and_follows_a_trials_status(sweep_file, tmp_path):
    def peaks_early(settings, epoch):
        return None if (settings["lr"], epoch) == (0.2, 3) else [0.25, 0.75, 0.5][epoch - 1]

    sweep = OfflineSweep(sweep_file("space: {lr: [0.1, 0.2]}\nsearch: {method: grid}"))
    writer, sweep_epoch = CurveWriter(tmp_path / "board"), sweep.mock_epoch

    def followed(*arguments):
        goes_on = sweep_epoch(*arguments)
        writer.follow(sweep.history)
        return goes_on

    sweep.mock_epoch = followed
    complete, diverged = sweep.mock(peaks_early).trained
    board = board_of(tmp_path / "board")
    found = hparams_of(board)
    assert found[complete][1] == {"best/epoch": (2, 2)} | {
        f"best/{name}": (2, 0.75) for name in ("score", "dev/sst", "dev/para", "dev/sts")
    }
    assert (found[diverged][0]["status"], found[diverged][1]) == ("diverged", {})
    runs = board.get("/data/plugin/scalars/tags").json
    assert sorted(name.split()[-2] for name in runs) == ["complete", "diverged"]


@pytest.mark.parametrize(("taken_from", "gaps"), [(None, [60, 600]), ("other", [40, 40])])
def test_curves_have_the_times_of_training(sweep_file, tmp_path, taken_from, gaps):
    sweep = OfflineSweep(sweep_file()).mock(by_lr)
    (trial,) = sweep.history.trials.values()
    assert trial.began <= min(trial.scored_at) and len(trial.scored_at) == 3
    trial.taken_from = taken_from
    trial.scored_at = [trial.began - timedelta(days=1, seconds=each) for each in (660, 600, 0)]
    for epoch in trial.epochs:
        vars(epoch)["train_seconds"] = 40
    query = {"tag": "score", "run": f"{trial.config}/seed 0 complete {trial.id}"}
    board = written(sweep, tmp_path / "board")
    times = [e[0] for e in board.get("/data/plugin/scalars/scalars", query_string=query).json]
    assert np.diff(times) == pytest.approx(gaps) and times[-1] < time.time() - 80_000
