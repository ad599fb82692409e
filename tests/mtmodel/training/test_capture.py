"""What makes a replayed step right, shown without a GPU. tests/gpu does the same on one."""

import dataclasses
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from replay import BUILT_IN, OF_KINDS, ON_THE_HOST, CpuGraphs, gpu_kernels
from support import CPU, NO_DROPOUT, distance, weights_of

from mtmodel.config.execution import Execution
from mtmodel.config.settings import VARIANTS
from mtmodel.distributed import Worker
from mtmodel.nn.losses import LOSSES, CrossEntropy
from mtmodel.nn.pooling import POOLINGS, Pooling
from mtmodel.training.capture import why_uncaptured
from mtmodel.training.checkpoints import load_tensors
from mtmodel.training.reports import Diverged

BASE = {"epochs": 2, "batch_size": 4, "lr": 1e-2, "warmup": 0.3, "weight_decay": 0.1}


def train(lab, settings, captured, recorder=CpuGraphs, **execution):
    with gpu_kernels(captured, recorder) as runners:
        training = lab.train(BASE | settings, worker=Worker(CPU, Execution(**execution)))
    return training, runners


def assert_same(first, second):
    saved = (each.checkpoints.weights_file(each.config.epochs) for each in (first, second))
    assert distance(*(load_tensors(file)[0] for file in saved)) == 0
    assert distance(weights_of(first), weights_of(second)) == 0
    for ours, theirs in zip(first.observer.reports, second.observer.reports, strict=True):
        assert (ours.loss, ours.notes, ours.dev) == (theirs.loss, theirs.notes, theirs.dev)


def test_the_cases_cover_every_built_in_variant(lab, kinds_lab):
    used = {each for case in BUILT_IN.values() for each in lab.config(case).variants_used()}
    used |= {each for case in OF_KINDS.values() for each in kinds_lab.config(case).variants_used()}
    assert {(key, name) for key, names in VARIANTS.items() for name in names} - used == {
        ("head_activation", "gelu"),
        *(("balancing", name) for name in ON_THE_HOST),
    }


@pytest.mark.parametrize(
    ("name", "micro_batch_size"),
    [*((name, None) for name in BUILT_IN), ("recipe", 2), ("pcgrad", 3)],
)
def test_steps_replayed_on_other_batches_equal_the_real_ones(lab, name, micro_batch_size):
    plain, _ = train(lab, BUILT_IN[name], False, micro_batch_size=micro_batch_size)
    captured, runners = train(lab, BUILT_IN[name], True, micro_batch_size=micro_batch_size)
    assert all(each.failure is None and each._recorder.replays >= 8 for each in runners)
    assert_same(captured, plain)


@pytest.mark.parametrize("name", OF_KINDS)
def test_replays_are_right_for_tokens_and_lists_too(kinds_lab, name):
    captured, (runner,) = train(kinds_lab, OF_KINDS[name], True)
    assert runner.failure is None and runner._recorder.replays >= 8
    assert_same(captured, train(kinds_lab, OF_KINDS[name], False)[0])


def test_padding_the_read_tokens_changes_no_gradient(kinds_lab):
    settings = BASE | NO_DROPOUT | {"optimizer": "sgd", "steps_per_epoch": 4, "max_length": 12}
    padded, plain = train(kinds_lab, settings, False)[0], kinds_lab.train(settings)
    assert distance(weights_of(padded), weights_of(plain)) < 1e-6
    assert distance(weights_of(kinds_lab.training(settings)), weights_of(plain)) > 1e-3


def test_lora_is_replayed_on_the_bf16_copies(lab):
    settings = BUILT_IN["lora"] | BUILT_IN["bf16"] | {"balancing": "pcgrad"}
    captured, (runner,) = train(lab, settings, True)
    assert runner.failure is None and runner._recorder.replays >= 8
    assert_same(captured, train(lab, settings, False)[0])


def test_class_weights_need_no_copy_from_the_host(lab, monkeypatch):
    labels = dataclasses.replace(lab.tasks["sst"].labels, weights=(0.5, 1.0, 2.0, 1.0, 0.5))
    monkeypatch.setitem(lab.tasks, "sst", dataclasses.replace(lab.tasks["sst"], labels=labels))
    captured, (runner,) = train(lab, {}, True)
    assert runner.failure is None
    assert_same(captured, train(lab, {}, False)[0])


class StaleGraphs(CpuGraphs):
    """Its replays draw the same dropout masks every time."""

    def record(self, function):
        replay, result = super().record(function)
        return lambda: (torch.manual_seed(0), replay()), result


@pytest.mark.parametrize("name", ["bf16", "famo", "gradnorm"])
def test_a_wrong_replay_is_noticed_undone_and_logged(lab, caplog, name):
    captured, (runner,) = train(lab, BUILT_IN[name], True, StaleGraphs)
    assert runner._recorder.replays == 1
    assert "without CUDA graphs: its first replay differed" in caplog.text
    assert_same(captured, train(lab, BUILT_IN[name], False)[0])


def test_a_trial_whose_graphs_would_not_fit_runs_uncaptured(lab, caplog):
    with patch.object(CpuGraphs, "has_room", return_value=False):
        captured, (runner,) = train(lab, {}, True)
    assert not runner.captures and "too little free memory" in caplog.text
    assert_same(captured, train(lab, {}, False)[0])


def test_no_graph_outlives_a_trial_that_fails(lab):
    with gpu_kernels(captured=True) as runners:
        training = lab.training(BASE)
        with patch.object(training, "_end_epoch", side_effect=OSError), pytest.raises(OSError):
            training.run()
    assert runners[0].captures and not runners[0].graphs


def test_without_that_check_such_replays_would_train_another_model(lab):
    with patch("torch.allclose", return_value=True):
        captured, _ = train(lab, {}, True, StaleGraphs)
    assert distance(weights_of(captured), weights_of(train(lab, {}, False)[0])) > 1e-3


@pytest.fixture
def plugin():
    added = []

    def add(registry, variant, **options):
        registry.register("mine", **options)(variant)
        added.append(registry)

    yield add
    for registry in added:
        registry.remove("mine")


class Peeking(CrossEntropy):
    def __call__(self, outputs, targets):
        return super().__call__(outputs, targets) / (1 + targets.max().item())


def test_a_plugin_that_breaks_its_promise_runs_uncaptured(lab, plugin, caplog):
    plugin(LOSSES, Peeking, capturable=True)
    captured, (runner,) = train(lab, {"per_task.sst.loss": "mine"}, True)
    assert runner._recorder.replays == 0 and "the capture failed" in caplog.text
    assert_same(captured, train(lab, {"per_task.sst.loss": "mine"}, False)[0])


class Gated(Pooling):
    def __init__(self, width):
        super().__init__(width)
        self.gate = torch.nn.Linear(width, 1)

    def forward(self, hidden, lengths, encoder):
        owners = torch.repeat_interleave(lengths, output_size=len(hidden))
        sums = hidden.new_zeros(len(lengths), hidden.shape[1])
        return sums.index_add(0, owners, hidden * self.gate(hidden).sigmoid())


def test_a_capturable_plugin_is_captured_and_computes_what_it_does_alone(lab, plugin):
    plugin(POOLINGS, Gated, capturable=True)
    settings = {"pooling": "mine", "optimizer": "sgd"}
    captured, (runner,) = train(lab, settings, True)
    assert why_uncaptured(captured.model, captured.worker) is runner.failure is None
    POOLINGS.remove("mine")
    POOLINGS.register("mine")(Gated)
    alone, _ = train(lab, settings, False)
    assert "pooling: mine is a plug-in" in why_uncaptured(alone.model, alone.worker)
    assert distance(weights_of(captured), weights_of(alone)) < 1e-5


def test_what_cannot_be_captured_is_named(lab, huggingface_lab, roberta_lab):
    frugal = Worker(CPU, Execution(activation_checkpointing=True))
    assert "activation_checkpointing" in why_uncaptured(lab.training({}).model, frugal)
    assert "transformers' own" in why_uncaptured(huggingface_lab.training({}).model, Worker(CPU))
    assert why_uncaptured(roberta_lab.training({}).model, Worker(CPU)) is None
    for name in ON_THE_HOST:
        assert name in why_uncaptured(lab.training({"balancing": name}).model, Worker(CPU))


@pytest.mark.parametrize("optimizer", ["adamw", "yogi", "sgd"])
def test_a_replayed_step_that_is_not_finite_is_not_applied(lab, optimizer):
    with gpu_kernels(captured=True) as runners:
        training = lab.begun(BASE | {"optimizer": optimizer})
        trainer, rows = training.trainer, training.rows_of(0)
        assert all(trainer.step(0, rows)[0] for _ in range(3)) and runners[0].graphs
        before, batch = [each.clone() for each in runners[0]._step.state()], trainer.batch(0, rows)
        batch.gradients[0][0].tasks["sts"].targets[0] = torch.inf
        assert not trainer.runner(batch, seed=0)[0]
    assert all(map(torch.equal, before, runners[0]._step.state()))


def test_divergence_between_two_reads_names_its_step(lab):
    with gpu_kernels(captured=True), pytest.raises(Diverged, match="at step 2"):
        lab.train(BASE | {"optimizer": "sgd", "lr": 1e25, "clip": None, "warmup": 0.0})


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "bf16"])
def test_off_the_cpu_a_step_reads_no_value(lab, name, monkeypatch):
    """Meta tensors have no values, so whatever would wait for a GPU raises on them."""
    monkeypatch.setattr(torch, "autocast", lambda *_: nullcontext())  # it refuses them
    # torch's fused optimizers refuse them too. The recorder above has run those.
    settings = BUILT_IN[name] | {"optimizer": "yogi"}
    training = lab.begun(
        settings, worker=Worker(torch.device("meta"), Execution(micro_batch_size=5))
    )
    first = training.sampler.steps(training.config.phase_epochs()[-1][1]).start
    results = [
        training.trainer.step(step, training.rows_of(step)) for step in range(first, first + 2)
    ]
    with pytest.raises(RuntimeError, match="meta"):
        float(results[-1][0])
