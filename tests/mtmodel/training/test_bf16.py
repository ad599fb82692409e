"""The matrices' bf16 copies and the compiled step, against casting in each pass."""

from unittest.mock import patch

import pytest
import torch
from replay import gpu_kernels
from support import CPU, NO_DROPOUT, distance, weights_of

from mtmodel.common import hardware
from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.nn.linear import Linear
from mtmodel.training.model import MultiTaskModel

BF16 = {"precision": "bf16", "lr": 1e-2, "steps_per_epoch": 3, "epochs": 2, "weight_decay": 0.1}


@pytest.mark.parametrize(
    "settings",
    [{}, {"balancing": "pcgrad", "averaging": 0.8}, {"frozen_epochs": 1, "frozen_layers": 1}],
)
def test_copies_train_and_score_exactly_as_casts_do(lab, settings):
    kept = lab.train(BF16 | settings)
    with patch.object(MultiTaskModel, "refresh_copies"):
        cast = lab.train(BF16 | settings)
    assert all(layer.copy is not None for layer in kept.model.encoder.matrix_layers())
    assert distance(weights_of(kept), weights_of(cast)) == 0
    assert [each.dev for each in kept.observer.reports] == [e.dev for e in cast.observer.reports]
    with patch("mtmodel.distributed.engine.Engine._refresh_copies"):
        assert distance(weights_of(lab.train(BF16 | settings)), weights_of(cast)) > 1e-3


def test_loading_weights_drops_a_stale_copy():
    layer = Linear(2, 2)
    layer.refresh_copy()
    layer.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(torch.ones(2), layer.matrix()).tolist() == [1, 1]


def one_step_more(training):
    """The weights and the optimizer's state, after steps of which one is not finite."""
    trainer = training.trainer
    for step in range(3):
        batch = trainer.batch(step, training.rows_of(step))
        batch.gradients[0][0].tasks["sts"].targets[0] *= torch.nan if step == 1 else 1
        trainer.runner(batch, seed=step)
    layers = training.model.encoder.matrix_layers()
    assert all(torch.equal(layer.copy, layer.weight.bfloat16()) for layer in layers)
    return trainer.state().flat()


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("clip", [0.5, None])
def test_the_matrices_own_adamw_equals_torchs(lab, monkeypatch, is_compiled, clip):
    if not is_compiled:
        monkeypatch.setattr("mtmodel.optim.matrix_adamw.compiled", lambda function: function)
        monkeypatch.setattr("mtmodel.training.loop.can_compile", lambda device: True)
    settings = BF16 | {"clip": clip, "adamw.eps": 1e-2, "layer_decay": 0.5}
    own = lab.begun(settings, worker=Worker(CPU, Execution(compile=True)))
    assert own.model.encoder.layers[0].qkv.copy.requires_grad
    found, expected = one_step_more(own), one_step_more(lab.begun(settings))
    assert distance(found, expected) < 1e-4
    assert distance(found, one_step_more(lab.begun(settings | {"adamw.beta1": 0.8}))) > 1e-3


@pytest.mark.slow
def test_compiled_layers_train_the_same_and_are_compiled_once_for_all_trials(lab):
    def steps(is_compiled, **settings):
        with gpu_kernels():
            training = lab.begun(NO_DROPOUT | {"optimizer": "sgd", "lr": 0.1} | settings)
            if is_compiled:
                training.model.encoder.compile_layers()
            for step in range(6):
                training.trainer.step(step, training.rows_of(step))
        return weights_of(training)

    assert distance(steps(True), steps(False)) < 1e-5
    with torch.compiler.set_stance("fail_on_recompile"):
        assert distance(steps(True, batch_size=3, lr=0.2, seed=1), steps(False)) > 1e-3


def test_without_a_compiler_a_trial_runs_uncompiled_and_says_so(lab, caplog, monkeypatch):
    def fail(function):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", fail)
    monkeypatch.setattr("mtmodel.training.loop.can_compile", hardware.can_compile.__wrapped__)
    training = lab.train(BF16, worker=Worker(CPU, Execution(compile=True)))
    assert "Not compiling: RuntimeError: no compiler" in caplog.text
    assert distance(weights_of(training), weights_of(lab.train(BF16))) == 0
