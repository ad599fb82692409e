"""Which settings are said to matter."""

import numpy as np
import pytest

from orchestrator.stats.importance import settings_that_matter


def draw(random, count):
    optimizer = random.choice(["adamw", "sgd"], count).tolist()
    return {
        "lr": random.random(count).tolist(),
        "pooling": random.choice(["cls", "mean", "max"], count).tolist(),
        "optimizer": optimizer,
        "momentum": [random.random() if each == "sgd" else None for each in optimizer],
    }


def matter(settings, scores, moves=None, seed_variance=0.0):
    moves = np.zeros((len(scores), 1)) if moves is None else moves
    return settings_that_matter(settings, np.column_stack([scores, moves]), seed_variance)


@pytest.mark.parametrize("count", [8, 20])
def test_pure_noise_gives_a_claim_in_at_most_one_search_of_twenty(count):
    random = np.random.default_rng(0)
    claims = [matter(draw(random, count), random.standard_t(2, count)) for _ in range(200)]
    assert sum(map(bool, claims)) <= 15  # 5%, and the luck of 200 draws


@pytest.mark.parametrize("shape", [lambda lr: lr, lambda lr: -4 * (lr - 0.5) ** 2])
def test_a_trend_or_a_peak_is_found_and_a_smaller_effect_behind_it(shape):
    random, found = np.random.default_rng(0), []
    for _ in range(20):
        settings = draw(random, 40)
        scores = shape(np.array(settings["lr"])) + 0.25 * (np.array(settings["pooling"]) == "cls")
        found.append(matter(settings, scores + random.normal(0, 0.05, 40)))
    assert all("lr" in each for each in found)
    assert sum(sorted(each) == ["lr", "pooling"] for each in found) >= 17


def test_a_setting_that_only_goes_with_a_real_one_is_not_claimed():
    lr = np.linspace(0, 1, 30)
    settings = {"lr": lr.tolist(), "pooling": np.where(lr > 0.5, "cls", "max").tolist()}
    assert matter(settings, lr + np.random.default_rng(0).normal(0, 0.05, 30)) == ["lr"]


def test_a_steady_gain_within_the_noise_of_dev_rows_or_seeds_is_not_claimed():
    is_high = np.arange(16) >= 8
    settings = {"lr": (is_high * 1.0).tolist()}

    def gain_of(right, wrong):
        rows = np.outer(is_high, [1] * right + [-1] * wrong) / 836
        return 0.742 + rows.sum(axis=1), -rows

    assert matter(settings, *gain_of(4, 1)) == []
    assert matter(settings, *gain_of(40, 10)) == ["lr"]
    assert matter(settings, *gain_of(40, 10), seed_variance=0.1**2) == []


def test_settings_with_one_value_or_one_configuration_and_equal_scores():
    settings = {"a": [1.0] * 8, "b": ["x", *[None] * 7], "c": [*range(8)]}
    assert matter(settings, np.full(8, 0.7)) == []
