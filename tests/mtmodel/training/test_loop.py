import dataclasses

import numpy as np
import pytest
import scipy.stats
import torch
from support import CPU, NO_DROPOUT, ROWS, Recorder, distance, outputs_for, weights_of
from torch.nn import functional
from transformers import BertModel

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.config.execution import Execution
from mtmodel.config.settings import TaskSettings, TrialSettings
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.bert_family import checkpoint_names
from mtmodel.optim.balancers import BALANCERS
from mtmodel.training.reports import Diverged
from mtmodel.training.scoring import outputs_of

PLAIN_SGD = {"optimizer": "sgd", "lr": 0.1, "schedule": "constant", "warmup": 0.0, **NO_DROPOUT}


def test_joint_training_equals_a_plain_loop_over_transformers(lab, bert):
    settings = {"steps_per_epoch": 4, "weight_decay": 0.0, "clip": 0.5, "per_task.sts.weight": 3}
    training = lab.training(PLAIN_SGD | settings | {"per_task.sts.loss": "mse"})
    theirs = BertModel.from_pretrained(bert).eval()
    heads = {task: head.layers for task, head in lab.training(settings).model.head_of.items()}
    parameters = [*theirs.parameters(), *(p for head in heads.values() for p in head.parameters())]
    optimizer = torch.optim.SGD(parameters, lr=0.1)
    losses = {
        "sst": lambda out, y: functional.cross_entropy(out, y.long()),
        "para": lambda out, y: functional.binary_cross_entropy_with_logits(out[:, 0], y),
        "sts": lambda out, y: 3 * functional.mse_loss(out[:, 0], y),
    }
    for step in range(4):
        optimizer.zero_grad()
        for task, rows in training.sampler.rows(step).items():
            split = lab.tasks[task].train
            texts = [[column[row] for row in rows] for column in split.texts]
            batch = lab.encoder.tokenizer(*texts, padding=True, return_tensors="pt")
            mask = batch["attention_mask"][..., None]
            pooled = (theirs(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
            targets = torch.tensor(split.targets[rows]).float()
            losses[task](heads[task].eval()(pooled), targets).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()
    expected = {
        key: torch.cat([theirs.get_parameter(name) for name in checkpoint_names(key)])
        for key in lab.encoder.weights
    }
    assert distance(training.model.encoder.state_dict(), expected) > 1e-3
    training.run()
    assert distance(training.model.encoder.state_dict(), expected) < 1e-6


def test_the_loop_learns(lab):
    reports = lab.train({"epochs": 25, "lr": 1e-2, **NO_DROPOUT}).observer.reports
    assert reports[-1].loss["sst"] < reports[0].loss["sst"] / 3
    assert reports[-1].loss["para"] < reports[0].loss["para"] / 3
    assert sum(reports[0].examples.values()) == sum(train for train, _ in ROWS.values())


BASE = {"head_layers": 2, "frozen_epochs": 1, "steps_per_epoch": 4, "warmup": 0.3}
CHANGES = {
    "pretrain_tasks": ["para"],
    "norm": "pre",
    "pooling": "max",
    "pair": "concat",
    "head_layers": 3,
    "head_width": 9,
    "head_activation": "tanh",
    "train_tasks": ["sst", "sts"],
    "sampling": "round_robin",
    "balancing": "pcgrad",
    "optimizer": "yogi",
    "lr": 2e-3,
    "weight_decay": 0.5,
    "schedule": "constant",
    "warmup": 0.0,
    "clip": 0.01,
    "frozen_epochs": 2,
    "frozen_lr": 1e-2,
    "epochs": 2,
    "steps_per_epoch": 3,
    "batch_size": 5,
    "dropout": 0.5,
    "encoder_dropout": 0.0,
    "max_length": 10,
    "precision": "bf16",
    "seed": 1,
    "head_lr": 1e-2,
    "layer_decay": 0.5,
    "frozen_layers": 1,
    "swap_pairs": True,
    "rdrop": 1.0,
    "dropout_seed": 1,
}
OF_CLASSES = {"class_weights", "threshold"}  # test_label_keys.py tries these
TASK_CHANGES = {
    key: CHANGES.get(key) for key in TaskSettings.model_fields if key not in OF_CLASSES
} | {
    "weight": 2.0,
    "loss": "mse",
}


def test_every_key_is_tried_below():
    elsewhere = {"pretrain_epochs", "pretrain_lr"}  # test_pretraining.py
    elsewhere |= {"lora_rank", "lora_alpha"}  # test_lora.py
    elsewhere |= {"averaging", "encoder", "paced_by", "per_task", "variants"}
    assert {*CHANGES, *OF_CLASSES, *elsewhere} == set(TrialSettings.model_fields)


@pytest.mark.parametrize(
    ("key", "value"),
    [*CHANGES.items(), *((f"per_task.sts.{key}", value) for key, value in TASK_CHANGES.items())],
)
def test_every_key_changes_the_encoder_that_is_trained(lab, key, value):
    def words(settings):
        return lab.train(settings).model.encoder.words.weight

    assert torch.equal(words(BASE), words(BASE))
    assert not torch.equal(words(BASE), words(BASE | {key: value}))


@pytest.mark.parametrize(
    ("base", "idle"),
    [
        ({}, {"frozen_lr": 0.5}),
        ({}, {"head_width": 3, "head_activation": "relu"}),
        ({}, {"head_layers": 2, **{f"per_task.{task}.head_layers": 1 for task in ROWS}}),
        ({}, {"per_task.sst.pair": "cosine"}),
        ({}, {"steps_per_epoch": 6}),
        ({"head_layers": 2}, {"head_width": 16}),
        ({}, {"head_lr": 1e-3, "per_task.sst.swap_pairs": True}),
        ({"pair": "cosine"}, {"swap_pairs": True}),
        ({"pair": "cosine", "train_tasks": ["sts"]}, {"head_lr": 0.5}),
        ({"frozen_layers": 1}, {"layer_decay": 0.5}),
        (NO_DROPOUT, {"rdrop": 1.0}),
        ({"epochs": 0, "frozen_epochs": 1}, {"averaging": 0.9, "frozen_layers": 5}),
        ({"pair": "cosine"}, {"per_task.sts.dropout": 0.5}),
        ({"epochs": 0, "frozen_epochs": 1}, {"lr": 0.5, "encoder_dropout": 0.5, "warmup": 0.5}),
        ({"train_tasks": ["sst"]}, {"sampling": "annealed", "balancing": "pcgrad"}),
        ({"train_tasks": ["sst"]}, {"per_task.sts.weight": 5.0}),
    ],
)
def test_a_setting_with_no_effect_is_left_out(lab, base, idle):
    assert lab.config(base) == lab.config(base | idle)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"balancing": "pcgrad", "sampling": "proportional"}, "needs sampling: joint"),
        ({"per_task.sst.loss": "bce"}, "sst cannot have loss: bce: it has 5 classes"),
        ({"per_task.sts.loss": "ce"}, "regression"),
        ({"pair": "cosine", "per_task.para.loss": "ce"}, "para cannot have pair: cosine"),
        ({"epochs": 0}, "both 0"),
        ({"frozen_layers": 2}, "none of the encoder's 2 layers"),
        ({"per_task.sts.loss": "ordinal"}, "regression"),
        ({"max_length": 129}, "128 positions"),
        ({"train_tasks": ["sts"], "pair": "cosine", "frozen_epochs": 1}, "train nothing"),
    ],
)
def test_impossible_settings_name_the_cause(lab, settings, message):
    with pytest.raises(ImpossibleSettings, match=message):
        lab.config(settings)


@pytest.mark.parametrize("balancing", ["sum", "uncertainty", "pcgrad", "mgda", "famo", "gradnorm"])
def test_the_frozen_phase_trains_heads_alone_with_the_encoder_in_eval_mode(lab, balancing):
    settings = {"frozen_epochs": 2, "pooling": "pooler", "per_task.sts.pair": "cosine"}
    settings["balancing"] = balancing
    before = weights_of(lab.training(settings))
    frozen = lab.train(settings, stop_after=2)
    after = weights_of(frozen)
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert moved == {name for name in before if name.startswith("heads.")}
    assert "sts" not in frozen.observer.reports[0].examples
    noisy = lab.train(settings | {"encoder_dropout": 0.9}, stop_after=2)
    assert distance(weights_of(noisy), after) == 0
    tuned = weights_of(lab.train(settings))
    assert not any(torch.equal(before[name], tuned[name]) for name in before)


def test_a_step_of_one_task_leaves_the_other_heads_alone(lab):
    training = lab.training({"sampling": "round_robin", "steps_per_epoch": 1, "weight_decay": 0.1})
    before = weights_of(training)
    training.run()
    after = weights_of(training)
    moved = {
        name.split(".")[1]
        for name in before
        if name.startswith("heads.")
        if not torch.equal(before[name], after[name])
    }
    assert moved == {"0"}


@pytest.mark.parametrize("stop_after", [1, 2, 3])
@pytest.mark.parametrize("optimizer", ["adamw", "yogi", "sgd"])
def test_going_on_from_a_checkpoint_equals_an_unbroken_run(lab, optimizer, stop_after):
    settings = {"frozen_epochs": 2, "epochs": 2, "optimizer": optimizer, "balancing": "uncertainty"}
    unbroken = lab.train(settings)
    stopped = lab.train(settings, stop_after=stop_after)
    resumed = lab.training(settings, checkpoints=stopped.checkpoints)
    resumed.run(epochs_done=stop_after)
    assert distance(weights_of(resumed), weights_of(unbroken)) == 0
    assert distance(weights_of(stopped), weights_of(unbroken)) > 0
    assert [report.epoch for report in resumed.observer.reports] == [*range(stop_after + 1, 5)]


class Killer(Recorder):
    def __init__(self, at):
        super().__init__()
        self.at = at

    def progress(self, epochs_done):
        if epochs_done > self.at:
            raise KeyboardInterrupt


@pytest.mark.parametrize("killed_at", [0.5, 1.1, 1.5, 2.9])
def test_a_trial_killed_within_an_epoch_loses_only_the_steps_since_its_checkpoint(lab, killed_at):
    settings = {"frozen_epochs": 1, "epochs": 2, "balancing": "pcgrad", "averaging": 0.8}
    eager = Worker(CPU, Execution(checkpoint_every=0))
    unbroken, killed = lab.train(settings), lab.training(settings, worker=eager)
    killed.observer = Killer(killed_at)
    with pytest.raises(KeyboardInterrupt):
        killed.run()
    resumed, steps = lab.training(settings, checkpoints=killed.checkpoints), []
    resumed.observer.progress = steps.append
    resumed.run(epochs_done=int(killed_at))
    assert 0 < steps[0] - killed_at <= 1 / 6 + 1e-9  # the very step that was cut short
    assert distance(weights_of(resumed), weights_of(unbroken)) == 0
    for ours, theirs in zip(
        resumed.observer.reports, unbroken.observer.reports[int(killed_at) :], strict=True
    ):
        assert (ours.dev, ours.examples, ours.notes) == (theirs.dev, theirs.examples, theirs.notes)
        assert ours.loss == pytest.approx(theirs.loss)


@pytest.mark.parametrize("sampling", ["joint", "proportional", "round_robin", "annealed"])
def test_a_task_paced_by_others_sees_the_rows_that_it_would_see_beside_them(lab, sampling):
    def sst_rows(settings):
        training = lab.begun({"sampling": sampling, "steps_per_epoch": 5, "epochs": 2} | settings)
        steps = training.sampler.steps(range(1, 3))
        return [training.rows_of(step).get("sst", np.array([])).tolist() for step in steps]

    alone = {"train_tasks": ["sst"]}
    assert sst_rows(alone | {"paced_by": list(ROWS)}) == sst_rows({})
    assert (sst_rows(alone) == sst_rows({})) == (sampling == "joint")


def test_pcgrad_reports_how_often_each_pair_of_tasks_conflicts(lab):
    (report,) = lab.train({"balancing": "pcgrad"}).observer.reports
    pairs = ["para/sst", "para/sts", "sst/sts"]
    assert set(report.notes) == {
        f"{kind}/{pair}" for kind in ("conflict", "cosine") for pair in pairs
    } | {f"weight/{task}" for task in ROWS}
    assert 0 < sum(report.notes[f"conflict/{pair}"] for pair in pairs) < 3
    assert lab.train({}).observer.reports[0].notes == {}


@pytest.mark.parametrize("balancing", BALANCERS)
def test_divergence_is_raised_before_the_weights_are_spoilt(lab, balancing):
    settings = PLAIN_SGD | {"lr": 1e20, "clip": None, "per_task.sts.loss": "mse"}
    training = lab.training(settings | {"balancing": balancing})
    with pytest.raises(Diverged, match="step"):
        training.run()
    assert all(tensor.isfinite().all() for tensor in weights_of(training).values())


def test_a_model_that_breaks_in_its_last_step_has_diverged(lab):
    with pytest.raises(Diverged, match="output"):
        lab.train(PLAIN_SGD | {"lr": 1e30, "clip": None, "steps_per_epoch": 1})


def test_dev_metrics_cover_every_row_once(lab, monkeypatch):
    monkeypatch.setattr("mtmodel.training.encoding._TOKENS_ON_A_CPU", 100)
    training = lab.train({})
    model, (report,) = training.model, training.observer.reports

    def one_by_one(task):
        split = lab.trial_inputs.tokens[task].dev
        inputs = (model.sequences(task, split, np.array([row])) for row in range(len(split)))
        return torch.cat(
            [outputs_for(model, {task: each})[task] for each in inputs]
        ).detach(), split.targets

    outputs, targets = one_by_one("sst")
    assert report.dev["sst"] == np.mean(outputs.argmax(1).numpy() == targets)
    outputs, targets = one_by_one("sts")
    expected = scipy.stats.pearsonr(outputs[:, 0].sigmoid(), targets).statistic
    assert report.dev["sts"] == pytest.approx(expected, abs=1e-5)


def test_constant_predictions_count_as_zero_and_are_reported(lab):
    # An untrained head stays below the lowest label, to which predictions are clipped.
    training = lab.training({"per_task.sts.loss": "mse", "steps_per_epoch": 1})
    training.model.head_of["sts"].layers[-1].bias.data.fill_(-50)
    training.run()
    (report,) = training.observer.reports
    assert report.dev["sts"] == 0
    assert "sts" in report.constant


def test_bf16_is_close_to_fp32_but_not_the_same(lab):
    model = lab.training({}).model
    split = lab.trial_inputs.tokens["sts"].dev
    exact = outputs_of(model, "sts", split, Worker(CPU))
    model.config = dataclasses.replace(model.config, precision="bf16")
    assert 0 < (outputs_of(model, "sts", split, Worker(CPU)) - exact).abs().max() < 0.05
