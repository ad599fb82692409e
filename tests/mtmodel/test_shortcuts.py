"""Each speed-up against the plain way."""

import platform
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import scipy.stats
import torch
from support import CPU, NO_DROPOUT, ROWS, distance, weights_of
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.ours import useful_flops
from mtmodel.common.storage import Location
from mtmodel.distributed import Worker
from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.attention import attend_fused, attend_in_steps
from mtmodel.nn.encoders.packing import filler_for, pack
from mtmodel.nn.pooling import Cls
from mtmodel.optim.optimizers import make_optimizer, step_if_finite
from mtmodel.tasks.tokens import tokenise_texts
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.scoring import outputs_of

FROZEN = {"frozen_epochs": 3, "epochs": 0, "sampling": "proportional", "frozen_lr": 1e-2}


@pytest.fixture
def encoded(monkeypatch):
    """Each sequence that an encoder is given."""
    seen, plain = [], MultiTaskModel.pooled

    def noting(model, inputs):
        for each in inputs.values():
            seen.extend(ids.tobytes() for ids in np.split(each.ids, each.lengths.cumsum()[:-1]))
        return plain(model, inputs)

    monkeypatch.setattr(MultiTaskModel, "pooled", noting)
    return seen


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_independently_at_its_rate_and_keeps_the_mean(rate):
    dropout, ones = Dropout(rate), torch.ones(1001, 499)
    torch.manual_seed(0)
    first, second = dropout(ones).flatten(), dropout(ones).flatten()
    assert scipy.stats.binomtest(int((first == 0).sum()), len(first), rate).pvalue > 1e-3
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    for other in (second, *(first.roll(lag) for lag in (1, 2, 3, 4))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.005
    torch.manual_seed(0)
    assert torch.equal(dropout(ones).flatten(), first)
    assert torch.equal(dropout.eval()(ones), ones)


def test_filler_is_little_and_leaves_few_counts_of_tokens():
    filled = {}
    for tokens in range(1, 4097):
        filler = filler_for(tokens, longest=20)
        assert all(0 < len(each.ids) == each.lengths.sum() <= 20 for each in filler)
        filled[tokens] = tokens + sum(len(each.ids) for each in filler)
    assert all(count < tokens * 17 / 16 for tokens, count in filled.items())
    assert len({filled[tokens] for tokens in range(513, 1025)}) == 16


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_filler_changes_no_vector_and_no_gradient(lab, pooling):
    training = lab.training(NO_DROPOUT | {"precision": "bf16", "pooling": pooling})
    model = training.model
    inputs = {
        task: model.inputs(task, each.dev, np.arange(19)) for task, each in training.tokens.items()
    }
    assert filler_for(sum(len(each.ids) for each in inputs.values()), 128)

    def results():
        # In fp32, where a leak cannot hide in the rounding.
        with patch("torch.autocast", return_value=nullcontext()):
            outputs = torch.cat([each.flatten() for each in model(inputs).values()])
        found = torch.autograd.grad(
            outputs.sin().sum(), list(model.parameters()), allow_unused=True
        )
        return [outputs, *found]

    filled = results()
    with patch("mtmodel.training.model.filler_for", return_value=[]) as none:
        torch.testing.assert_close(filled, results(), atol=1e-4, rtol=1e-4)
    assert none.called


FAULTS_OF_A_SECOND_STEP = """
import resource, sys, threading
import numpy as np
from mtmodel.common.hardware import prepare_process

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [np.ones(2**18) for _ in range(100)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if sys.argv[1] == "prepared":
    prepare_process(1)
threading.Thread(target=lambda: print([faults() for _ in range(3)][-1])).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_a_prepared_process_keeps_a_steps_memory_for_the_next():
    prepared, plain = (
        int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_A_SECOND_STEP, how]))
        for how in ("prepared", "plain")
    )
    assert prepared < plain / 10


def test_both_attentions_agree_and_both_drop():
    inputs = torch.randn(3, 2, 4, 7, 8, requires_grad=True)
    bias = torch.where(torch.arange(7) < torch.tensor([7, 3]).view(2, 1, 1, 1), 0.0, -torch.inf)
    found = []
    for attend in (attend_fused, attend_in_steps):
        context = attend(*inputs, bias, Dropout(0.5).eval())
        found.append((context, torch.autograd.grad(context.square().sum(), inputs)))
        assert not torch.allclose(attend(*inputs, bias, Dropout(0.5)), context, atol=0.1)
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("which", "norm"), [("lab", "post"), ("lab", "pre"), ("roberta_lab", "post")]
)
def test_the_last_layer_for_first_tokens_alone_gives_the_same_gradients(request, which, norm):
    training = request.getfixturevalue(which).training({"norm": norm, **NO_DROPOUT})
    encoder = training.model.encoder.double()
    packed = pack(training.model.inputs("sts", training.tokens["sts"].train, np.arange(30)), CPU)
    assert len(packed.key_masks) > 1
    direction, found = torch.randn(30, 16), []
    for firsts in (encoder(packed, firsts_only=True), encoder(packed)[packed.first_tokens]):
        loss, parameters = (firsts * direction).sum(), list(encoder.parameters())
        found.append((firsts, torch.autograd.grad(loss, parameters, materialize_grads=True)))
    torch.testing.assert_close(*found)


def test_a_plugins_variant_of_a_pooling_gets_no_shortcut_by_inheritance():
    class Variant(Cls):
        pass

    assert Cls.reads_first_only and Cls.is_fixed
    assert not Variant.reads_first_only and not Variant.is_fixed


@pytest.mark.parametrize("name", ["adamw", "sgd", "yogi"])
def test_a_step_clips_and_skips_as_torch_does_it_apart(name):
    torch.manual_seed(0)
    ours, theirs, unclipped = parameters = [torch.nn.Parameter(torch.ones(5, 7)) for _ in range(3)]
    optimizers = [make_optimizer(name, [{each: 1.0}], 0.1) for each in parameters]
    for size in (0.01, 5.0, torch.inf, torch.nan, 0.5):
        gradient = size * torch.randn(5, 7)
        for parameter, optimizer in zip(parameters, optimizers, strict=True):
            parameter.grad, optimizer.param_groups[0]["lr"] = gradient.clone(), 0.1
        step_if_finite(optimizers[0], gradient.norm(), clip=1.0)
        step_if_finite(optimizers[2], gradient.norm(), clip=None)
        if torch.nn.utils.clip_grad_norm_(theirs, 1.0).isfinite():
            optimizers[1].step()
        torch.testing.assert_close(ours, theirs)
    assert (ours - unclipped).abs().max() > 1e-3


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_off_the_cpu_a_step_reads_no_result(lab, pooling, monkeypatch):
    """Meta tensors have no values, so whatever would wait for a GPU raises on them."""
    monkeypatch.setattr(torch, "autocast", lambda *_: nullcontext())  # it refuses them
    settings = {"pooling": pooling, "rdrop": 1.0, "per_task.sst.loss": "ordinal"}
    training = lab.training(settings, worker=Worker(torch.device("meta")))
    with patch.dict("mtmodel.optim.optimizers.OPTIMIZERS", adamw=_FusedStandIn):
        training.begin(training.config.phases[0])
    for step in range(3):
        losses = training.step(step, training.rows_of(step), 1e-3)
    assert losses.keys() == ROWS.keys()
    with pytest.raises(RuntimeError, match="meta"):
        float(losses["sst"])


class _FusedStandIn(torch.optim.Optimizer):
    """torch's fused ones refuse the meta device."""

    def __init__(self, groups):
        super().__init__(groups, {"fused": True})

    def step(self):
        assert self.found_inf.is_meta and self.grad_scale.is_meta


@pytest.mark.parametrize("pair", ["cross", "enhanced"])
def test_scoring_encodes_each_distinct_text_once(lab, encoded, pair):
    model, texts = lab.training({"pair": pair}).model.eval(), lab.tasks["sts"].dev.texts[0][:3]
    columns = [[texts[at] for at in column] for column in ([0, 1, 0, 2, 0], [1, 0, 1, 2, 2])]
    split = tokenise_texts(columns, lab.encoder.tokenizer)
    with patch("mtmodel.training.scoring._ROWS_IN_A_HEAD", 2):
        outputs = outputs_of(model, "sts", split, Worker(CPU))
    assert len(encoded) == {"cross": 4, "enhanced": 3}[pair]
    plain = model({"sts": model.inputs("sts", split, np.arange(5))})["sts"]
    torch.testing.assert_close(outputs.float(), plain)
    with patch("mtmodel.training.scoring._ROWS_ENCODED_TOGETHER", 2):
        torch.testing.assert_close(outputs_of(model, "sts", split, Worker(CPU)).float(), plain)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pair": "enhanced", "pooling": "max", "swap_pairs": True, "rdrop": 1.0},
        {"pooling": "pooler", "swap_pairs": True, "head_layers": 2},
    ],
)
def test_a_frozen_phase_on_kept_features_equals_one_that_encodes_each_step(lab, encoded, settings):
    settings = FROZEN | settings | {"optimizer": "sgd", "frozen_lr": 0.1}
    kept = lab.train(settings)
    once = len(encoded)
    with patch("mtmodel.training.features.MOST_BYTES", 0):
        plain = lab.train(settings)
    assert once < (len(encoded) - once) / 1.5
    assert distance(weights_of(kept), weights_of(plain)) < 1e-5
    assert distance(weights_of(kept), weights_of(lab.training(settings))) > 1e-2
    for ours, theirs in zip(kept.observer.reports, plain.observer.reports, strict=True):
        assert ours.dev == pytest.approx(theirs.dev, abs=1e-4)


def test_trials_share_the_features_that_are_the_same_and_no_others(lab, encoded, tmp_path):
    store = Location.of(tmp_path)
    lab.train(FROZEN, store=store)
    assert len(encoded) == len(set(encoded)) == sum(map(sum, ROWS.values()))
    others = {"norm": "pre", "pooling": "cls", "max_length": 9, "pair": "concat"}
    for key, value in (others | {"precision": "bf16", "seed": 1, "head_layers": 2}).items():
        encoded.clear()
        shared = lab.train(FROZEN | {key: value}, store=store)
        assert bool(encoded) == (key not in ("seed", "head_layers"))
        assert distance(weights_of(shared), weights_of(lab.train(FROZEN | {key: value}))) == 0


def test_a_short_frozen_phase_does_not_encode_the_whole_file(lab, encoded):
    lab.train(FROZEN | {"frozen_epochs": 1, "steps_per_epoch": 1})
    assert len(encoded) == 8 + sum(dev for _, dev in ROWS.values())


def test_the_benchmark_counts_the_products_that_torch_counts(lab):
    model = lab.training({}).model
    sequence = model.inputs("sst", lab.trial_inputs.tokens["sst"].train, np.array([0]))
    counted = {}
    for firsts_only in (False, True):
        with FlopCounterMode(display=False) as counter:
            model.encoder(pack(sequence, CPU), firsts_only).sum().backward()
        counted[firsts_only] = counter.get_total_flops()
    assert useful_flops(model.architecture, sequence.lengths, firsts_only=False) == counted[False]
    unread_queries = 6 * (len(sequence.ids) - 1) * model.architecture.hidden_size**2
    assert (
        useful_flops(model.architecture, sequence.lengths, True) == counted[True] - unread_queries
    )
