"""Rates by layer, weight averaging, the ordinal loss, swapped pairs and R-Drop."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import CPU, NO_DROPOUT, Lab, distance, weights_of, write_foreign
from torch import distributions

from mtmodel.common.transfer import to_device
from mtmodel.distributed import Worker
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import LOSSES
from mtmodel.nn.pooling import POOLINGS, Mean
from mtmodel.training.checkpoints import load_tensors
from mtmodel.training.scoring import outputs_of

ONE_SGD_STEP = {"optimizer": "sgd", "lr": 0.1, "warmup": 0.0, "steps_per_epoch": 1, **NO_DROPOUT}
ONE_SGD_STEP |= {"clip": None, "weight_decay": 0.0}
FIVE = Labels(classes=("0", "1", "2", "3", "4"))


def moves(lab, settings):
    before = weights_of(lab.training(ONE_SGD_STEP | settings))
    after = weights_of(lab.train(ONE_SGD_STEP | settings))
    return {name: after[name] - before[name] for name in before}


@pytest.mark.parametrize("which", ["lab", "roberta_lab", "mpnet_lab"])
@pytest.mark.parametrize(
    ("settings", "multiples"),
    [
        ({"head_lr": 0.3}, (1, 1, 1, 3)),
        ({"layer_decay": 0.5}, (0.25, 0.5, 1, 1)),
        ({"frozen_layers": 1, "layer_decay": 0.5}, (0, 0, 1, 1)),
    ],
)
def test_each_depth_moves_at_its_multiple_of_the_rate(request, which, settings, multiples):
    lab = request.getfixturevalue(which)
    plain, scaled = moves(lab, {}), moves(lab, settings)
    for name, move in plain.items():
        is_head = name.startswith("heads.")
        depth = 3 if is_head else 1 if ".0." in name else 2 if ".1." in name else 0
        torch.testing.assert_close(scaled[name], multiples[depth] * move, atol=1e-6, rtol=1e-3)
    assert distance(plain, scaled) > 1e-3


@pytest.mark.parametrize(
    ("family", "late"),
    [("deberta-v2", ()), ("distilbert", ()), ("modernbert", ("final_norm",)), ("mpnet", ())],
)
def test_frozen_layers_take_with_them_all_that_feeds_them(task_file, tmp_path, family, late):
    lab = Lab(task_file, write_foreign(tmp_path / family, task_file.parent, family), tmp_path)
    moved = [name for name, move in moves(lab, {"frozen_layers": 1}).items() if move.any()]
    others = [name for name in moved if ".1." not in name and not name.startswith("heads.")]
    assert any(".1." in name for name in moved if name.startswith("encoder."))
    assert {name.replace("inner.", "").split(".")[1] for name in others} == set(late)


def test_the_average_has_the_latest_buffers(lab):
    class Counting(Mean):
        def __init__(self, width):
            super().__init__(width)
            self.register_buffer("steps", torch.zeros(()))

        def forward(self, *arguments):
            self.steps += self.training
            return super().forward(*arguments)

    with patch.dict(POOLINGS, counting=Counting):
        training = lab.train({"pooling": "counting", "averaging": 0.9, "steps_per_epoch": 3})
    assert load_tensors(training.checkpoints.weights_file(1))[0]["heads.0.pooling.steps"] == 3


PACED = {"train_tasks": ["sts"], "paced_by": ["sst", "para"], "sampling": "round_robin"}


@pytest.mark.parametrize("tasks", [{}, PACED])
def test_the_average_of_all_steps_is_what_is_scored_and_saved(lab, tasks):
    settings = {"lr": 1e-2, "epochs": 2} | tasks
    plain, steps = lab.training(settings), []
    plain.observer.progress = lambda _: steps.append(weights_of(plain))
    plain.run()
    shares = 0.8 ** torch.arange(len(steps) - 1, -1, -1.0)
    expected = {
        name: sum(share * step[name] for share, step in zip(shares, steps, strict=True))
        / shares.sum()
        for name in steps[0]
    }
    averaged = lab.train(settings | {"averaging": 0.8})
    saved = load_tensors(averaged.checkpoints.weights_file(2))[0]
    assert distance(saved, expected) < 1e-5 < 1e-3 < distance(saved, steps[-1])
    assert distance(weights_of(averaged), steps[-1]) == 0
    plain.model.load_state_dict(saved)
    outputs = outputs_of(plain.model, "sts", plain.tokens["sts"].dev, Worker(CPU))
    values = plain.model.head_of["sts"].loss.predict(outputs).numpy()
    assert np.array_equal(values, averaged.checkpoints.predictions(2)["sts"].values)
    assert not np.array_equal(values, plain.checkpoints.predictions(2)["sts"].values)


def test_the_ordinal_loss_is_the_log_loss_of_each_threshold():
    outputs, targets = torch.randn(20, 5, dtype=torch.float64), torch.arange(20.0) % 5
    chances = outputs.softmax(1)
    expected = sum(
        torch.nn.functional.binary_cross_entropy(
            chances[:, at + 1 :].sum(1), (targets > at).double(), reduction="none"
        )
        for at in range(4)
    )
    torch.testing.assert_close(LOSSES["ordinal"](FIVE)(outputs, targets), expected)
    misses, label = 200 * torch.eye(5)[[1, 4]], torch.zeros(2)
    near, far = LOSSES["ordinal"](FIVE)(misses, label)
    assert near < far < torch.inf and len(set(LOSSES["ce"](FIVE)(misses, label).tolist())) == 1


def test_the_ordinal_loss_needs_labels_with_an_order():
    assert LOSSES["ordinal"](Labels(classes=("-1", "0.5", "10"))).validation_error() is None
    assert "numbers" in LOSSES["ordinal"](Labels(classes=("high", "low", "mid"))).validation_error()


@pytest.mark.parametrize("pair", ["cross", "concat"])
def test_about_half_of_the_pairs_are_swapped_and_keep_their_labels(lab, pair):
    training = lab.begun({"pair": pair, "swap_pairs": True})
    split, swaps = lab.tasks["sts"].train, []
    for step in range(60):
        row = step % 3
        ((batch,),) = training.trainer.batch(step, {"sts": np.array([row])}).gradients
        texts, tokenizer = [column[row] for column in split.texts], lab.encoder.tokenizer
        orders = [
            tokenizer(a, b).input_ids
            if pair == "cross"
            else tokenizer(a).input_ids + tokenizer(b).input_ids
            for a, b in (texts, texts[::-1])
        ]
        swaps.append(orders.index(batch.texts.packed.ids.tolist()))
        assert batch.tasks["sts"].targets.item() == pytest.approx(split.targets[row])
    assert 20 < sum(swaps) < 40


@pytest.mark.parametrize(
    ("loss", "labels", "distribution"),
    [
        ("ce", FIVE, lambda outputs: distributions.Categorical(logits=outputs[:, None])),
        ("bce", Labels(classes=("0", "1")), lambda out: distributions.Bernoulli(logits=out)),
        ("mse", Labels(), lambda outputs: distributions.Normal(outputs, 1.0)),
    ],
)
def test_rdrop_is_the_mean_of_both_divergences(loss, labels, distribution):
    loss = LOSSES[loss](labels)
    first, second = torch.randn(2, 7, loss.outputs, dtype=torch.float64)
    p, q = distribution(first), distribution(second)
    both = distributions.kl_divergence(p, q) + distributions.kl_divergence(q, p)
    torch.testing.assert_close(loss.disagreement(first, second), both[:, 0] / 2)


@pytest.mark.parametrize("pair", ["cross", "enhanced"])
def test_rdrop_compares_two_passes_over_the_same_row(lab, pair):
    def loss(rdrop, drops):
        training = lab.begun({"pair": pair, "rdrop": rdrop, "swap_pairs": True})
        ((batch,),) = to_device(training.trainer.batch(0, training.rows_of(0)), CPU).gradients
        torch.manual_seed(0)
        return training.objective.train(drops)(batch)[0].item()

    assert loss(100.0, drops=False) == pytest.approx(loss(0.0, drops=False), abs=1e-5)
    assert loss(100.0, drops=True) > loss(1.0, drops=True) + 0.01
