"""Intervals, p-values and their calibration."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration
from mtmodel.tasks.kinds import metric_named
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.stats.effects import Family, compare
from orchestrator.stats.halves import DevSet, SplitHalfScores, cross_fitted
from orchestrator.stats.intervals import Difference, holm
from orchestrator.stats.score import make_formula


def test_with_no_row_noise_it_is_the_paired_t_test():
    measures = np.zeros((5, 1 + BLOCKS))
    measures[:, 0] = [0.01, 0.03, 0.02, -0.005, 0.025]
    ours, theirs = Difference.of(measures, BLOCKS), stats.ttest_1samp(measures[:, 0], 0)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert ours.delta + ours.margin(0.05) == pytest.approx(theirs.confidence_interval().high)


def one_task(name, targets, blocks=None):
    blocks = np.arange(len(targets)) % BLOCKS if blocks is None else blocks
    formula = make_formula("mean", {"task": name}, {"task": targets})
    return {"task": DevSet(metric_named(name), targets, blocks)}, formula


def split_half(dev, *epochs):
    return [SplitHalfScores.of([{"task": each} for each in epochs], dev)] * 2


@pytest.mark.parametrize(
    "name", ["accuracy", "macro_f1", "matthews", "pearson", "spearman", "rmse"]
)
def test_the_jackknife_finds_the_spread_that_new_dev_sets_have(name):
    random, values, variances = np.random.default_rng(0), [], []
    for _ in range(300):
        truth = random.normal(size=600)
        guess = truth + random.normal(size=600)
        if name in ("accuracy", "macro_f1", "matthews"):
            truth, guess = (np.digitize(each, [-0.5, 0.5]) for each in (truth, guess))
        dev, formula = one_task(name, truth)
        measure = cross_fitted(split_half(dev, guess), ["task"], formula, dev)["task"]
        values.append(measure[0])
        variances.append(np.square(measure[1:]).sum())
    assert np.sqrt(np.mean(variances)) == pytest.approx(np.std(values), rel=0.15)


def test_rows_of_one_group_count_as_one():
    def spread(blocks):
        is_right = np.repeat(np.random.default_rng(0).random(50) < 0.5, 10)
        dev, formula = one_task("accuracy", np.ones(500), blocks)
        return np.linalg.norm(
            cross_fitted(split_half(dev, is_right), ["task"], formula, dev)["task"][1:]
        )

    assert spread(np.arange(500) // 10) / spread(None) == pytest.approx(np.sqrt(10), rel=0.1)


def test_choosing_among_many_epochs_does_not_flatter():
    random, chosen, held_out = np.random.default_rng(0), [], []
    dev, formula = one_task("accuracy", np.ones(400))
    for _ in range(60):
        epochs = random.random((20, 400)) < 0.5
        chosen.append(epochs.mean(axis=1).max())
        held_out.append(cross_fitted(split_half(dev, *epochs), ["task"], formula, dev)["task"][0])
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.01)
    assert np.mean(chosen) > 0.54


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5], 4) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert holm([0.01, 0.02], 5) == pytest.approx([0.05, 0.08])


@pytest.mark.parametrize(
    ("between_seeds", "between_rows", "remedy"),
    [(1e-3, 1e-6, "more seeds would"), (1e-7, 1e-3, "more dev data would"), (1e-2, 1e-2, "both")],
)
def test_what_would_settle_it(between_seeds, between_rows, remedy):
    assert remedy in Difference(0.02, 5, between_seeds, between_rows, 0, 500).remedy(0.05)


def test_for_an_error_less_is_better():
    random = np.random.default_rng(0)
    dev, formula = one_task("rmse", truth := random.normal(size=500))
    pairs = [
        [split_half(dev, truth + size * random.normal(size=500)) for size in (1, 0.5)]
        for _ in range(4)
    ]
    ((score, task),) = Family(1, 1).judge([compare(pairs, ["task"], formula, dev)])
    assert (score.delta > 0 > task.delta, score.verdict, task.verdict) == (
        True,
        "better",
        "better",
    )


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("seed_share", [0.1, 0.5, 0.9])
def test_one_comparison_keeps_its_level_where_simpler_tests_do_not(seeds, seed_share):
    random, rejected = np.random.default_rng(seeds), []
    for _ in range(4000):
        rows = np.sqrt(1 - seed_share)
        values = random.normal(0, rows) + random.normal(0, np.sqrt(seed_share * seeds), seeds)
        found = Difference(values.mean(), seeds, values.var(ddof=1), rows**2, 0, 500)
        seeds_alone = Difference(values.mean(), seeds, values.var(ddof=1), 0, 0, 500)
        margins = [found.margin(0.05), seeds_alone.margin(0.05), 1.96 * rows]
        rejected.append(abs(found.delta) > np.array(margins))
    ours, *simpler = np.mean(rejected, axis=0)
    assert ours < 0.057
    assert max(simpler) > 0.1


@pytest.mark.parametrize("seeds", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (5, 10))])
def test_whole_studies_seldom_find_what_is_not_there_and_do_find_what_is(seeds):
    noise = calibration.NOISES["mixed"]
    null = [calibration.simulate(number, seeds, noise) for number in range(100)]
    assert calibration.false_share(null, is_ladder=False) <= 0.05
    assert calibration.false_share(null, is_ladder=True) <= 0.05
    if seeds == 5:
        assert calibration.power(null, seeds, noise, errors=6, count=40) >= 0.8
