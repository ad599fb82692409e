"""Thresholds on made-up outputs: what they gain, and that they flatter no score."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from mtmodel.common.errors import InputError
from mtmodel.nn.heads import Head, HeadConfig
from mtmodel.nn.labels import Labels
from mtmodel.tasks import thresholds
from mtmodel.tasks.kinds import KINDS

TWO = "text,label\na,no\nb,yes\n"
CASES = [
    *(("multilabel", metric) for metric in ("f1", "macro_f1", "accuracy")),
    *(("classification", metric) for metric in ("f1", "macro_f1", "matthews", "accuracy")),
]


@pytest.fixture
def uncalibrated(monkeypatch):
    """So that thresholds can be read against the outputs as they are given."""
    monkeypatch.setattr(thresholds, "calibrate", lambda *_: None)


class Decider:
    """A head whose outputs are given."""

    def __init__(self, kind, metric, threshold="auto", count=4):
        is_multilabel = kind == "multilabel"
        classes = tuple(map(str, range(count if is_multilabel else 2)))
        labels = Labels(classes, is_multilabel=is_multilabel, threshold=threshold)
        self.loss = Head(HeadConfig(labels, "mean", None, "bce", 1, None, None, 0.0), 4, {}).loss
        self.kind, self.metric = KINDS[kind], metric

    def rows(self, seed, count, signal, shift=0.0):
        random, is_multilabel = np.random.default_rng(seed), self.loss.labels.is_multilabel
        wanted = random.random((count, self.loss.outputs)) < 0.2
        logits = signal * (wanted - 0.5) + shift + random.normal(size=wanted.shape)
        return torch.tensor(logits), wanted.astype(np.uint8) if is_multilabel else 1.0 * wanted[
            :, 0
        ]

    def on_dev(self, outputs, targets, blocks=None):
        blocks = np.arange(len(targets)) % 512 if blocks is None else blocks
        return self.kind.decode_dev(
            self.loss, outputs, self.metric, SimpleNamespace(targets=targets), blocks
        ).values

    def reported(self, outputs, targets):
        return self.kind.metrics[self.metric](self.on_dev(outputs, targets), targets)

    def score(self, outputs, targets):
        return self.kind.metrics[self.metric](
            self.kind.decode(self.loss, outputs, None).values, targets
        )


@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_a_timid_model_gains_and_the_reported_score_is_that_of_new_rows(kind, metric):
    fitted, plain = Decider(kind, metric), Decider(kind, metric, None)
    dev, new = fitted.rows(0, 2000, 4, shift=-4), fitted.rows(1, 20000, 4, shift=-4)
    reported = fitted.reported(*dev)
    assert fitted.score(*new) > plain.score(*new) + 0.15
    assert reported == pytest.approx(fitted.score(*new), abs=0.03)


@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_no_single_threshold_beats_the_fitted_ones_on_their_own_rows(kind, metric):
    fitted = Decider(kind, metric)
    dev = fitted.rows(0, 300, 2, shift=-1)
    fitted.on_dev(*dev)
    others = [Decider(kind, metric, at / 50).score(*dev) for at in range(1, 50)]
    assert fitted.score(*dev) >= max(others) > min(others)


@pytest.mark.parametrize(
    ("kind", "metric"), [("multilabel", "macro_f1"), ("classification", "matthews")]
)
def test_on_noise_the_reported_score_is_not_above_that_of_new_rows(kind, metric):
    decider, scores = Decider(kind, metric), []
    for seed in range(100):
        dev, new = decider.rows(seed, 150, 0), decider.rows(1000 + seed, 2000, 0)
        scores.append([decider.reported(*dev), decider.score(*dev), decider.score(*new)])
    reported, on_own_rows, on_new_rows = np.mean(scores, axis=0)
    assert reported < on_new_rows + 0.01
    assert on_own_rows > on_new_rows + 0.03


@pytest.mark.parametrize(("kind", "metric"), CASES)
def test_a_row_is_decided_by_no_label_of_its_block_or_of_the_other_half(kind, metric):
    decider, blocks = Decider(kind, metric), np.arange(600) % 20
    outputs, targets = decider.rows(0, 600, 2)
    before = decider.on_dev(outputs, targets, blocks)

    def after_flipping(rows):
        flipped = targets.copy()
        flipped[rows] = 1 - flipped[rows]
        return decider.on_dev(outputs, flipped, blocks)

    own, even = blocks == 4, blocks % 2 == 0
    assert np.array_equal(after_flipping(own | ~even)[own], before[own])
    assert np.array_equal(after_flipping(~even)[even], before[even])
    assert not np.array_equal(after_flipping(even & ~own)[own], before[own])


def test_each_label_gets_its_own_threshold_unless_it_is_rare_or_not_learnt(uncalibrated):
    decider = Decider("multilabel", "macro_f1", count=6)
    outputs, targets = decider.rows(0, 2000, 6)
    outputs[:, 1] -= 4
    for label, rows in {3: 0, 4: 3, 5: 30}.items():  # their rows have the lowest outputs of all
        outputs[:, label] = torch.linspace(-9, -5, 2000)
        targets[:, label] = np.arange(2000) < rows
    decider.on_dev(outputs, targets)
    usual, timid, _, *shared = decider.loss.thresholds.numpy()
    assert timid < 0.05 < 0.3 < usual
    assert len(set(shared)) == 1 and shared[0] > 0.2


def test_too_few_rows_leave_the_threshold_alone(uncalibrated):
    decider, outputs = Decider("classification", "f1"), torch.linspace(-9, -5, 40)[:, None].double()
    decider.on_dev(outputs, 1.0 * (np.arange(40) >= 38))
    assert decider.loss.thresholds.numpy() == [0.5]
    decider.on_dev(outputs, 1.0 * (np.arange(40) >= 37))
    assert decider.score(outputs, 1.0 * (np.arange(40) >= 37)) == 1


def test_a_dev_label_that_train_lacks_is_left_out_of_the_fit():
    decider = Decider("multilabel", "f1")
    outputs, targets = decider.rows(0, 300, 2, shift=-2)
    wider = np.hstack([targets, np.ones((300, 1), np.uint8)])
    assert np.array_equal(decider.on_dev(outputs, wider), decider.on_dev(outputs, targets))


def test_a_number_is_used_as_it_is_and_confidence_is_in_the_chosen_class(uncalibrated):
    decider = Decider("classification", "f1", 0.3)
    outputs = torch.tensor([[0.25], [0.4], [0.8]]).double().logit()
    assert decider.on_dev(outputs, np.ones(3)).tolist() == [0, 1, 1]
    assert decider.kind.decode(decider.loss, outputs, None).confidence.tolist() == [191, 102, 204]


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (TWO, {}, None),
        (TWO, {"threshold": "auto"}, "auto"),
        *((TWO, {"metric": metric}, "auto") for metric in ("f1", "macro_f1", "matthews")),
        (TWO, {"metric": "f1", "threshold": 0.3}, 0.3),
        (TWO, {"metric": "f1", "threshold": 0.5}, None),
        (TWO + "c,maybe\n", {"metric": "matthews"}, None),
        (TWO, {"kind": "multilabel"}, "auto"),
    ],
)
def test_which_tasks_get_thresholds(load, content, keys, expected):
    assert load(content, **keys).labels.threshold == expected


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (TWO + "c,maybe\n", {"threshold": "auto"}, "3 classes, and `threshold` is for two"),
        ("text,label\na,ham\nb,spam\n", {"threshold": 0.3}, "`threshold` is .* `positive`"),
        (TWO, {"kind": "regression", "threshold": 0.3}, "only for classification and multilabel"),
        *(
            (TWO, {"threshold": bad}, "between 0 and 1")
            for bad in (0, 1, 30.0, True, "best", [0.3])
        ),
    ],
)
def test_a_threshold_with_no_meaning_is_refused(load, content, keys, message):
    with pytest.raises((InputError, ValidationError), match=message):
        load(content, **keys)
