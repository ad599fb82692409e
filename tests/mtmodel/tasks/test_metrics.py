"""Each metric against scikit-learn or SciPy."""

from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from mtmodel.tasks.kinds import KINDS, metric_named

THEIRS = {
    "classification": {
        "accuracy": metrics.accuracy_score,
        "f1": metrics.f1_score,
        "macro_f1": partial(metrics.f1_score, average="macro"),
        "matthews": metrics.matthews_corrcoef,
    },
    "regression": {
        "pearson": lambda *both: stats.pearsonr(*both).statistic,
        "spearman": lambda *both: stats.spearmanr(*both).statistic,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
    },
    "multilabel": {
        "f1": partial(metrics.f1_score, average="micro"),
        "macro_f1": partial(metrics.f1_score, average="macro", zero_division=0),
        "accuracy": metrics.accuracy_score,
    },
}
THEIRS["mlm"] = {"accuracy": metrics.accuracy_score}
ELSEWHERE = ("ranking", "tagging")  # test_ranking.py and test_tags.py
CASES = [(kind, name) for kind in KINDS if kind not in ELSEWHERE for name in KINDS[kind].metrics]


def draw(kind, name):
    random = np.random.default_rng(0)
    if kind == "regression":  # with ties, and far from 0
        targets = 1e6 + random.integers(0, 6, 101).astype(float)
        return targets + random.normal(size=101).round(1), targets
    if kind == "multilabel":
        targets = (random.random((101, 4)) < [0.5, 0.3, 0.1, 0]).astype(np.uint8)
        return targets ^ (random.random((101, 4)) < [0.2, 0.2, 0.1, 0]), targets
    classes = [0, 1] if name == "f1" else [0, 1, 2, 5]  # two that no row has, too
    targets, guesses = random.choice(classes, (2, 101))
    return np.where(random.random(101) < 0.6, targets, guesses).astype(np.int16), targets * 1.0


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_a_metric_matches_the_reference(kind, name):
    predictions, targets = draw(kind, name)
    metric, expected = (
        KINDS[kind].metrics[name],
        THEIRS[kind][name](targets, predictions),
    )
    assert metric(predictions, targets) == pytest.approx(expected, abs=1e-9)
    assert metric(predictions[::-1], targets) != pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize(("kind", "name"), [case for case in CASES if case[1] != "spearman"])
def test_taking_a_blocks_sums_away_leaves_out_its_rows(kind, name):
    predictions, targets = draw(kind, name)
    metric, blocks = KINDS[kind].metrics[name], np.arange(101) % 7
    sums = metric.sums(predictions, targets, blocks, 7)
    expected = [metric(predictions[blocks != out], targets[blocks != out]) for out in range(7)]
    assert metric.value(sums.sum(axis=0) - sums) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["pearson", "spearman", "matthews"])
def test_constant_predictions_have_a_correlation_of_0(name):
    constant = np.full(101, 1.0 if name == "matthews" else 0.1)
    assert metric_named(name)(constant, np.arange(101) % 2) == 0


def test_a_label_that_the_train_rows_lack_counts_as_missed():
    targets = np.array([[1, 0, 1], [0, 1, 0]], dtype=np.uint8)
    assert KINDS["multilabel"].metrics["f1"](targets[:, :2], targets) == pytest.approx(0.8)
    assert KINDS["multilabel"].metrics["accuracy"](targets[:, :2], targets) == 0.5
