"""Whether texts are lower-cased: by the checkpoint's files, and else by its vocabulary."""

import json
import shutil

import pytest
from offline import OfflineSweep
from tokenizers import Tokenizer, normalizers
from transformers import AutoTokenizer, BertTokenizer

import mtsweep
from mtmodel.nn.encoders.tokenizer import load_tokenizer
from orchestrator.cli import main

UNCASED = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "<S>", "paris", "cafe", "café"]
CASED = [*UNCASED, "Paris", "Café", "Cafe"]
KEPT, LOWERED = ["Paris", "Café"], ["paris", "cafe"]


def bert_rules(**options):
    return normalizers.BertNormalizer(**options)


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra"])
@pytest.mark.parametrize(
    ("words", "normalizer", "settings", "expected"),
    [
        (CASED, None, None, KEPT),
        (CASED, None, {"model_max_length": 512}, KEPT),
        (CASED, None, {"do_lower_case": False}, KEPT),
        (CASED, None, {"do_lower_case": True}, LOWERED),
        (CASED, bert_rules(lowercase=False), None, KEPT),
        (CASED, bert_rules(lowercase=False), {"do_lower_case": True}, KEPT),
        (CASED, bert_rules(lowercase=True), {"do_lower_case": False}, KEPT),
        (CASED, bert_rules(lowercase=False, strip_accents=True), None, ["Paris", "Cafe"]),
        (CASED, normalizers.NFKC(), None, KEPT),
        (UNCASED, None, None, LOWERED),
        (UNCASED, bert_rules(lowercase=True), None, LOWERED),
        (UNCASED, bert_rules(strip_accents=False), None, ["paris", "café"]),
        (UNCASED, normalizers.Lowercase(), None, ["paris", "café"]),
    ],
)
def test_a_text_is_normalised_as_the_checkpoint_expects_also_once_saved(
    tmp_path, family, words, normalizer, settings, expected
):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    if normalizer:
        built = BertTokenizer({word: at for at, word in enumerate(words)}).backend_tokenizer
        built.normalizer = normalizer
        built.save(str(tmp_path / "tokenizer.json"))
    else:
        (tmp_path / "vocab.txt").write_text("\n".join(words))
    if settings:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer, saved = load_tokenizer(tmp_path, "encoder"), tmp_path / "saved"
    tokenizer.save_pretrained(saved)
    shutil.copy(tmp_path / "config.json", saved)
    again = load_tokenizer(saved, "saved"), AutoTokenizer.from_pretrained(saved)
    backends = [each.backend_tokenizer for each in (tokenizer, *again)]
    for backend in [*backends, Tokenizer.from_file(str(saved / "tokenizer.json"))]:
        assert backend.encode("Paris Café").tokens == ["[CLS]", *expected, "[SEP]"]


@pytest.fixture
def cased(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "cased")
    words = (folder / "vocab.txt").read_text().split()
    words[-300:] = [word.title() for word in ["the", *(w for w in words if w.isalpha())][:300]]
    (folder / "vocab.txt").write_text("\n".join(dict.fromkeys([*words[:-1], "the"])))
    return folder


def test_a_model_trained_on_a_cased_vocabulary_tells_capitals_apart(sweep_file, cased):
    OfflineSweep(sweep_file(f"trial: {{encoder: {cased}, epochs: 1}}")).train()
    upper, lower = mtsweep.load_model("run/best").predict("sst", ["The", "the"])
    assert upper.probabilities != pytest.approx(lower.probabilities, abs=1e-5)


def test_the_plan_says_when_a_checkpoint_asks_for_lower_case_itself(sweep_file, cased, capfd):
    (cased / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert main(["sweep", str(sweep_file(f"trial: {{encoder: {cased}}}")), "--dry-run"]) == 0
    assert "has a cased vocabulary" in capfd.readouterr().out
