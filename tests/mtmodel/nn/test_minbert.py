"""minBERT against transformers' BertModel, and pre-norm against torch's encoder layer."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import NO_DROPOUT, pack
from torch import nn
from transformers import AutoTokenizer, BertModel

from mtmodel.common.errors import InputError
from mtmodel.nn.encoders.bert_family import checkpoint_names
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.tasks.task import tokenise

ROWS = np.arange(24)  # enough for several attention groups


def compare_with_transformers(name, task, pre_norm=False, max_length=128, dtype=torch.float32):
    """The largest gaps in outputs and in gradients, each as a share of the largest value."""
    pretrained = load_pretrained(str(name))
    ours = pretrained.architecture.build(pre_norm, dropout=0.1).to(dtype).eval()
    weights = {key: torch.tensor(value) for key, value in pretrained.weights.items()}
    ours.load_state_dict(weights, strict=not pre_norm)
    theirs = BertModel.from_pretrained(name, attn_implementation="eager").to(dtype).eval()

    sequences = tokenise(task, pretrained.tokenizer).train.sequences(ROWS, task.is_pair, max_length)
    padded = AutoTokenizer.from_pretrained(name)(
        *(column[: len(ROWS)] for column in task.train.texts),
        padding=True,
        truncation=True,
        max_length=max_length,
        return_tensors="pt",
    )
    real = padded["attention_mask"].bool()
    assert sequences.ids.tolist() == padded["input_ids"][real].tolist()
    assert sequences.segments.tolist() == padded["token_type_ids"][real].tolist()

    hidden, expected = ours(pack(sequences)), theirs(**padded)
    starts = torch.from_numpy(sequences.lengths.cumsum() - sequences.lengths)
    outputs = torch.cat([hidden, torch.tanh(ours.pooler(hidden[starts]))])
    wanted = torch.cat([expected.last_hidden_state[real], expected.pooler_output])
    direction = torch.randn(wanted.shape, generator=torch.Generator().manual_seed(0))
    (outputs * direction).sum().backward()
    (wanted * direction).sum().backward()
    gaps = []
    for key in pretrained.weights:
        gradient = torch.cat([theirs.get_parameter(each).grad for each in checkpoint_names(key)])
        gaps.append((ours.get_parameter(key).grad - gradient).abs().max() / gradient.abs().max())
    return ((outputs - wanted).abs().max() / wanted.abs().max()).item(), max(gaps).item()


@pytest.mark.parametrize("task", ["sst", "sts"])
@pytest.mark.parametrize("max_length", [128, 15, 12])
def test_outputs_and_gradients_match_transformers(bert, lab, task, max_length):
    assert max(compare_with_transformers(bert, lab.tasks[task], max_length=max_length)) < 1e-5


def test_the_comparison_notices_another_architecture(bert, lab):
    assert min(compare_with_transformers(bert, lab.tasks["sst"], pre_norm=True)) > 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("task", ["sst", "sts"])
@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-uncased", "google/bert_uncased_L-2_H-128_A-2"]
)
def test_real_weights_match_transformers(lab, name, task):
    outputs, gradients = compare_with_transformers(name, lab.tasks[task])
    assert outputs < 1e-5
    assert gradients < 1e-2  # twelve layers amplify rounding, as the next line shows it to be
    assert max(compare_with_transformers(name, lab.tasks[task], dtype=torch.float64)) < 1e-9


def test_pre_norm_matches_torchs_encoder_layer(lab):
    encoder = lab.training({"norm": "pre", **NO_DROPOUT}).model.encoder
    sequences = lab.trial_inputs.tokens["sst"].train.sequences(ROWS, False, 128)
    names = {
        "self_attn.in_proj_": "qkv",
        "self_attn.out_proj.": "attention_out",
        "linear1.": "expand",
        "linear2.": "contract",
        "norm1.": "attention_norm",
        "norm2.": "feed_forward_norm",
    }
    layers = []
    for ours in encoder.layers:
        layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", 1e-12, norm_first=True)
        layer.load_state_dict(
            {
                theirs + kind: ours.get_parameter(f"{name}.{kind}")
                for theirs, name in names.items()
                for kind in ("weight", "bias")
            }
        )
        layers.append(layer)
    expected = []
    for ids in torch.from_numpy(sequences.ids).split(sequences.lengths.tolist()):
        summed = encoder.words(ids) + encoder.positions.weight[: len(ids)]
        hidden = encoder.embedding_norm(summed + encoder.segments.weight[0])
        expected.append(nn.functional.layer_norm(nn.Sequential(*layers)(hidden), [16], eps=1e-12))
    torch.testing.assert_close(encoder(pack(sequences)), torch.cat(expected))


@pytest.mark.parametrize(("balancing", "passes"), [("sum", 1), ("pcgrad", 3)])
def test_linear_layers_see_each_real_token_of_a_step_once(lab, balancing, passes):
    training = lab.training({"balancing": balancing, "pair": "enhanced", "steps_per_epoch": 1})
    seen = []

    def count(layer, inputs):
        if layer.training:
            seen.append(len(inputs[0]))

    training.model.encoder.layers[0].expand.register_forward_pre_hook(count)
    training.run()
    texts = [
        column[row]
        for task, rows in training.sampler.rows(0).items()
        for column in lab.tasks[task].train.texts
        for row in rows
    ]
    assert len(seen) == passes
    assert sum(seen) == sum(map(len, lab.encoder.tokenizer(texts)["input_ids"]))


def test_an_old_style_checkpoint_is_the_same_encoder(bert, lab, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "old")
    tensors = {
        "bert." + key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for key, value in load_file(bert / "model.safetensors").items()
    }
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    assert load_pretrained(str(folder)).fingerprint == lab.encoder.fingerprint


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "gpt2"}, "model_type 'gpt2', is no text encoder"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative positions"),
        ("config.json", {"num_hidden_layers": 3}, "lacks encoder.layer.2"),
        ("config.json", {"num_hidden_layers": 1}, "more layers"),
        ("config.json", None, "no readable config.json"),
        ("vocab.txt", None, "no tokenizer.json or vocab.txt"),
        ("model.safetensors", None, "no model.safetensors"),
        ("model.safetensors", b"cut short", "damaged"),
    ],
)
def test_a_checkpoint_that_minbert_cannot_honour_is_refused(bert, tmp_path, file, change, message):
    path = shutil.copytree(bert, tmp_path / "bad") / file
    if isinstance(change, dict):
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    elif change:
        path.write_bytes(change)
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        load_pretrained(str(path.parent))
