"""A run's calibration, from its dev rows to its model, its card and `run.predictions`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from offline import OfflineSweep
from support import saved_weights

import mtsweep
from mtmodel.distributed import Worker
from mtmodel.training.loop import Training
from orchestrator.cli import main
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep

WEIGHTED = "trial.per_task.para.class_weights={1: 5}"


def assert_is_what_predict_gives(kept, model, task):
    texts = [(e["text"], e["text_pair"]) if "text_pair" in e else e["text"] for e in kept]
    for row, found in zip(kept, model.predict(task, texts), strict=True):
        stored = {name: row[f"probability.{name}"] for name in found.probabilities}
        assert stored == pytest.approx(found.probabilities, abs=2e-5)
        assert row["prediction"] == found.label


def test_the_run_the_model_and_its_card_have_one_calibration(sweep_file, task_file, capsys):
    OfflineSweep(sweep_file(), "trial.epochs=2", "trial.averaging=0.8", WEIGHTED).train()
    run, model = mtsweep.load_run("run"), mtsweep.load_model("run")
    for task in ("sst", "para"):
        assert_is_what_predict_gives(run.predictions(task).to_pylist(), model, task)
        assert model.reader(task).loss.calibration.scale != 1
    assert run.predictions("sts").column_names[-1] == "prediction"

    ((label, threshold),) = model.thresholds("para").items()
    assert threshold < 0.4 and model.thresholds("sst") == {}
    for row in run.predictions("para").to_pylist():
        assert (row["prediction"] == label) == (row[f"probability.{label}"] > threshold)
    card = Path("run/best/README.md").read_text()
    assert "sst: calibrated on 41 dev rows.\n" in card and f"{threshold:.4g} for {label}." in card
    file = str(task_file.parent / "sample/para-dev.tsv")
    assert main(["predict", "run", file, "--task", "para", "-o", "out.csv"]) == 0
    assert f"above a probability of {threshold:.4g}" in capsys.readouterr().out

    plan = make_plan(load_sweep(str(sweep_file()), ["trial.encoder=run/best", WEIGHTED]))
    trial = plan.resolve(plan.sweep.trial, "fp32")
    inputs = plan.trial_inputs[trial.encoder]
    head = Training(trial.config, inputs, Worker(torch.device("cpu")), None, None).model.heads[0]
    assert torch.equal(head.layers[1].bias, saved_weights("run/best")["heads.0.layers.1.bias"])
    assert head.calibration.rows == 0 and head.calibration.scale == 1
    assert head.thresholds.numpy() == [0.5]


def test_a_folds_model_is_calibrated_on_the_rows_that_it_did_not_see(sweep_file):
    file = sweep_file("trial: {epochs: 2, train_tasks: [sst]}\nsearch: {folds: 2}")
    OfflineSweep(file).train()
    run, settings = mtsweep.load_run("run"), json.loads(Path("run/best/settings.json").read_text())
    own = run.predictions("sst", settings["origin"]["trial"]).to_pylist()
    assert_is_what_predict_gives(own, mtsweep.load_model("run"), "sst")
    assert settings["calibration"]["sst"]["rows"] == len(own) == 54
    every = run.predictions("sst").to_pydict()
    chances = np.array([every[f"probability.{name}"] for name in range(5)])
    assert chances.argmax(axis=0).astype(str).tolist() == every["prediction"]


def test_a_refitted_model_has_its_trials_calibration(sweep_file):
    OfflineSweep(sweep_file("trial: {epochs: 1, train_tasks: [para]}"), WEIGHTED).train()
    assert main(["refit", "run", "-o", "model"]) == 0
    before, after = (mtsweep.load_model(each) for each in ("run", "model"))
    assert after.thresholds("para") == before.thresholds("para") != {"1": 0.5}
    for name, fitted in before.reader("para").loss.calibration.named_buffers():
        assert torch.equal(after.reader("para").loss.calibration.get_buffer(name), fitted)
    assert "para: calibrated on" in Path("model/README.md").read_text()


def test_an_ablation_keeps_the_probabilities_of_the_best_epoch_alone(sweep_file):
    study = "search: {seeds: 2}\nablation: {steps: {rate: {none: {lr: 1e-9}}}}"
    file = sweep_file(f"trial: {{epochs: 2, train_tasks: [sst]}}\n{study}")
    for trial in OfflineSweep(file).train().history.trials.values():
        names = {each.name for each in Path("run/trials", trial.id).glob("*.npz")}
        best = f"epoch-{trial.best.epoch}.probabilities.npz"
        assert names == {"epoch-1.dev.npz", "epoch-2.dev.npz", best}
