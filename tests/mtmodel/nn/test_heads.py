"""Poolings, pair features, heads and losses, each against its formula."""

import numpy as np
import pytest
import scipy.special
import torch
from support import outputs_for, pack
from torch import nn

from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import LOSSES
from mtmodel.nn.pairs import PAIRS
from mtmodel.nn.pooling import POOLINGS, Cls

ROWS = np.arange(5)
TWO_CLASSES, ONE_TO_FIVE = Labels(classes=("no", "yes")), Labels(low=1.0, high=5.0)


def outputs_and_states(lab, task, settings):
    """A task's outputs, and each of its sequences' hidden states, encoded on its own."""
    model = lab.training(settings).model.eval()
    split, together = lab.trial_inputs.tokens[task].train, model.head_of[task].pair.together
    states = []
    for row in ROWS:
        alone = split.sequences(np.array([row]), together, 128)
        states.append(model.encoder(pack(alone)).split(alone.lengths.tolist()))
    inputs = {
        name: model.sequences(name, lab.trial_inputs.tokens[name].train, ROWS) for name in lab.tasks
    }
    return model, outputs_for(model, inputs)[task], states


POOLED = {
    "cls": lambda states, encoder: states[0],
    "pooler": lambda states, encoder: torch.tanh(encoder.pooler(states[0])),
    "mean": lambda states, encoder: states.mean(dim=0),
    "max": lambda states, encoder: states.max(dim=0).values,
}


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling(lab, pooling):
    model, outputs, states = outputs_and_states(lab, "sst", {"pooling": pooling})
    for name, formula in POOLED.items():
        pooled = torch.stack([formula(text, model.encoder) for (text,) in states])
        expected = model.head_of["sst"].layers(pooled)
        assert torch.allclose(outputs, expected, atol=1e-5) == (name == pooling)


def cosine(u, v):
    return ((u * v).sum(1) / (u.norm(dim=1) * v.norm(dim=1)))[:, None]


PAIRED = {
    "cross": lambda layers, both: layers(both),
    "concat": lambda layers, u, v: layers(torch.hstack([u, v])),
    "enhanced": lambda layers, u, v: layers(torch.hstack([u, v, (u - v).abs(), u * v])),
    "concat_cosine": lambda layers, u, v: layers(torch.hstack([u, v, cosine(u, v)])),
    "cosine": lambda layers, u, v: 2.5 * (cosine(layers(u), layers(v)) + 1),
}


@pytest.mark.parametrize("head_layers", [1, 2])
@pytest.mark.parametrize("pair", PAIRS)
def test_pair_features(lab, pair, head_layers):
    assert lab.tasks["sts"].labels == Labels(low=0.0, high=5.0)
    settings = {"pair": pair, "head_layers": head_layers}
    model, outputs, states = outputs_and_states(lab, "sts", settings)
    means = [torch.stack([text.mean(dim=0) for text in side]) for side in zip(*states, strict=True)]
    torch.testing.assert_close(outputs, PAIRED[pair](model.head_of["sts"].layers, *means))


@pytest.mark.parametrize(
    ("task", "settings", "shapes"),
    [
        ("sst", {}, [(5, 16)]),
        ("sst", {"head_layers": 3, "head_width": 7}, [(7, 16), (7, 7), (5, 7)]),
        ("para", {"pair": "enhanced"}, [(1, 64)]),
        ("para", {"per_task.para.loss": "ce"}, [(2, 16)]),
        ("para", {"pair": "cosine"}, []),
        ("para", {"pair": "cosine", "head_layers": 2}, [(16, 16), (16, 16)]),
        ("para", {"head_layers": 2, "per_task.para.head_layers": 1}, [(1, 16)]),
    ],
)
def test_head_shapes(lab, task, settings, shapes):
    layers = lab.training(settings).model.head_of[task].layers
    assert [layer.weight.shape for layer in layers if isinstance(layer, nn.Linear)] == shapes


def test_a_cosines_two_texts_get_the_same_dropout(lab):
    settings = {"pair": "cosine", "head_layers": 2, "dropout": 0.5}
    head, (u, v) = lab.training(settings).model.head_of["para"].train(), torch.randn(2, 4, 16)
    torch.testing.assert_close(head(torch.cat([u, u])), torch.ones(4, 1))
    assert not torch.equal(head(torch.cat([u, v])), head(torch.cat([u, v])))


def test_a_deep_head_applies_its_activation_between_layers(lab):
    settings = {"head_layers": 2, "head_activation": "relu"}
    head = lab.training(settings).model.head_of["sst"].eval()
    first, last = (layer for layer in head.layers if isinstance(layer, nn.Linear))
    pooled = torch.randn(4, 16)
    torch.testing.assert_close(head(pooled), last(first(pooled).clamp(min=0)))


def test_cross_entropy():
    outputs, targets = torch.randn(6, 3), torch.tensor([0.0, 1, 2, 2, 1, 0])
    loss = LOSSES["ce"](Labels(classes=("a", "b", "c")))
    expected = -scipy.special.log_softmax(outputs.numpy(), axis=1)[range(6), targets.int()]
    np.testing.assert_allclose(loss(outputs, targets), expected, rtol=1e-5)
    assert loss.predict(outputs).tolist() == outputs.numpy().argmax(axis=1).tolist()


@pytest.mark.parametrize(
    ("labels", "targets", "shares"),
    [(TWO_CLASSES, [0, 1, 1], [0, 1, 1]), (ONE_TO_FIVE, [1, 2, 5], [0, 0.25, 1])],
)
def test_binary_cross_entropy(labels, targets, shares):
    logits, y = np.array([-1.5, 0.2, 3.0]), np.array(shares)
    p = scipy.special.expit(logits)
    found = LOSSES["bce"](labels)(torch.tensor(logits)[:, None], torch.tensor(targets).double())
    np.testing.assert_allclose(found, -(y * np.log(p) + (1 - y) * np.log(1 - p)))


def test_squared_error_is_on_the_labels_own_scale():
    found = LOSSES["mse"](ONE_TO_FIVE)(torch.tensor([[2.0], [7.0]]), torch.tensor([5.0, 5.0]))
    assert found.tolist() == [9, 4]


@pytest.mark.parametrize(
    ("loss", "labels", "expected"),
    [
        ("bce", TWO_CLASSES, [0, 1, 1, 1]),
        ("mse", TWO_CLASSES, [0, 0, 1, 1]),
        ("bce", ONE_TO_FIVE, 1 + 4 * scipy.special.expit([-0.1, 0.4, 2, 9])),
        ("mse", ONE_TO_FIVE, [1, 1, 2, 5]),
    ],
)
def test_decisions(loss, labels, expected):
    outputs = torch.tensor([[-0.1], [0.4], [2.0], [9.0]])
    np.testing.assert_allclose(LOSSES[loss](labels).predict(outputs), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["bce", "mse"])
def test_a_similarity_spans_the_label_range(name):
    loss = LOSSES[name](ONE_TO_FIVE)
    outputs = loss.from_similarity(torch.tensor([[-1.0], [0.5], [1.0]]))
    assert outputs.isfinite().all()
    np.testing.assert_allclose(loss.predict(outputs), [1, 4, 5], atol=1e-4)
    two = LOSSES[name](TWO_CLASSES)
    outputs = two.from_similarity(torch.tensor([[-0.2], [0.4], [0.6]]))
    assert two.predict(outputs).tolist() == [0, 0, 1]


def test_multi_label_loss_is_the_sum_over_labels_with_weights_on_the_positive_ones():
    labels = Labels(classes=("a", "b"), is_multilabel=True, weights=(3.0, 1.0))
    logits, y = np.array([[-1.0, 2.0], [0.5, -0.2]]), np.array([[1.0, 1.0], [0.0, 1.0]])
    p, loss = scipy.special.expit(logits), LOSSES["bce"](labels)
    expected = -([3, 1] * y * np.log(p) + (1 - y) * np.log(1 - p)).sum(axis=1)
    np.testing.assert_allclose(loss.weighted(torch.tensor(logits), torch.tensor(y)), expected)
    assert loss.predict(torch.tensor(logits)).tolist() == [[0, 1], [1, 0]]


def test_class_weights_match_torchs():
    outputs, targets, weights = torch.randn(4, 3), torch.tensor([0, 2, 2, 1]), (0.5, 1.0, 4.0)
    found = LOSSES["ce"](Labels(classes=tuple("abc"), weights=weights)).weighted(outputs, targets)
    theirs = nn.CrossEntropyLoss(torch.tensor(weights), reduction="none")
    torch.testing.assert_close(found, theirs(outputs, targets))


def test_a_plugins_variant_of_a_pooling_gets_no_shortcut_by_inheritance():
    class Variant(Cls):
        pass

    assert Cls.reads_first_only and Cls.is_fixed
    assert not Variant.reads_first_only and not Variant.is_fixed
