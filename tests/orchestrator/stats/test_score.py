"""The score's formula."""

import numpy as np
import pytest

from orchestrator.stats.score import make_formula

METRICS = {"sst": "accuracy", "para": "accuracy", "sts": "pearson"}


@pytest.mark.parametrize(
    ("score", "value", "text"),
    [
        ("mean", 0.636, "(sst + para + sts) / 3"),
        ("course", 0.6915, "(sst + para + (sts + 1) / 2) / 3"),
        ({"sst": 2, "sts": 1}, 0.569, "(2 * sst + sts) / 3"),
        ({"para": 1}, 0.721, "para"),
    ],
)
def test_score_formulas(score, value, text):
    formula = make_formula(score, METRICS, {})
    assert formula({"sst": 0.520, "para": 0.721, "sts": 0.667, "seconds": 9}) == pytest.approx(
        value
    )
    assert str(formula) == text


def test_an_error_counts_as_the_share_of_a_constant_guess_that_it_removes():
    prices = {"price": np.array([100.0, 300.0]), "age": np.array([1.0, 2.0, 9.0])}
    formula = make_formula("course", {"price": "rmse", "age": "mae"}, prices)
    assert str(formula) == "((1 - price / 100) + (1 - age / 2.667)) / 2"
    assert formula({"price": 0, "age": 0}) == 1
    assert formula({"price": 100, "age": 8 / 3}) == pytest.approx(0)
