"""A model's metrics, classes and residuals against scikit-learn and SciPy, and their intervals."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.estimates import Estimate, metric_estimate, shares
from orchestrator.stats.evaluation import evaluate
from orchestrator.views.evaluation import as_json, tables


def draw(kind, random, rows, group=1):
    """Predictions, targets and blocks. The rows of a group share their label and their luck."""
    count = rows // group
    if kind == "regression":
        targets = random.normal(size=count)
        values = 0.7 * targets + 0.5 * random.normal(size=count)
    elif kind == "multilabel":
        targets = (random.random((count, 3)) < [0.4, 0.2, 0.05]).astype(np.uint8)
        values = targets ^ (random.random((count, 3)) < 0.08)
    else:
        targets, other = random.choice(3, (2, count), p=[0.6, 0.35, 0.05])
        values, targets = np.where(random.random(count) < 0.7, targets, other), targets * 1.0
    blocks = random.integers(BLOCKS, size=count).astype(np.int16)
    return [np.repeat(each, group, axis=0) for each in (values, targets, blocks)]


def evaluated(kind, values, targets, blocks, classes="abc"):
    own, names = KINDS[kind], [] if kind == "regression" else list(classes)
    return evaluate(own, next(iter(own.metrics)), names, values, targets, blocks)


def values_of(result):
    return {name: each.value for name, each in result.metrics.items()}


@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_classes_have_scikit_learns_numbers(kind):
    values, targets, blocks = draw(kind, np.random.default_rng(0), 300)
    result = evaluated(kind, values, targets, blocks)
    found = [
        (e.precision.value, e.recall.value, e.f1.value, e.rows) for e in result.classes.values()
    ]
    assert np.allclose(
        np.transpose(found), metrics.precision_recall_fscore_support(targets, values)
    )
    expected = {
        "accuracy": metrics.accuracy_score(targets, values),
        "macro_f1": metrics.f1_score(targets, values, average="macro"),
    }
    if kind == "multilabel":
        expected["f1"] = metrics.f1_score(targets, values, average="micro")
    else:
        expected["matthews"] = metrics.matthews_corrcoef(targets, values)
        assert (result.confusion.counts == metrics.confusion_matrix(targets, values)).all()
    assert values_of(result) == pytest.approx(expected)


def test_a_regression_has_scipys_numbers():
    values, targets, blocks = draw("regression", np.random.default_rng(0), 400)
    result, pearson = (
        evaluated("regression", values, targets, blocks),
        stats.pearsonr(values, targets),
    )
    assert values_of(result) == pytest.approx(
        {
            "pearson": pearson.statistic,
            "spearman": stats.spearmanr(values, targets).statistic,
            "rmse": metrics.root_mean_squared_error(targets, values),
            "mae": metrics.mean_absolute_error(targets, values),
        }
    )
    own = result.metrics["pearson"]
    assert (own.low, own.high) == pytest.approx(pearson.confidence_interval(), abs=0.006)
    assert result.baselines["rmse"] == pytest.approx(targets.std())
    lowest = (targets - values)[np.argsort(values)[:80]]
    band = evaluated("regression", values, targets, np.arange(400)).residuals.bands[0]
    assert (band.rows, band.mean_residual.value) == (80, pytest.approx(lowest.mean()))
    ends = band.mean_residual.low, band.mean_residual.high
    assert ends == pytest.approx(stats.ttest_1samp(lowest, 0).confidence_interval(), abs=0.001)


@pytest.mark.parametrize(("hits", "rows"), [(0, 4), (3, 4), (7, 7), (180, 200)])
def test_a_share_gets_wilsons_interval_and_repeated_rows_add_nothing(hits, rows):
    right = (np.arange(rows) < hits)[:, None] * 1.0
    for times in (1, 10):
        (found,) = shares(times * right, times * np.ones_like(right))
        wilson = stats.binomtest(hits, rows).proportion_ci(method="wilson")
        assert (found.value, found.low, found.high) == pytest.approx((hits / rows, *wilson))


def test_missed_labels_are_set_against_those_wrongly_given():
    targets = np.array([[1, 0, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0], [0, 1, 1]], np.uint8)
    values = np.array([[1, 0], [0, 1], [0, 0], [1, 0], [0, 1]], np.uint8)  # train has no c
    found = as_json(evaluated("multilabel", values, targets, np.arange(5)))
    cells = {(each["label"], each["prediction"]): each["rows"] for each in found["confusion"]}
    pairs = ("a", "a"), ("a", "b"), ("a", None), (None, "a"), ("b", "b"), ("c", None)
    assert cells == dict.fromkeys(pairs, 1)
    assert found["classes"]["c"]["precision"] == vars(Estimate(None))


def test_a_thousand_classes_show_their_commonest_mistakes():
    targets = np.arange(5000) % 1000 * 1.0
    values = np.where(targets == 990, 7, targets).astype(np.int16)
    values[:100] += 1
    names = [f"c{number}" for number in range(1000)]
    result = evaluated("classification", values, targets, np.arange(5000) % BLOCKS, names)
    shown = tables(result)
    header, rows = shown["confusion"].header, {row[0]: row for row in shown["confusion"].rows}
    assert len(rows) == 12 and rows["c990"][header.index("c7")] == "5"
    assert all(sum(map(int, row[1:])) == 5 for row in rows.values())
    assert len(shown["classes"].rows) == 1000 and shown["classes"].rows[990][-1] == "c7 (5)"
    assert len(tables(result, 30)["classes"].rows) == 30
    long = [letter * 40 for letter in "abc"]
    found = tables(evaluated("classification", *[np.arange(3)] * 3, long))["confusion"]
    assert found.header[2] == "[2]" and found.rows[1] == [f"[2] {long[1]}", "0", "1", "0"]


def coverage(kind, rows, group, repeats):
    def estimates(*arguments):
        result = evaluated(kind, *draw(kind, random, *arguments))
        of_classes = {
            f"{name} {part}": getattr(each, part)
            for name, each in result.classes.items()
            for part in ("precision", "recall", "f1")
        }
        return result.metrics | of_classes

    random = np.random.default_rng(1)
    truth, samples = estimates(200_000), [estimates(rows, group) for _ in range(repeats)]
    return {
        name: np.mean([e.low <= true.value <= e.high for e in own if e.low is not None])
        for name, true in truth.items()
        for own in [[each[name] for each in samples]]
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classification", "multilabel", "regression"])
def test_the_intervals_cover_the_truth_with_rows_in_groups(kind):
    assert all(0.915 < each < 0.99 for each in coverage(kind, 600, 3, repeats=400).values())


def test_macro_f1s_interval_allows_for_the_bias_of_small_classes():
    def estimate(rows):
        targets, other = random.integers(200, size=(2, rows))
        values = np.where(random.random(rows) < 0.7, targets, other)
        dev = DevSet(KINDS["classification"].metrics["macro_f1"], targets, np.arange(rows) % BLOCKS)
        return metric_estimate(values, dev)

    random = np.random.default_rng(0)
    truth, found = estimate(200_000).value, [estimate(800) for _ in range(40)]
    assert np.mean([each.value for each in found]) < truth - 0.03
    assert sum(each.low < truth < each.high for each in found) >= 37
