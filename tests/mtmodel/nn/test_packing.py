"""Every way to pack and attend, against the plain one."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from replay import flash_attention_on_a_cpu
from support import CPU, NO_DROPOUT, outputs_for, pack

from mtmodel.common.transfer import shape_of
from mtmodel.distributed import Worker
from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.attention import attend_fused, attend_in_steps
from mtmodel.nn.encoders.packing import Packing, packing_for
from mtmodel.nn.sequences import Sequences
from mtmodel.training.encoding import encode

PACKINGS = {
    "cpu bf16": Packing(128, token_multiple=1),
    "padded": Packing(128, "one_group", 128, 32),
    "jagged": Packing(128, "jagged", 128, 32),
}


def sequences_of(lengths):
    ids = np.arange(1, sum(lengths) + 1)
    return Sequences(ids, 0 * ids, np.array(lengths))


def test_on_a_cpu_filler_is_little_and_leaves_few_counts_of_tokens():
    counts = {}
    for tokens in range(1, 4097, 3):
        lengths = [20] * (tokens // 20) + [tokens % 20] * bool(tokens % 20)
        (packed,) = Packing(20, token_multiple=1).pack([sequences_of(lengths)])
        counts[tokens] = len(packed.ids)
    assert all(tokens <= count <= tokens * 1.07 + 1 for tokens, count in counts.items())
    assert len({count for tokens, count in counts.items() if 512 < tokens <= 1000}) <= 16


@pytest.mark.parametrize("attention", ["jagged", "one_group"])
@pytest.mark.parametrize("max_length", [8, 50, 128, 512])
def test_rounding_keeps_the_real_tokens_and_gives_micro_batches_one_shape(attention, max_length):
    random, packing = np.random.default_rng(0), Packing(max_length, attention, 128, 32)
    for _ in range(40):
        parts = [sequences_of(random.integers(1, max_length + 1, 5)) for _ in range(3)]
        packed = packing.pack(parts)
        assert len(set(map(shape_of, packed))) == 1
        for part, each in zip(parts, packed, strict=True):
            lengths = np.diff(each.offsets)
            assert len(each.ids) % 128 == 0 and each.offsets[-1] == len(each.ids)
            assert 1 <= lengths.min() <= lengths.max() <= max_length
            assert np.array_equal(each.ids[: len(part.ids)], part.ids)
            assert np.array_equal(lengths[:5], part.lengths)


@pytest.mark.parametrize(("attention", "most"), [("jagged", 6), ("one_group", 12)])
def test_batches_of_sentences_have_few_shapes(attention, most):
    random, packing = np.random.default_rng(0), Packing(128, attention, 128, 32)
    batches = [sequences_of(random.gamma(5, 5, 32).astype(int).clip(3, 64)) for _ in range(500)]
    assert len({shape_of(packing.pack([batch])[0]) for batch in batches}) <= most


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "pooler"])
@pytest.mark.parametrize("name", PACKINGS)
def test_the_rounded_batch_gives_the_outputs_and_gradients_of_the_plain_one(lab, name, pooling):
    model = lab.training(NO_DROPOUT | {"pooling": pooling, "per_task.sts.pair": "enhanced"}).model
    tokens = lab.trial_inputs.tokens

    def results(rows):
        texts = {task: model.sequences(task, tokens[task].dev, rows) for task in tokens}
        outputs = torch.cat([each.flatten() for each in outputs_for(model, texts).values()])
        loss, parameters = outputs.sin().sum(), list(model.parameters())
        size = len(model.encoder_inputs([texts])[0].packed.ids)
        return size, [outputs, *torch.autograd.grad(loss, parameters, materialize_grads=True)]

    plain_size, plain = results(np.arange(19))
    model.packing = PACKINGS[name]
    with flash_attention_on_a_cpu():
        size, rounded = results(np.arange(19))
        assert not torch.allclose(results(np.arange(1, 20))[1][1], plain[1], atol=1e-4)
    assert size > plain_size
    torch.testing.assert_close(rounded, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("is_bf16", "has_flash", "head_width", "attention"),
    [
        (True, True, 64, "jagged"),
        (False, True, 64, "one_group"),
        (True, False, 64, "one_group"),
        (True, True, None, "one_group"),
    ],
)
def test_a_gpu_attends_on_jagged_tensors_only_with_flash_attention(
    is_bf16, has_flash, head_width, attention
):
    with patch("mtmodel.nn.encoders.packing._has_flash_attention", return_value=has_flash):
        assert packing_for(torch.device("cuda"), is_bf16, 128, head_width).attention == attention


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
    ("which", "norm"), [("lab", "post"), ("lab", "pre"), ("huggingface_lab", "post")]
)
def test_the_last_layer_for_first_tokens_alone_gives_the_same_gradients(request, which, norm):
    training = request.getfixturevalue(which).training({"norm": norm, **NO_DROPOUT})
    encoder = training.model.encoder.double()
    packed = pack(training.model.sequences("sts", training.tokens["sts"].train, np.arange(30)))
    assert len(packed.groups.key_masks) > 1
    direction, found = torch.randn(30, 16), []
    for firsts in (encoder(packed, firsts_only=True), encoder(packed)[packed.offsets[:-1]]):
        loss, parameters = (firsts * direction).sum(), list(encoder.parameters())
        found.append((firsts, torch.autograd.grad(loss, parameters, materialize_grads=True)))
    torch.testing.assert_close(*found)


def test_one_long_text_does_not_pad_a_whole_scoring_batch(lab):
    lengths = np.array([3] * 900 + [10] * 50 + [120])
    ids = np.random.default_rng(0).integers(5, 50, lengths.sum())
    batch, model = Sequences(ids, 0 * ids, lengths), lab.training({}).model
    expected, padded = encode(model, "sst", [batch], Worker(CPU)), []
    model.place(CPU, has_fixed_calls=True)
    model.register_forward_pre_hook(
        lambda _, given: padded.append(len(given[0].packed.groups.token_of_slot))
    )
    torch.testing.assert_close(encode(model, "sst", [batch], Worker(CPU)), expected)
    assert padded == [900 * 3, 50 * 10, 120]


def test_coarser_packing_has_fewer_shapes():
    random, packing = np.random.default_rng(0), Packing(128, "one_group", 128, 32)
    batches = [random.integers(3, random.integers(30, 70), 64) for _ in range(100)]
    batches = [Sequences(*[np.ones(each.sum(), np.int64)] * 2, each) for each in batches]
    fine, coarse = (
        {shape_of(each.pack([batch])[0]) for batch in batches}
        for each in (packing, packing.coarser())
    )
    assert len(coarse) <= len(fine) / 2
