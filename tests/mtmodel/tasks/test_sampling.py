from collections import Counter

import numpy as np
import pytest

from mtmodel.tasks.sampling import SAMPLERS, BatchSampler

SIZES = {"big": 1000, "small": 43}


def epochs_of(sampling, epochs=1, cap=None, seed=0, sizes=SIZES, batch_sizes=(16, 8)):
    sampler = BatchSampler(SAMPLERS[sampling](), sizes, batch_sizes, [epochs], cap, seed)
    return [
        [sampler.rows(step) for step in sampler.steps(range(epoch, epoch + 1))]
        for epoch in range(1, epochs + 1)
    ]


def rows_of(steps, task):
    return [row for step in steps for row in step.get(task, np.array([])).tolist()]


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_an_epoch_draws_as_many_examples_as_there_are(sampling):
    for steps in epochs_of(sampling, epochs=3):
        assert sum(len(rows) for step in steps for rows in step.values()) == 1043
        assert {len(step) for step in steps} == {2 if sampling == "joint" else 1}


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_rows_follow_from_the_seed_and_the_step_alone(sampling):
    def rows(seed, order):
        sampler = BatchSampler(SAMPLERS[sampling](), SIZES, (16, 8), [2], None, seed)
        return {step: str(sampler.rows(step)) for step in order}

    assert rows(1, range(80)) == rows(1, reversed(range(80))) != rows(2, range(80))


def test_proportional_is_mt_dnns_shuffled_batches():
    first, second = epochs_of("proportional", epochs=2)
    for steps in (first, second):
        for task, size in SIZES.items():
            assert sorted(rows_of(steps, task)) == list(range(size))
        batches = Counter((task, len(rows)) for step in steps for task, rows in step.items())
        assert batches == {("big", 16): 62, ("big", 8): 1, ("small", 8): 5, ("small", 3): 1}
    assert [list(step) for step in first] != [list(step) for step in second]
    assert rows_of(first, "big") != rows_of(second, "big")


def test_round_robin_alternates_and_repeats_the_small_task_evenly():
    (steps,) = epochs_of("round_robin")
    assert [task for step in steps[:4] for task in step] == ["big", "small", "big", "small"]
    repeats = Counter(rows_of(steps, "small")).values()
    assert len(repeats) == 43 and max(repeats) - min(repeats) <= 1


def test_annealed_goes_from_proportional_towards_even():
    sizes = {"big": 90_000, "small": 10_000}
    epochs = epochs_of("annealed", epochs=3, sizes=sizes, batch_sizes=(10, 10))
    for steps, alpha in zip(epochs, (1.0, 0.6, 0.2), strict=True):
        share = np.mean(["small" in step for step in steps])
        assert share == pytest.approx(1 / (1 + 9**alpha), abs=0.015)


@pytest.mark.parametrize("sampling", SAMPLERS)
def test_capped_epochs_go_on_to_new_rows(sampling):
    epochs = epochs_of(sampling, epochs=4, cap=10)
    assert [len(steps) for steps in epochs] == [10] * 4
    rows = [row for steps in epochs for row in rows_of(steps, "big")]
    assert len(set(rows)) == len(rows)
