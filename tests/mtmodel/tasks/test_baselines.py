"""Every metric's baseline, against all the constant predictions that there are."""

import itertools

import numpy as np
import pytest

from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tags import NO_WORD, TagSet

LABELS = 4


def classes(random, rows, count):
    targets = random.choice(count, rows, p=random.dirichlet(np.ones(count)))
    return targets.astype(float), np.arange(count)


def label_sets(random, rows, _):
    targets = random.random((rows, LABELS)) < random.random(LABELS) ** 2
    every = np.array(list(itertools.product((0, 1), repeat=LABELS)), np.uint8)
    return targets.astype(np.uint8), every


def numbers(random, rows, _):
    targets = random.lognormal(size=rows)
    return targets, [*targets, targets.mean(), *np.linspace(-1, targets.max(), 50)]


def tags(random, rows, _):
    """Each sentence has an O, so that no one tag for all its words gets a span right."""
    codes = TagSet.of(["O", "I-a", "I-b"]).codes
    targets = random.choice(codes, (rows, 3))
    targets[:, :2] = codes[1], codes[0]
    targets[:, 2] = np.where(random.random(rows) < 0.3, NO_WORD, targets[:, 2])
    return targets, codes[:, None].repeat(3, axis=1)


def lists(random, rows, _):
    return random.integers(3, size=(rows, 2)).astype(float), [-1.0, 0.0, 2.0]


DRAWS = {"classification": classes, "multilabel": label_sets, "regression": numbers}
DRAWS |= {"tagging": tags, "ranking": lists, "mlm": classes}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, each in KINDS.items() for name in each.metrics]
)
def test_no_constant_prediction_beats_the_baseline_and_one_reaches_it(kind, name):
    metric, random = KINDS[kind].metrics[name], np.random.default_rng(0)
    for _ in range(60):
        rows, count = random.integers(2, 30), 2 if name == "f1" else random.integers(2, 6)
        targets, constants = DRAWS[kind](random, rows, count)
        values = [metric(np.repeat([each], rows, axis=0), targets) for each in constants]
        best = min(values) if metric.is_error else max(values)
        assert metric.baseline(targets) == pytest.approx(best, abs=1e-12)
