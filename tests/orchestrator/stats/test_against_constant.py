"""The test of a winner against the best constant guess."""

import numpy as np
import pytest

from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.splitting import BLOCKS
from mtmodel.tasks.tags import TagSet
from orchestrator.stats.baselines import shortfalls
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.score import make_formula

COLA = (np.arange(836) < 620).astype(float)
METRICS = [(kind, name) for kind, each in KINDS.items() for name in each.metrics]


def judge(kind, name, targets, candidates=1, blocks=None, **predictions):
    blocks = np.arange(len(targets)) % BLOCKS if blocks is None else blocks
    dev = dict.fromkeys(predictions, DevSet(KINDS[kind].metrics[name], targets, blocks))
    formula = make_formula("mean", dict.fromkeys(dev, name), dict.fromkeys(dev, targets))
    return shortfalls(predictions, dev, formula, candidates)


def labels_of(kind, values):
    if kind in ("regression", "ranking"):
        return values[:, 0]
    if kind == "tagging":
        return TagSet.of(["O", "B-a"]).codes[(values > 0.3) * 1]
    return (values > 0.3).astype(np.uint8) if kind == "multilabel" else (values[:, 0] > 0) * 1


def nearly_constant(right, wrong):
    predictions = np.ones(836)
    predictions[836 - right :] = predictions[:wrong] = 0
    return predictions


@pytest.mark.parametrize("name", ["accuracy", "f1", "macro_f1", "matthews"])
@pytest.mark.parametrize(("right", "wrong"), [(4, 1), (5, 0), (0, 5), (0, 0)])
def test_one_answer_on_831_of_836_rows_is_a_constant_guess(name, right, wrong):
    (found,) = judge("classification", name, COLA, 2, cola=nearly_constant(right, wrong))
    assert (found.task, found.is_worse) == ("cola", False)
    if name == "accuracy":
        assert (found.value, found.baseline) == ((620 + right - wrong) / 836, 620 / 836)


@pytest.mark.parametrize(("kind", "name"), METRICS)
def test_a_good_model_beats_the_guess_even_as_the_best_of_a_thousand(kind, name):
    random = np.random.default_rng(0)
    truth = random.normal(size=(300, 3))
    targets, blocks = labels_of(kind, truth), None
    if kind == "ranking":
        blocks = np.arange(300) // 6
        targets = np.column_stack([targets > 0.3, blocks]).astype(float)
    for noise in (0, 0.5):
        own = labels_of(kind, truth + noise * random.normal(size=truth.shape))
        assert judge(kind, name, targets, 1000, blocks, task=own) == []


@pytest.mark.parametrize("name", ["accuracy", "matthews", "pearson"])
def test_the_luckiest_of_many_useless_models_is_seen_through(name):
    kind = "regression" if name == "pearson" else "classification"
    random, passed = np.random.default_rng(0), {1: 0, 20: 0}
    for _ in range(100):
        targets, *models = (labels_of(kind, random.normal(size=(400, 1))) for _ in range(21))
        best = max(models, key=lambda each: KINDS[kind].metrics[name](each, targets))
        for candidates in passed:
            passed[candidates] += not judge(kind, name, targets, candidates, task=best)
    assert passed[20] <= 8  # 5%, and the luck of 100 draws
    # Under accuracy the guess has luck of its own, as it is fitted to the same rows.
    assert passed[1] > (passed[20] if name == "accuracy" else 40)


def test_rows_of_one_group_count_once():
    targets = np.repeat(np.arange(8) % 2, 50)
    own = np.where(np.arange(400) < 50, 1, targets)
    assert judge("classification", "accuracy", targets, 10, task=own) == []
    assert judge("classification", "accuracy", targets, 10, np.arange(400) // 50, task=own)


def test_the_score_and_each_task_are_judged():
    def found(**predictions):
        return [
            (e.task, e.is_worse) for e in judge("classification", "accuracy", COLA, **predictions)
        ]

    lazy = nearly_constant(4, 1)
    assert found(a=COLA, b=lazy) == [("b", False)]
    assert found(a=lazy, b=lazy) == [(None, False), ("a", False), ("b", False)]
    assert found(a=COLA, b=1 - COLA) == [(None, True), ("b", True)]


def test_a_label_that_only_the_dev_rows_have():
    targets = (np.random.default_rng(0).random((200, 3)) < [0.5, 0.5, 0.02]).astype(np.uint8)
    assert judge("multilabel", "f1", targets, task=targets[:, :2]) == []
