"""On a GPU: `pytest -m gpu`. They need no Ray and no download."""

import numpy as np
import pytest
import torch
from replay import BUILT_IN, OF_KINDS
from support import CPU, GPU, NO_DROPOUT, Recorder, distance, weights_of

from mtmodel.common.hardware import best_precision, repeatable_kernels
from mtmodel.common.transfer import to_device
from mtmodel.config.execution import Execution
from mtmodel.distributed import Worker
from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.attention import attention_for
from mtmodel.nn.encoders.packing import packing_for
from mtmodel.nn.losses import CrossEntropy
from mtmodel.nn.sequences import Sequences
from mtmodel.training import phase
from mtmodel.training.capture import StepRunner
from mtmodel.training.scoring import outputs_of

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="this needs a GPU"),
]
BASE = {"epochs": 2, "batch_size": 4, "lr": 1e-2, "warmup": 0.3}


@pytest.fixture(params=["fp32", "bf16"])
def precision(request):
    if request.param == "bf16" and best_precision(on_gpu=True) != "bf16":
        pytest.skip("this GPU has no bf16")
    return request.param


@pytest.fixture
def runners(monkeypatch):
    """Each phase's runner."""
    made, plain = [], phase.runner_for
    monkeypatch.setattr(phase, "runner_for", lambda *a: made.append(plain(*a)) or made[-1])
    return made


def train(lab, settings, device=GPU, **execution):
    return lab.train(BASE | settings, worker=Worker(device, Execution(**execution)))


def on_cpu(training):
    return {name: tensor.cpu() for name, tensor in weights_of(training).items()}


@pytest.mark.parametrize("longest", [40, 512])
def test_attentions_backward_pass_draws_the_forward_passes_dropout(precision, longest):
    """The output is linear in the values, so <output, g> must equal <values, their gradient>."""
    lengths = np.random.default_rng(0).integers(3, longest, 9)
    ids = np.ones(lengths.sum(), np.int64)
    packing = packing_for(GPU, precision == "bf16", longest, head_width=64)
    packed = to_device(packing.pack([Sequences(ids, ids, lengths)])[0], GPU)
    torch.manual_seed(0)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    qkv = torch.randn(len(packed.ids), 3 * 128, device=GPU, dtype=dtype, requires_grad=True)
    with repeatable_kernels(GPU, strict=True):
        output = attention_for(packed, heads=2)(qkv, Dropout(0.5), firsts_only=False)
        # With g as the output itself, other masks would lose about half of the product.
        (gradient,) = torch.autograd.grad(output, qkv, output.detach())
    through_values = (qkv.double() * gradient.double())[:, 256:].sum()
    assert through_values.item() == pytest.approx(output.double().square().sum().item(), rel=1e-2)


@pytest.mark.parametrize(
    ("name", "micro_batch_size"),
    [
        *((name, None) for name in BUILT_IN if name != "bf16"),
        ("recipe", 2),
        *((name, None) for name in OF_KINDS),
    ],
)
def test_a_captured_trial_equals_an_uncaptured_one(
    lab, kinds_lab, runners, monkeypatch, precision, name, micro_batch_size
):
    lab = kinds_lab if name in OF_KINDS else lab
    settings = (BUILT_IN | OF_KINDS)[name] | {"precision": precision}
    captured = train(lab, settings, micro_batch_size=micro_batch_size)
    assert all(runner.captures and runner.failure is None for runner in runners)
    monkeypatch.setattr(phase, "runner_for", lambda step, *_: StepRunner(step, GPU))
    plain = train(lab, settings, micro_batch_size=micro_batch_size)
    assert distance(weights_of(captured), weights_of(plain)) < 1e-6


@pytest.mark.parametrize("which", ["lab", "roberta_lab", "huggingface_lab", "kinds_lab"])
def test_a_gpu_trains_what_a_cpu_does(request, which, precision):
    lab, settings = request.getfixturevalue(which), NO_DROPOUT | {"optimizer": "sgd", "lr": 0.05}
    expected = weights_of(train(lab, settings, CPU))
    gap = distance(on_cpu(train(lab, settings | {"precision": precision})), expected)
    assert gap < (1e-4 if precision == "fp32" else 2e-2)
    assert distance(weights_of(lab.training(settings)), expected) > 4e-2


def test_a_trial_repeats_bit_for_bit_after_a_resume_too(lab, precision):
    settings = BASE | {"precision": precision, "epochs": 3, "averaging": 0.8}
    unbroken = train(lab, settings)
    assert distance(weights_of(train(lab, settings)), weights_of(unbroken)) == 0
    stopped = lab.training(settings, worker=Worker(GPU))
    stopped.observer = Recorder(stop_after=1)
    stopped.run()
    resumed = lab.training(settings, checkpoints=stopped.checkpoints, worker=Worker(GPU))
    resumed.run(epochs_done=1)
    assert distance(weights_of(resumed), weights_of(unbroken)) == 0


def test_a_compiled_trial_is_captured_and_stays_near_the_plain_one(lab, runners):
    settings = NO_DROPOUT | {
        "precision": best_precision(on_gpu=True),
        "adamw.eps": 1e-2,
        "lr": 2e-3,
    }
    compiled = train(lab, settings, compile=True)
    assert compiled.worker.execution.compile and runners[0].captures and not runners[0].failure
    plain = weights_of(train(lab, settings))
    start = weights_of(lab.training(settings, worker=Worker(GPU)))
    assert distance(weights_of(compiled), plain) < distance(start, plain) / 5


@pytest.mark.parametrize("which", ["lab", "huggingface_lab"])
def test_scoring_never_attends_through_cudnn(request, which, precision):
    lab = request.getfixturevalue(which)
    model = lab.training({"precision": precision}, worker=Worker(GPU)).model
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        outputs_of(model, "sts", lab.trial_inputs.tokens["sts"].dev, Worker(GPU))
    names = [event.key for event in profile.key_averages()]
    assert "aten::layer_norm" in names and not any("cudnn" in name for name in names)


def test_a_trial_goes_on_after_a_capture_fails(lab, runners, monkeypatch):
    expected, plain = weights_of(train(lab, {})), CrossEntropy.__call__
    monkeypatch.setattr(
        CrossEntropy, "__call__", lambda *given: plain(*given) + 0 * given[2].max().item()
    )
    assert distance(weights_of(train(lab, {})), expected) < 1e-6
    assert "the capture failed" in runners[-1].failure
