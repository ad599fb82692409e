import itertools
from pathlib import Path

import numpy as np
import pytest
from every_kind import answers
from sklearn.metrics import average_precision_score, ndcg_score

from mtmodel.common.errors import InputError
from mtmodel.tasks.folds import load_with_folds
from mtmodel.tasks.rank_metrics import MAP, MRR, NDCG
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task

KEYS = {"kind": "ranking", "text": ["query", "answer"], "label": "good"}
REFERENCES = {
    MAP: lambda labels, scores: average_precision_score(labels > 0, scores),
    MRR: lambda labels, scores: 1 / (1 + np.argmax(labels[np.argsort(-scores)] > 0)),
    NDCG: lambda labels, scores: ndcg_score([labels], [scores]),
}


def over_all_orders(reference, labels, scores):
    """The mean over every way to break the ties."""
    orders = itertools.permutations(range(len(labels)))
    ranks = {tuple(np.argsort(np.lexsort((order, scores)))) for order in orders}
    return np.mean([reference(labels, np.array(each)) for each in ranks])


@pytest.mark.parametrize("metric", REFERENCES, ids=["map", "mrr", "ndcg"])
def test_a_metric_is_the_mean_over_all_orders_of_ties(metric):
    random = np.random.default_rng(0)
    lists = random.permutation(np.arange(12).repeat(random.integers(1, 6, 12)))
    labels, scores = random.choice([0, 0, 1, 2], len(lists)), random.integers(3, size=len(lists))
    kept = [
        own
        for own in (lists == each for each in range(12))
        if len({*(labels[own] if metric is NDCG else labels[own] > 0)}) > 1
    ]
    expected = np.mean([over_all_orders(REFERENCES[metric], labels[e], scores[e]) for e in kept])
    targets = np.column_stack([labels, lists]).astype(float)
    assert 3 < len(kept) < 12 and metric(1.0 * scores, targets) == pytest.approx(expected)
    in_files_order = scores - 1e-3 * np.arange(len(scores))
    assert metric(in_files_order, targets) != pytest.approx(expected)
    assert metric(metric.perfect(targets), targets) == pytest.approx(1)
    assert metric.value(
        metric.sums(1.0 * scores, targets, lists % 3, 3).sum(axis=0)
    ) == pytest.approx(expected)


def test_right_answers_that_come_first_earn_a_constant_nothing():
    targets = np.array([[1, 7], [0, 7], [0, 7]], float)
    assert MAP.baseline(targets) == MRR.baseline(targets) == pytest.approx((1 + 1 / 2 + 1 / 3) / 3)


@pytest.mark.parametrize("group", [None, "id"])
@pytest.mark.parametrize("folds", [1, 3])
def test_a_query_stays_on_one_side_under_two_ids_too(tmp_path, folds, group):
    header, *rows = answers(np.random.default_rng(0), 90).splitlines()
    rows = [f"{copy} {row.split(',')[0]},{row}" for copy in "ab" for row in rows]
    (tmp_path / "a.csv").write_text("\n".join([f"id,{header}", *rows]))
    specs = {"task": TaskSpec(**KEYS, train="a.csv", group=group)}
    if folds > 1:
        task = load_with_folds(["task"], specs, tmp_path, folds)["task"]
        sides = zip(task.dev.texts[0], task.folds.tolist(), task.dev.blocks.tolist(), strict=True)
    else:
        task = load_task("task", specs, tmp_path)
        sides = ((text, name) for name, own in task.splits.items() for text in own.texts[0])
    assert len({*sides}) == 90 and len(task.dev) > 10
    assert len({*task.dev.targets[:, 1]}) == len({*task.dev.texts[0]}) * (2 if group else 1)


def test_two_files_may_give_one_number_to_different_queries(tmp_path):
    for name in "ab":
        rows = (f"{at // 2},{name} {at // 2},text {name} {at},{at % 2}" for at in range(40))
        Path(tmp_path, f"{name}.csv").write_text("\n".join(["id,query,answer,good", *rows]))
    specs = {"task": TaskSpec(**KEYS, group="id", train="a.csv", dev="b.csv")}
    task = load_with_folds(["task"], specs, tmp_path, 2)["task"]
    assert len({*task.dev.targets[:, 1]}) == 40


def rows_with(*labels):
    return "query,answer,good\n" + "".join(f"q,a{at},{each}\n" for at, each in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "metric", "grades"),
    [
        (("TRUE", "false"), "map", [1, 0]),
        ((1, -1, 0), "map", [1, 0, 0]),
        ((0, 2, 1), "ndcg", [0, 2, 1]),
        ((1, 2), "ndcg", [1, 2]),
    ],
)
def test_the_metric_suits_the_labels(load, labels, metric, grades):
    task = load(rows_with(*labels), **KEYS)
    assert (task.spec.metric_name, task.train.targets[:, 0].tolist()) == (metric, grades)


def test_labels_that_cannot_be_ranked_are_refused(load):
    with pytest.raises(InputError, match="every label is above 0, so map"):
        load(rows_with(1, 2, 3), **KEYS, metric="map")
    with pytest.raises(InputError, match="no label is above 0"):
        load(rows_with(0, 0), **KEYS)
    with pytest.raises(ValueError, match=r"\[query, candidate\]"):
        load(rows_with(0, 1), **KEYS | {"text": "query"})
    apart = load(rows_with(1, 1), dev="query,answer,good\nx,y,1\nz,y,0\n", **KEYS)
    (error,) = apart.validation_errors()  # relevant pairs alone will do for training
    assert "dev.csv: no query has candidates with different labels" in error
