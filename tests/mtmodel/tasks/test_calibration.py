"""Calibration on made-up outputs: that it holds on new rows, and leaves the decisions alone."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn import functional

from mtmodel.nn.heads import Head, HeadConfig
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import CrossEntropy
from mtmodel.tasks import calibration, thresholds
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tags import NO_WORD, UNLABELLED, TagSet
from orchestrator.stats.reliability import reliability

# The loss, the count of classes, and what else its labels have.
HEADS = {
    "ce": ("ce", 5, {}),
    "ordinal": ("ordinal", 3, {}),
    "two": ("bce", 2, {}),
    "two, ce": ("ce", 2, {}),
    "two, mse": ("mse", 2, {}),
    "two, weights": ("bce", 2, {"weights": (0.5, 4.0)}),
    "two, ce, weights": ("ce", 2, {"weights": (0.5, 4.0)}),
    "two, mse, auto": ("mse", 2, {"threshold": "auto"}),
    "two, ce, auto": ("ce", 2, {"threshold": "auto"}),
    "labels": ("bce", 3, {"is_multilabel": True}),
    "labels, weights": ("bce", 3, {"is_multilabel": True, "weights": (2.0, 9.0, 30.0)}),
    "labels, auto": ("bce", 3, {"is_multilabel": True, "threshold": "auto"}),
}


class Overconfident:
    """A head whose logits are 3 times the true ones, and are shifted as its weights would."""

    def __init__(self, name, **more):
        self.name, count, keys = HEADS[name]
        self.labels = Labels(tuple(map(str, range(count))), **keys | more)
        config = HeadConfig(self.labels, "mean", None, self.name, 1, None, None, 0.0)
        self.head = Head(config, 4, {})
        self.loss = self.head.loss
        self.kind = KINDS["multilabel" if self.labels.is_multilabel else "classification"]

    def rows(self, seed, count):
        random, labels = np.random.default_rng(seed), self.labels
        logits = 1.5 * random.normal(size=(count, len(labels.classes)))
        outputs = 3 * (logits + np.log(labels.weights or 1))
        if labels.is_multilabel:
            targets = logits + random.logistic(size=logits.shape) > 0
            return torch.tensor(outputs), targets.astype(np.uint8)
        outputs = np.diff(outputs) if self.loss.outputs == 1 else outputs
        targets = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        return torch.tensor(outputs / 4 + 0.5 if self.name == "mse" else outputs), 1.0 * targets

    def on_dev(self, outputs, targets):
        split, blocks = SimpleNamespace(targets=targets), np.arange(len(targets))
        return self.kind.decode_dev(self.loss, outputs, "f1", split, blocks)

    def decode(self, outputs):
        return self.kind.decode(self.loss, outputs, None)

    def decisions_by(self, probabilities):
        if self.loss.thresholds is None and not self.labels.is_multilabel:
            return probabilities.argmax(axis=1)
        above = probabilities > (self.loss.thresholds.numpy() if self.loss.thresholds else 0.5)
        return above if self.labels.is_multilabel else above[:, 1]


@pytest.mark.parametrize("name", HEADS)
def test_probabilities_hold_on_new_rows_and_no_decision_changes(name, monkeypatch):
    head, plain = Overconfident(name), Overconfident(name)
    dev, (outputs, targets) = head.rows(0, 1000), head.rows(1, 20000)
    on_dev = head.on_dev(*dev)
    monkeypatch.setattr(thresholds, "calibrate", lambda *_: None)
    assert np.array_equal(on_dev.values, plain.on_dev(*dev).values)
    assert np.array_equal(on_dev.probabilities, head.decode(dev[0]).probabilities)
    now, before = head.decode(outputs), plain.decode(outputs)
    assert np.array_equal(now.values, before.values)
    assert np.array_equal(now.values, head.decisions_by(now.probabilities))
    now, before = (reliability(each.probabilities, targets) for each in (now, before))
    assert now.error < 0.03 and before.error > 0.1
    assert now.right > 0.9 > before.right


@pytest.mark.parametrize("name", ["ce", "labels, weights"])
def test_the_fit_is_the_optimum_that_scipy_finds(name):
    head = Overconfident(name)
    outputs, targets = head.rows(0, 60)
    head.on_dev(outputs, targets)
    wanted = torch.tensor(targets)

    def objective(at):
        scale, bias = np.exp(at[0]), torch.tensor(at[1:])
        if name == "ce":  # torch spreads its smoothing over the true class too
            smoothing = 5 / 4 / 62
            loss = functional.cross_entropy(
                scale * outputs, wanted.long(), reduction="sum", label_smoothing=smoothing
            )
        else:
            smoothed = torch.where(wanted == 1, 181 / 182, 1 / 182).double()
            loss = functional.binary_cross_entropy_with_logits(
                scale * outputs + bias, smoothed, reduction="sum"
            )
            loss += np.square(at[1:] + np.log(head.labels.weights)).sum() / 8
        return loss.item() + scale - at[0]

    best, own = minimize(objective, np.zeros(1 + head.loss.outputs)).x, head.loss.calibration
    assert own.scale.item() == pytest.approx(np.exp(best[0]), abs=1e-4)
    assert own.bias.numpy() == pytest.approx(best[1:], abs=1e-4)
    assert own.rows == 60 and own.scale < 0.6


@pytest.mark.parametrize("name", HEADS)
def test_poor_dev_rows_never_invert_the_order_or_make_it_certain(name):
    head = Overconfident(name)
    outputs, targets = head.rows(0, 12)
    right = head.loss.predict(outputs).numpy().astype(targets.dtype)
    cases = {
        "one row": (outputs[:1], targets[:1]),
        "all right": (1e3 * outputs, head.loss.predict(1e3 * outputs).numpy()),
        "all wrong": (-outputs, right),
        "one class": (outputs, 0 * targets),
        "untrained": (0 * outputs, targets),
        "huge": (1e30 * outputs, targets),
    }
    for case, (own, wanted) in cases.items():
        chances = head.on_dev(own, wanted).probabilities
        assert 0 < head.loss.calibration.scale < 20, case
        assert 1e-9 < chances.min() <= chances.max() < 1 - 1e-6, case


def test_rows_of_a_class_that_train_lacks_are_left_out():
    head = Overconfident("ce")
    outputs, targets = head.rows(0, 50)
    head.on_dev(outputs, np.where(np.arange(50) < 40, targets, 5))
    assert head.loss.calibration.rows == 40
    head.on_dev(outputs, np.full(50, 5.0))
    assert torch.equal(head.loss.calibrated_probabilities(outputs), outputs.softmax(dim=1))


def test_a_large_dev_set_is_sampled(monkeypatch):
    head = Overconfident("ce")
    monkeypatch.setattr(calibration, "_MOST_LOGITS", 15000)
    head.on_dev(*head.rows(0, 9000))
    assert head.loss.calibration.rows == 3000
    assert head.loss.calibration.scale.item() == pytest.approx(1 / 3, abs=0.03)


@pytest.mark.parametrize("name", ["two, weights", "labels"])
def test_a_given_threshold_is_a_calibrated_probability_that_no_own_label_sways(name):
    head = Overconfident(name, threshold=0.9)
    dev, (outputs, targets) = head.rows(0, 1000), head.rows(1, 20000)
    first = head.on_dev(*dev)
    for found in (first, head.decode(outputs)):
        assert np.array_equal(found.values, head.decisions_by(found.probabilities))
    assert (head.loss.thresholds.numpy() == 0.9).all()
    as_trained = head.decisions_by(head.loss.probabilities(outputs).numpy())
    assert targets[head.decode(outputs).values == 1].mean() > 0.9 > targets[as_trained].mean()
    flipped, is_own = dev[1].copy(), np.arange(1000) % 16 == 0
    flipped[is_own] = 1 - flipped[is_own]
    is_same = head.on_dev(dev[0], flipped).probabilities == first.probabilities
    assert is_same[is_own].all() and is_same[1::2].all() and not is_same[2::16].any()


def test_a_plugin_trains_on_plain_probabilities_and_keeps_its_own_decisions():
    class Smoothed(CrossEntropy):
        def __call__(self, outputs, targets):
            return -self.probabilities(outputs).log().mean(dim=1)

    class Wary(CrossEntropy):
        def predict(self, outputs):
            return (outputs - torch.eye(5)[0]).argmax(dim=1)

    head = Overconfident("ce")
    outputs, targets = head.rows(0, 50)
    head.on_dev(outputs, targets)
    assert torch.equal(head.loss.probabilities(outputs), outputs.softmax(dim=1))
    assert Smoothed(head.labels).is_calibrated
    head.loss = Wary(head.labels)
    assert np.array_equal(head.on_dev(outputs, targets).probabilities, outputs.softmax(dim=1))


@pytest.mark.parametrize("name", ["two, mse", "two, ce, weights", "labels, weights"])
def test_weights_with_no_calibration_load_and_predict_as_trained(name):
    head = Overconfident(name)
    outputs, _ = head.rows(0, 50)
    head.head = copy.deepcopy(head.head)  # as an average is
    head.head.load_state_dict(head.head.layers.state_dict(prefix="layers."))
    found = head.kind.decode(head.head.loss, outputs, None)
    assert np.array_equal(found.probabilities, head.loss.probabilities(outputs))
    assert np.array_equal(found.values, head.loss.predict(outputs))


def test_a_tagger_is_calibrated_on_its_labelled_words():
    head, kind = Overconfident("ce"), KINDS["tagging"]
    outputs, targets = head.rows(0, 2000)
    codes = TagSet.of(head.labels.classes).codes[targets.astype(int)]
    codes[::4] = UNLABELLED
    rows = np.hstack([codes.reshape(-1, 10), np.full((200, 1), NO_WORD)])
    split = SimpleNamespace(targets=rows, output_counts=np.full(200, 10))
    before = kind.decode(head.loss, outputs, split).values
    assert np.array_equal(kind.decode_dev(head.loss, outputs, "", split, None).values, before)
    assert head.loss.calibration.rows == 1500
    assert head.loss.calibration.scale.item() == pytest.approx(1 / 3, abs=0.03)


def test_the_calibration_error_weighs_each_bins_gap():
    chances = np.array([[0.95, 0.05], [0.05, 0.95], [0.35, 0.65], [1.0, 0.0]])
    found = reliability(chances, np.array([0, 0, 1, 0]))
    assert (found.error, found.sure, found.right) == pytest.approx(((0.9 + 0.35) / 4, 3, 2 / 3))
