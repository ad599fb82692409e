"""Intervals, verdicts and their calibration."""

from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from offline import SEEDED
from scipy import stats

from benchmarks import calibration
from mtmodel.tasks.kinds import metric_named
from mtmodel.tasks.splitting import BLOCKS
from orchestrator.spec.options import looks_up_to
from orchestrator.stats import effects, intervals
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.effects import Comparison, Design, MetricChange, Round, compare
from orchestrator.stats.halves import SplitHalfScores, cross_fitted
from orchestrator.stats.intervals import Difference, Look
from orchestrator.stats.judge import Judge
from orchestrator.stats.score import make_formula


def test_with_no_row_noise_it_is_the_paired_t_test():
    measures = np.zeros((5, 1 + BLOCKS))
    measures[:, 0] = [0.01, 0.03, 0.02, -0.005, 0.025]
    ours, theirs = Difference.of(measures, BLOCKS), stats.ttest_1samp(measures[:, 0], 0)
    assert ours.p() == pytest.approx(theirs.pvalue)
    level = 0.05 * Look(5).share / 2
    high = theirs.confidence_interval(1 - level).high
    assert ours.delta + ours.half_width(0.05, Look(5)) == pytest.approx(high)


def test_one_round_of_row_noise_alone_is_nadeau_and_bengios_variance():
    random, folds = np.random.default_rng(0), 5
    measures = np.hstack([np.zeros((folds, 1)), random.normal(0, 0.001, (folds, BLOCKS))])
    of_a_fold = np.square(measures).sum(axis=1).mean()
    found = Difference.of(measures, 10**9, folds)
    found = replace(found, delta=0.03, dependence=Design(folds, shares_train_rows=True).dependence)
    error = np.sqrt(of_a_fold * (1 / folds + 1 / (folds - 1)))
    assert found.p() == pytest.approx(2 * stats.norm.sf(0.03 / error), rel=1e-4)


def test_a_second_round_tells_the_rows_noise_from_the_seeds():
    random, folds = np.random.default_rng(0), 5
    lasting = np.tile(random.normal(0, 1, (folds, 1 + BLOCKS)), (2, 1))
    found = Difference.of(lasting + random.normal(0, 2, lasting.shape), BLOCKS, folds)
    assert found.between_rows == pytest.approx(BLOCKS / folds, rel=0.2)
    assert found.within_trials == pytest.approx(4 * BLOCKS, rel=0.1)


@given(st.sets(st.integers(1, 20_000), min_size=1))
@SEEDED
def test_no_series_of_looks_spends_more_than_there_is(counts):
    counts = [0, *sorted(counts)]
    shares = [Look(trials, before).share for before, trials in pairwise(counts)]
    assert min(shares) > 0 and sum(shares) < 1


def test_looks_are_whole_rounds_and_end_at_the_cap():
    assert looks_up_to(12, 1) == [5, 8, 12]
    assert looks_up_to(10, 1) == [5, 8, 10]
    assert looks_up_to(3, 1) == [3]
    assert looks_up_to(12, 5) == [5, 10, 15]


def one_task(name, targets, blocks=None):
    blocks = np.arange(len(targets)) % BLOCKS if blocks is None else blocks
    formula = make_formula("mean", {"task": name}, {"task": targets})
    return {"task": DevSet(metric_named(name), targets, blocks)}, formula


def split_half(dev, *epochs):
    """A round of one trial."""
    return [[SplitHalfScores.of(lambda at: {"task": epochs[at]}, len(epochs), dev, None)] * 2]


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
        measure = cross_fitted(split_half(dev, guess), ["task"], formula, dev)["task"][0]
        values.append(measure[0])
        variances.append(np.square(measure[1:]).sum())
    assert np.sqrt(np.mean(variances)) == pytest.approx(np.std(values), rel=0.15)


def test_rows_of_one_group_count_as_one():
    def spread(blocks):
        is_right = np.repeat(np.random.default_rng(0).random(50) < 0.5, 10)
        dev, formula = one_task("accuracy", np.ones(500), blocks)
        return np.linalg.norm(
            cross_fitted(split_half(dev, is_right), ["task"], formula, dev)["task"][0][1:]
        )

    assert spread(np.arange(500) // 10) / spread(None) == pytest.approx(np.sqrt(10), rel=0.1)


def test_choosing_among_many_epochs_does_not_flatter():
    random, chosen, held_out = np.random.default_rng(0), [], []
    dev, formula = one_task("accuracy", np.ones(400))
    for _ in range(60):
        epochs = random.random((20, 400)) < 0.5
        chosen.append(epochs.mean(axis=1).max())
        held_out.append(
            cross_fitted(split_half(dev, *epochs), ["task"], formula, dev)["task"][0][0]
        )
    assert np.mean(held_out) == pytest.approx(0.5, abs=0.01)
    assert np.mean(chosen) > 0.54


def comparison(delta, between_trials, between_rows, trials=5):
    found = Difference(delta, trials, between_trials, between_rows, 0, 500)
    change = MetricChange("score", 0.5, 0.5 + delta, [delta] * trials, found, False, 1.0)
    return Comparison([change, replace(change, metric="task")], trials, 0, 0)


@given(st.floats(-0.05, 0.05), st.floats(0, 0.02), st.floats(0, 0.01), st.integers(1, 12))
@SEEDED
def test_the_verdict_the_interval_and_p_never_disagree(delta, seeds, rows, arms):
    found, _ = Judge(arms, 0.01).verdicts(comparison(delta, seeds**2, rows**2), Look(5))
    misses_zero = found.low > 0 or found.high < 0
    assert (found.verdict == "better", found.verdict == "worse") == (found.low > 0, found.high < 0)
    assert (found.verdict == "same") == (-0.01 < found.low <= 0 <= found.high < 0.01)
    assert (found.p < 0.05) == misses_zero or abs(found.delta) < 1e-11


def test_an_unclear_arm_says_what_is_ruled_out():
    found, _ = Judge(1, 0.01).verdicts(comparison(-0.008, 0, 0.005**2), Look(5))
    assert found.note == "rules out a gain above 0.0026 and a loss beyond 0.0186"


@pytest.mark.parametrize(
    ("delta", "seeds", "rows", "could"),
    [(0.02, 0.02, 0, True), (0, 0.005, 0, True), (0.005, 0.002, 0.01, False), (0, 0.1, 0.1, False)],
)
def test_an_arm_goes_on_only_if_a_verdict_is_in_reach(delta, seeds, rows, could):
    judge, found = Judge(4, 0.01), comparison(delta, seeds**2, rows**2)
    assert judge.verdicts(found, Look(5))[0].verdict == "unclear"
    assert judge.could_settle(found, [Look(8, 5), Look(12, 8)]) == could


@pytest.mark.parametrize(("rows", "verdict"), [(100, "unclear"), (1000, "same")])
def test_sides_that_agree_on_a_few_rows_are_not_yet_the_same(rows, verdict):
    dev, formula = one_task("accuracy", np.ones(rows))
    side = split_half(dev, np.arange(rows) % 3 > 0)
    found = compare([Round(side, side)] * 5, ["task"], formula, dev, Design())
    assert Judge(1, 0.01).verdicts(found, Look(5))[0].verdict == verdict


def test_sides_that_agree_on_a_few_rows_of_a_rare_class_are_not_the_same_in_f1():
    dev, formula = one_task("f1", (np.arange(1000) % 67 == 0).astype(float))
    side = split_half(dev, np.zeros(1000))
    found = compare([Round(side, side)] * 5, ["task"], formula, dev, Design())
    assert Judge(1, 0.01).verdicts(found, Look(5))[0].high > 0.1


def in_folds(name, targets, base, arm):
    """The effect from one round of five folds."""
    folds, blocks = (
        np.arange(len(targets)) % 5,
        np.random.default_rng(0).integers(BLOCKS, size=len(targets)),
    )
    dev = {"task": DevSet(metric_named(name), targets, blocks, folds)}

    def sides(values):
        reads = [lambda _, fold=fold: {"task": values[folds == fold]} for fold in range(5)]
        return [[SplitHalfScores.of(read, 1, dev, fold)] * 2 for fold, read in enumerate(reads)]

    formula = make_formula("mean", {"task": name}, {})
    return compare(
        [Round(sides(base), sides(arm))], ["task"], formula, dev, Design(5, True)
    ).changes[0]


def test_a_round_is_scored_on_all_its_rows_so_rare_classes_count():
    targets = np.concatenate([np.repeat(range(10), 200), np.repeat(range(10, 50), 3)])
    base = np.where(targets < 10, targets, 0)
    arm = np.where(np.arange(len(targets)) % 2, targets, np.where(targets % 2, base, 49))
    found, metric = in_folds("macro_f1", targets, base, arm), metric_named("macro_f1")
    assert (found.base, found.value) == pytest.approx([metric(e, targets) for e in (base, arm)])
    by_fold = fmean(metric(base[fold::5], targets[fold::5]) for fold in range(5))
    assert by_fold > found.base + 0.05


def test_a_correlation_is_not_lowered_by_the_folds_models_having_other_scales():
    random = np.random.default_rng(0)
    guess = (targets := random.normal(size=1000)) + random.normal(size=1000)
    shifted = guess + np.arange(1000) % 5
    found = in_folds("pearson", targets, guess, shifted)
    assert (
        found.value
        == pytest.approx(found.base)
        == pytest.approx(stats.pearsonr(guess, targets)[0], abs=0.005)
    )
    assert stats.pearsonr(shifted, targets)[0] < found.value - 0.1


def test_for_an_error_less_is_better_and_the_margin_is_in_its_units():
    random = np.random.default_rng(0)
    dev, formula = one_task("rmse", truth := 100 * random.normal(size=500))
    pairs = [
        Round(*(split_half(dev, truth + size * random.normal(size=500)) for size in (100, 50)))
        for _ in range(5)
    ]
    score, task = Judge(1, 0.01).verdicts(compare(pairs, ["task"], formula, dev, Design()), Look(5))
    assert (score.delta > 0 > task.delta, score.verdict, task.verdict) == (True, "better", "better")
    assert (task.margin, task.worst) == (pytest.approx(truth.std() / 100), max(task.by_trial))


def test_halves_that_choose_for_each_other_have_the_variance_that_is_allowed_for():
    random = np.random.default_rng(0)
    factors = []
    for candidates in (2, 3, 5, 10):
        halves = random.normal(size=(2, 100_000, candidates))
        chosen = np.take_along_axis(halves, halves[::-1].argmax(axis=2, keepdims=True), axis=2)
        factors.append(chosen.sum(axis=0).var() / 2)
    assert 1.3 < max(factors) < effects._CHOOSING


@pytest.mark.parametrize("trials", [3, 5, 10])
@pytest.mark.parametrize("seed_share", [0.1, 0.5, 0.9])
def test_one_comparison_keeps_its_level_where_simpler_tests_do_not(trials, seed_share):
    random, rejected = np.random.default_rng(trials), []
    for _ in range(2000):
        rows = np.sqrt(1 - seed_share)
        values = random.normal(0, rows) + random.normal(0, np.sqrt(seed_share * trials), trials)
        found = Difference(values.mean(), trials, values.var(ddof=1), rows**2, 0, 500)
        seeds_alone = intervals._t(trials - 1, 0.05) * np.sqrt(found.between_trials / trials)
        widths = [found.half_width(0.05, Look(trials)), seeds_alone, 1.96 * rows]
        rejected.append(abs(found.delta) > np.array(widths))
    ours, *simpler = np.mean(rejected, axis=0)
    assert ours < 0.05
    assert max(simpler) > 0.1


def studies(bert, name, noise, gain, count):
    scenario = calibration.SCENARIOS[name]
    plans = calibration.plans_for(scenario, str(bert))
    return list(calibration.simulate(scenario, plans, calibration.NOISES[noise], gain, count))


@pytest.mark.slow
def test_whole_studies_with_skewed_seeds_seldom_say_anything_false(bert):
    assert fmean(e.is_false for e in studies(bert, "skewed seeds", "seeds", 0.01, 200)) <= 0.05


@pytest.mark.slow
def test_folds_hold_their_level_and_would_not_without_the_allowance_for_train_rows(
    bert, monkeypatch
):
    def raw_errors():
        found = studies(bert, "five folds, six rounds", "dev rows", 0, 25)
        return fmean(e.p_raw < 0.05 for each in found for e in each.shown if e.metric != "score")

    assert raw_errors() <= 0.05
    monkeypatch.setattr(Design, "dependence", 1.0)
    assert raw_errors() > 0.08


def test_whole_studies_find_what_is_there(bert):
    found = studies(bert, "the defaults", "mixed", 0.05, 10)
    verdicts = [e.verdict for study in found for e in study.history.effects if e.metric == "score"]
    assert verdicts.count("better") >= 36
