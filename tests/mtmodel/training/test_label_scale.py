"""Every regression loss learns labels of any range, skew and outliers."""

from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from offline import OfflineSweep
from support import Lab

import mtsweep
from mtmodel.config.identity import identity_of
from mtmodel.nn.label_scale import fit_scale
from mtmodel.nn.losses import LOSSES, SquaredError
from orchestrator.cli import main

WORDS = ["the", "and", "a", "is", "but", "with", "film", "of"]
FILLERS = ["to", "it", "in", "that", "how", "what", "man", "do"]
LEVELS = np.arange(256) % 8
NOISE = np.random.default_rng(0).normal(0, 0.2, 256)
EVEN = LEVELS + NOISE
LABELS = {
    "millions": 1e6 + 1.4e5 * EVEN,
    "tiny": 1e-4 * EVEN,
    "beyond fp32's digits": 1.7e12 + EVEN,
    "squares beyond fp32": 1e25 * EVEN,
    "log-normal": np.exp(1.5 * EVEN),
    "a tail below": -np.exp(1.5 * EVEN),
    "one outlier": np.where(np.arange(256) == 7, 1e4, 10 + EVEN),
    "outliers on both sides": np.select(
        [np.arange(256) == 7, np.arange(256) == 9], [1e9, -1e9], EVEN
    ),
}
TRAIN, DEV = slice(0, 192), slice(192, None)
TEXTS = [f"{WORDS[n % 8]} {FILLERS[n // 8 % 8]} {FILLERS[n // 64]}" for n in range(256)]
SETTINGS = {"epochs": 6, "lr": 1e-2}


def write_task(folder, labels):
    rows = [f"{text},{label!r}\n" for text, label in zip(TEXTS, labels.tolist(), strict=True)]
    for name, own in (("a.csv", TRAIN), ("b.csv", DEV)):
        (folder / name).write_text("text,y\n" + "".join(rows[own]))
    file = folder / "own.yaml"
    file.write_text("y: {kind: regression, text: text, label: y, train: a.csv, dev: b.csv}")
    return file


def error_share(found, labels):
    """The median error, as a share of a constant's."""
    wanted = labels[DEV]
    return np.median(abs(found - wanted)) / np.median(abs(np.median(wanted) - wanted))


def trained_error(folder, bert, labels, loss):
    lab = Lab(write_task(folder, labels), bert, folder)
    training = lab.train(SETTINGS | {"per_task.y.loss": loss})
    return error_share(training.checkpoints.predictions(SETTINGS["epochs"])["y"].values, labels)


@pytest.mark.parametrize("loss", ["bce", "mse"])
@pytest.mark.parametrize("name", LABELS)
def test_labels_are_learnt(tmp_path, bert, name, loss):
    most = 0.5 if name in ("log-normal", "a tail below") else 0.3  # their noise alone is 0.3
    assert trained_error(tmp_path, bert, LABELS[name], loss) < most


@pytest.mark.parametrize(
    ("name", "loss"),
    [("millions", "mse"), ("tiny", "mse"), ("log-normal", "bce"), ("one outlier", "bce")],
)
def test_without_their_scale_they_are_not(tmp_path, bert, name, loss):
    with patch("mtmodel.tasks.kinds.regression.fit_scale", return_value=None):
        assert trained_error(tmp_path, bert, LABELS[name], loss) > 0.7


@pytest.mark.slow
def test_an_exported_model_predicts_in_the_labels_units(sweep_file):
    write_task(Path(), LABELS["log-normal"])
    OfflineSweep(sweep_file("tasks: own.yaml"), "trial.epochs=6").train()
    found = [each.label for each in mtsweep.load_model("run").predict("y", TEXTS[DEV])]
    assert found == pytest.approx(
        mtsweep.load_run("run").predictions("y")["prediction"].to_pylist()
    )
    assert error_share(np.array(found), LABELS["log-normal"]) < 0.5


@pytest.mark.parametrize(
    ("name", "remark"),
    [("one outlier", "1 of 192 rows, first 10000 at a.csv:9"), ("log-normal", "on a log scale")],
)
def test_check_says_what_is_not_learnt_as_it_stands(sweep_file, capfd, name, remark):
    for labels, is_said in ((LABELS[name], True), (LABELS["millions"], False)):
        write_task(Path(), labels)
        assert main(["check", "own.yaml"]) == 0
        assert (remark in " ".join(capfd.readouterr().out.split())) == is_said


def test_a_scale_is_only_in_the_ids_of_trials_that_need_it(tmp_path, bert, monkeypatch):
    monkeypatch.setitem(LOSSES, "raw", type("Raw", (SquaredError,), {"scales_labels": False}))
    lab = Lab(write_task(tmp_path, LABELS["millions"]), bert, tmp_path)
    for loss, has_scale in {"bce": False, "mse": True, "raw": False}.items():
        identity = identity_of(lab.config({"per_task.y.loss": loss}))
        assert ("scale" in identity["tasks"]["y"]["labels"]) == has_scale


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 5), (1, 5), (-3, 3)])
def test_ratings_keep_their_own_scale(low, high):
    assert fit_scale(np.linspace(low, high, 26)) is None


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1e9],
        [1, 2, 1e9],
        [0] * 500 + [1e6],
        [0] * 500 + [1, 2, 1e6],
        [0] * 500 + [*np.exp(np.arange(30))],
        [7] * 50 + [8] * 50 + [1e9] * 10,
        np.random.default_rng(0).standard_cauchy(5000),
    ],
)
def test_odd_labels_get_a_scale_that_keeps_their_order_and_can_be_undone(labels):
    labels = np.sort(np.array(labels, dtype=float))
    scale = fit_scale(labels)
    values = scale.apply(labels)
    assert (values.mean(), values.std()) == pytest.approx((0, 1), abs=0.01)
    assert (np.diff(values) >= 0).all()
    assert scale.invert(values) == pytest.approx(
        labels.clip(scale.low, scale.high), abs=1e-6, rel=1e-9
    )
