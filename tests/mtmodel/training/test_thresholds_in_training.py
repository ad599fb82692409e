"""Thresholds and calibration stay with the weights of their epoch, however a trial is run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from matrix import Case, run_alone, run_group
from offline import OfflineSweep
from replay import gpu_kernels
from scipy.special import expit, logit
from support import NO_DROPOUT, Lab, distance, saved_weights

import mtsweep
from mtmodel.common.errors import InputError
from mtmodel.config.execution import Execution
from mtmodel.training.checkpoints import load_tensors
from orchestrator.spec import shipped

TASKS = """
tags: {kind: multilabel, text: text, label: tags, train: a.tsv, dev: b.tsv, test: b.tsv}
top: {kind: classification, text: text, label: top, train: a.tsv, dev: b.tsv, metric: f1}
"""
SHORT = {"epochs": 2, "steps_per_epoch": 3, "averaging": 0.8}


def write_tasks(folder):
    lines = (shipped.TASK_SETS / "sample/sst-train.tsv").read_text().splitlines()[1:]
    rows = []
    for text, level in (line.split("\t") for line in lines):
        tags = "|".join(word for word in ("but", "with", "is") if word in text.split())
        rows.append(f"{text}\t{tags}\t{level == '4'}\n")
    for name, own in (("a.tsv", rows[:100]), ("b.tsv", rows[100:250])):
        (folder / name).write_text("text\ttags\ttop\n" + "".join(own))
    (folder / "own.yaml").write_text(TASKS)
    return folder / "own.yaml"


@pytest.fixture(scope="module")
def own_lab(tmp_path_factory, bert):
    folder = tmp_path_factory.mktemp("thresholds")
    return Lab(write_tasks(folder), bert, folder)


def thresholds(checkpoints, epoch):
    saved = load_tensors(checkpoints.weights_file(epoch))[0]
    names = "thresholds.values", "calibration.scale", "calibration.bias"
    return torch.cat([saved[f"heads.{number}.{name}"] for number in range(2) for name in names])


@pytest.mark.slow
def test_an_exported_model_decides_by_the_thresholds_of_its_own_epoch(sweep_file):
    write_tasks(Path())
    sweep = OfflineSweep(sweep_file("tasks: own.yaml"), "trial.averaging=0.8").train()
    model, run, saved = (
        mtsweep.load_model("run"),
        mtsweep.load_run("run"),
        saved_weights("run/best"),
    )
    for number, (name, task) in enumerate(sweep.plan.tasks.items()):
        found, classes = model.predict(name, task.dev.texts[0]), task.labels.classes
        chances = np.array([[*each.probabilities.values()] for each in found])[:, number:]
        wanted = task.dev.targets.reshape(len(found), -1) == 1
        own = saved[f"heads.{number}.thresholds.values"].numpy()
        scale, bias = (saved[f"heads.{number}.calibration.{e}"].numpy() for e in ("scale", "bias"))
        as_trained = expit((logit(chances) - bias) / scale)
        fitted = task.kind.fit_thresholds("f1", as_trained, wanted)
        assert own == pytest.approx(expit(scale * logit(fitted) + bias), abs=1e-6)
        values, plain = (e.squeeze().astype(int) for e in (chances > own, as_trained > 0.5))
        assert [each.label for each in found] == task.kind.spell(classes, values)
        score = task.metric(values, task.dev.targets)
        assert score > task.metric(plain, task.dev.targets) + 0.1
        assert run.test_scores.get(name, score) == pytest.approx(score)
        assert 0 < run.trials.to_pylist()[0][f"dev.{name}"] < score
    assert list(run.test_scores) == ["tags"]


def test_a_run_is_not_continued_with_another_threshold(sweep_file):
    tasks, file = write_tasks(Path()), sweep_file("tasks: own.yaml")
    first = OfflineSweep(file).mock(lambda settings, epoch: 0.5)
    tasks.write_text(TASKS.replace("multilabel", "multilabel, threshold: 0.3"))
    with pytest.raises(InputError, match=r"threshold of tags: auto -> 0\.3"):
        OfflineSweep(file).mock(lambda settings, epoch: 0.5)
    assert OfflineSweep(file, out="other").mock(lambda *_: 0.5).trained != first.trained


def test_a_continued_trial_fits_the_same_thresholds(own_lab):
    unbroken, stopped = own_lab.train(SHORT), own_lab.train(SHORT, stop_after=1)
    resumed = own_lab.training(SHORT, checkpoints=stopped.checkpoints)
    resumed.run(epochs_done=1)
    assert torch.equal(thresholds(resumed.checkpoints, 2), thresholds(unbroken.checkpoints, 2))
    assert resumed.observer.reports[-1].dev == unbroken.observer.reports[-1].dev
    assert (thresholds(unbroken.checkpoints, 1) != thresholds(unbroken.checkpoints, 2)).all()


def test_a_captured_trial_fits_the_same_thresholds(own_lab):
    saved = []
    for captured in (False, True):
        with gpu_kernels(captured) as runners:
            saved.append(own_lab.train(SHORT | {"steps_per_epoch": 8}).checkpoints)
    assert runners[0].failure is None and runners[0]._recorder.replays
    assert distance(*(load_tensors(each.weights_file(2))[0] for each in saved)) == 0


@pytest.mark.slow
def test_two_workers_fit_the_same_thresholds_as_one(own_lab, tmp_path):
    base = SHORT | NO_DROPOUT | {"adamw.eps": 1e-3, "frozen_epochs": 1, "epochs": 1}
    configs = {decay: own_lab.config(base | {"averaging": decay}) for decay in (0.0, 0.8)}
    cases = {
        (decay, strategy): Case(configs[decay], Execution(strategy))
        for decay, strategy in ((0.0, "ddp"), (0.0, "zero3"), (0.8, "zero2"))
    }
    two = run_group(2, cases, own_lab.trial_inputs, tmp_path)
    for (decay, strategy), (first, _) in two.items():
        folder = tmp_path / f"alone-{decay}-{strategy}"
        alone = run_alone(Case(configs[decay]), own_lab.trial_inputs, folder)
        for epoch in (1, 2):
            found, expected = (thresholds(each.checkpoints, epoch) for each in (first, alone))
            torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
            assert (found != 0.5).all()
            assert first.reports[epoch - 1].dev == pytest.approx(alone.reports[epoch - 1].dev)
