"""Each layout of a checkpoint loads as in transformers, or is refused by its cause."""

import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import write_foreign
from transformers import AutoModel, AutoTokenizer

from mtmodel.common import hub
from mtmodel.common.errors import InputError
from mtmodel.nn.encoders.pretrained import load_pretrained

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
TRANSFORMER = "sentence_transformers.models.Transformer"


def write_json(file, content):
    file.write_text(json.dumps(content))


def change_config(folder, *removed, **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    write_json(folder / "config.json", {k: v for k, v in config.items() if k not in removed})


def take_tensors(folder):
    tensors = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return tensors


def shards(folder, variant=None):
    model = AutoModel.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="20KB", variant=variant)
    assert len(list(folder.glob("*-of-*"))) > 1


def bin_shards(folder):
    tensors = take_tensors(folder)
    files = [f"pytorch_model-0000{number}-of-00002.bin" for number in (1, 2)]
    places = {name: files[at % 2] for at, name in enumerate(tensors)}
    for file in files:
        torch.save({k: v for k, v in tensors.items() if places[k] == file}, folder / file)
    write_json(folder / "pytorch_model.bin.index.json", {"metadata": {}, "weight_map": places})


def variant(folder):
    (folder / "model.safetensors").rename(folder / "model.fp16.safetensors")


def variant_shards(folder):
    shards(folder, "fp16")


def old_names(folder):
    prefix = AutoModel.from_pretrained(folder).base_model_prefix
    tensors = {
        f"{prefix}.{key}".replace("LayerNorm.weight", "LayerNorm.gamma").replace(
            "LayerNorm.bias", "LayerNorm.beta"
        ): value
        for key, value in take_tensors(folder).items()
    }
    torch.save(tensors, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)


def wrapped(folder):
    tensors = {f"module.{k}": torch.nn.Parameter(v) for k, v in take_tensors(folder).items()}
    torch.save(tensors, folder / "pytorch_model.bin")


def subfolder(folder, module=TRANSFORMER):
    files = list(folder.iterdir())
    (folder / "0_Transformer").mkdir()
    for file in files:
        file.rename(folder / "0_Transformer" / file.name)
    write_json(folder / "modules.json", [{"idx": 0, "path": "0_Transformer", "type": module}])


def oldest_subfolder(folder):
    subfolder(folder, "sentence_transformers.models.BERT")
    write_json(folder / "config.json", {"__version__": "0.2.5"})


def no_model_type(folder):
    change_config(folder, "model_type", "architectures")
    if "roberta" in folder.name:
        (folder / "merges.txt").touch()


def bert_config(folder):
    no_model_type(folder)
    (folder / "config.json").rename(folder / "bert_config.json")


LAYOUTS = [shards, bin_shards, variant, variant_shards, old_names, wrapped, subfolder]
LAYOUTS += [oldest_subfolder, no_model_type, bert_config]


@pytest.fixture(scope="module", params=["bert", "roberta", "distilbert"])
def plain(request, bert, task_file, tmp_path_factory):
    if request.param == "bert":
        return bert
    return write_foreign(tmp_path_factory.mktemp(request.param), task_file.parent, request.param)


def assert_is_what_transformers_loads(encoder, folder):
    tensors = {name: torch.from_numpy(array) for name, array in encoder.weights.items()}
    expected = AutoModel.from_pretrained(folder, dtype=torch.float32).state_dict()
    found = encoder.architecture.to_checkpoint(tensors)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    text = "The film, Paris."
    assert encoder.tokenizer.encode(text) == AutoTokenizer.from_pretrained(folder).encode(text)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_nothing(plain, tmp_path, layout):
    folder = shutil.copytree(plain, tmp_path / plain.name)
    layout(folder)
    encoder = load_pretrained(str(folder))
    assert_is_what_transformers_loads(encoder, plain)
    assert encoder.fingerprint == load_pretrained(str(plain)).fingerprint


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened_as_by_transformers(plain, tmp_path, dtype):
    folder = shutil.copytree(plain, tmp_path / "half")
    AutoModel.from_pretrained(plain, dtype=dtype).save_pretrained(folder)
    assert_is_what_transformers_loads(load_pretrained(str(folder)), folder)


def test_only_one_form_of_the_weights_comes_from_the_hub(bert, lab, tmp_path, monkeypatch):
    remote, cache = shutil.copytree(bert, tmp_path / "remote"), tmp_path / "cache"
    shards(remote)
    (remote / "pytorch_model.bin").write_text("not needed")
    subfolder(remote)

    def download(name, patterns):
        inner = name.removeprefix("owner/name").strip("/")
        (cache / inner).mkdir(parents=True, exist_ok=True)
        for file in (file for each in patterns for file in (remote / inner).glob(each)):
            shutil.copy(file, cache / inner)
        return cache / inner

    monkeypatch.setattr(hub, "download_model", download)
    assert load_pretrained("owner/name").fingerprint == lab.encoder.fingerprint
    assert not list(cache.rglob("*.bin"))


def missing_shard(folder):
    shards(folder)
    max(folder.glob("*-of-*")).unlink()


def missing_index(folder):
    shards(folder)
    (folder / "model.safetensors.index.json").unlink()


def outside_shard(folder):
    take_tensors(folder)
    write_json(folder / "model.safetensors.index.json", {"weight_map": {"a": "../model.bin"}})


def two_variants(folder):
    variant(folder)
    shutil.copy(folder / "model.fp16.safetensors", folder / "model.bf16.safetensors")


def adapter(folder):
    save_file(take_tensors(folder), folder / "adapter_model.safetensors")
    (folder / "config.json").unlink()
    write_json(folder / "adapter_config.json", {"base_model_name_or_path": "owner/base"})


def unlisted_subfolder(folder):
    subfolder(folder)
    (folder / "modules.json").unlink()


def sentencepiece_of_no_family(folder):
    change_config(folder, "model_type", "architectures", "dim")
    (folder / "sentencepiece.bpe.model").touch()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (missing_shard, r"lacks the shard model-\d+-of-"),
        (missing_index, "has shards, so add their"),
        (outside_shard, "must list files beside it"),
        (two_variants, "several variants"),
        (adapter, "only an adapter for 'owner/base'"),
        (unlisted_subfolder, "such as .*0_Transformer"),
        (sentencepiece_of_no_family, "has no model_type"),
        (lambda at: subfolder(at, "sentence_transformers.models.StaticEmbedding"), "StaticEmb"),
        (lambda at: (at / "model.safetensors").write_text(POINTER), "LFS pointer"),
        (lambda at: (at / "tokenizer.json").write_text(POINTER), "LFS pointer"),
        (lambda at: (at / "model.safetensors").rename(at / "tf_model.h5"), "for TensorFlow"),
        (lambda at: (at / "model.safetensors").write_text("cut"), "model.safetensors is damaged"),
        (lambda at: (at / "config.json").write_text("{"), "config.json is damaged"),
        (lambda at: change_config(at, quantization_config={"bits": 8}), "is quantised"),
        (lambda at: change_config(at, vocab_size=9000), r"word_embeddings.weight of shape \[9000"),
    ],
)
def test_what_cannot_load_is_refused_by_its_cause(plain, tmp_path, damage, message):
    folder = shutil.copytree(plain, tmp_path / "bad")
    damage(folder)
    with pytest.raises(InputError, match=message):
        load_pretrained(str(folder))


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "basic"},
        {"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"},
        {"tokenizer_class": "BertweetTokenizer"},
    ],
)
def test_a_tokenizer_with_no_fast_form_is_refused_with_an_alternative(bert, tmp_path, settings):
    folder = shutil.copytree(bert, tmp_path / "slow")
    write_json(folder / "tokenizer_config.json", settings)
    with pytest.raises(InputError, match=f"{settings['tokenizer_class']}, has no fast form.*xlm-r"):
        load_pretrained(str(folder))


def test_a_package_that_a_tokenizer_lacks_is_named(bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "segmenter", None)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda *_, **__: __import__("segmenter"))
    with pytest.raises(InputError, match=r"needs a package.*segmenter"):
        load_pretrained(str(bert))
