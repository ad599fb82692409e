"""Other encoders behind minBERT's interface, against transformers on plain padded batches."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import NO_DROPOUT, Lab, distance, pack, weights_of, write_foreign
from transformers import AutoModel, AutoTokenizer

from mtmodel.common.errors import ImpossibleSettings, InputError
from mtmodel.nn.dropout import Dropout
from mtmodel.nn.encoders.minbert import MinBert
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.nn.sequences import Sequences

ON_MINBERT = ["roberta", "xlm-roberta", "distilbert", "electra"]
FAMILIES = [*ON_MINBERT, "deberta-v2", "modernbert"]
ROWS = np.arange(30)


def gap_to_transformers(lab, name, task, max_length):
    encoder, texts = lab.training({}).model.encoder.eval(), lab.tasks[task].train.texts
    sequences = lab.trial_inputs.tokens[task].train.sequences(ROWS, len(texts) == 2, max_length)
    padded = AutoTokenizer.from_pretrained(name)(
        *(column[: len(ROWS)] for column in texts),
        padding=True,
        truncation=True,
        max_length=max_length,
        return_tensors="pt",
        return_token_type_ids=False,
    )
    real = padded["attention_mask"].bool()
    assert sequences.ids.tolist() == padded["input_ids"][real].tolist()
    packed = pack(sequences)
    assert len(packed.groups.key_masks) > 1 or max_length < 128
    with torch.no_grad():
        expected = AutoModel.from_pretrained(name).eval()(**padded).last_hidden_state[real]
        return (encoder(packed) - expected).abs().max()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_transformers_and_trains(task_file, tmp_path, family):
    folder = write_foreign(tmp_path / "encoder", task_file.parent, family)
    lab = Lab(task_file, folder, tmp_path)
    for task, max_length in (("sst", 128), ("sts", 128), ("sts", 17)):
        assert gap_to_transformers(lab, folder, task, max_length) < 1e-5
    quiet, noisy = (lab.train(NO_DROPOUT | {"encoder_dropout": rate}) for rate in (0.0, 0.5))
    assert distance(weights_of(quiet), weights_of(lab.training({}))) > 1e-3
    assert distance(weights_of(quiet), weights_of(noisy)) > 1e-4
    assert all(each.p == 0 for each in quiet.model.modules() if isinstance(each, torch.nn.Dropout))


@pytest.mark.parametrize("family", ON_MINBERT)
def test_a_bert_under_another_name_has_transformers_gradients_and_dropout(
    task_file, tmp_path, family
):
    folder = write_foreign(tmp_path / "encoder", task_file.parent, family)
    lab = Lab(task_file, folder, tmp_path)
    ours, theirs = lab.training({}).model.encoder.eval(), AutoModel.from_pretrained(folder).eval()
    ids = torch.tensor([0, 7, 1, 9, 2, 2, 11, 2])  # 1 is the padding token, written out in a text
    segments = (torch.arange(8) > 4).long()
    packed = pack(Sequences(ids.numpy(), segments.numpy(), np.array([8])))
    inputs = {"input_ids": ids[None], "attention_mask": torch.ones(1, 8)}
    inputs |= {"token_type_ids": segments[None]} if family == "electra" else {}
    found, expected = ours(packed), theirs(**inputs).last_hidden_state[0]
    assert isinstance(ours, MinBert)
    torch.testing.assert_close(found, expected)
    for output in (found, expected):
        output.sin().sum().backward()
    gradients = {name: each.grad for name, each in ours.named_parameters() if each.grad is not None}
    wanted = {name: each.grad for name, each in theirs.named_parameters() if each.grad is not None}
    torch.testing.assert_close(
        lab.encoder.architecture.to_checkpoint(gradients), wanted, atol=1e-4, rtol=1e-4
    )

    def dropouts(run):
        with patch(
            "torch.nn.functional.dropout", side_effect=lambda values, *_, **__: values
        ) as each:
            run()
        return each.call_count

    theirs.set_attn_implementation("eager")
    with patch.object(Dropout, "forward", torch.nn.Dropout.forward):
        assert dropouts(lambda: ours.train()(packed)) == dropouts(lambda: theirs.train()(**inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"])
def test_real_checkpoints_match_transformers(task_file, tmp_path, name):
    lab = Lab(task_file, name, tmp_path)
    assert gap_to_transformers(lab, name, "sts", 128) < 1e-3
    assert (lab.encoder.architecture.max_length, lab.encoder.architecture.has_pooler) == (
        512,
        False,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"norm": "pre"}, "is for BERT checkpoints"), ({"max_length": 129}, "128 positions")],
)
def test_what_an_encoder_cannot_honour_is_refused(roberta_lab, settings, message):
    with pytest.raises(ImpossibleSettings, match=message):
        roberta_lab.config(settings)


def test_missing_weights_are_never_made_up(task_file, tmp_path):
    folder = write_foreign(tmp_path / "encoder", task_file.parent, "roberta")

    def remove(part):
        tensors = load_file(folder / "model.safetensors")
        kept = {name: each.clone() for name, each in tensors.items() if part not in name}
        save_file(kept, folder / "model.safetensors", {"format": "pt"})

    assert Lab(task_file, folder, tmp_path).train({"pooling": "pooler"}).observer.reports
    remove("pooler")
    with pytest.raises(ImpossibleSettings, match="no pooler layer"):
        Lab(task_file, folder, tmp_path).config({"pooling": "pooler"})
    remove("layer.1.output")
    with pytest.raises(InputError, match=r"lacks encoder\.layer\.1\.output"):
        load_pretrained(str(folder))
