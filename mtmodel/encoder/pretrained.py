"""A BERT checkpoint from a folder or the hub, checked and put in minBERT's names."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from mtmodel import hub
from mtmodel.encoder.minbert import HIDDEN_ACTIVATIONS, BertShape, MinBert
from mtmodel.errors import InputError
from mtmodel.hashing import digest

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

Weights = dict[str, np.ndarray]  # numpy, so that the workers of a node share one copy

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_SMALL_FILES = ["config.json", "vocab.txt", "tokenizer*.json", "*_tokens*.json"]
_MODULES = {
    "words": ["embeddings.word_embeddings"],
    "positions": ["embeddings.position_embeddings"],
    "segments": ["embeddings.token_type_embeddings"],
    "embedding_norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
}
_LAYER_MODULES = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "expand": ["intermediate.dense"],
    "contract": ["output.dense"],
    "feed_forward_norm": ["output.LayerNorm"],
}


@dataclass(frozen=True)
class Pretrained:
    shape: BertShape
    weights: Weights
    tokenizer: "PreTrainedTokenizerFast"

    @cached_property
    def fingerprint(self) -> str:
        weights = hashlib.sha256()
        for name in sorted(self.weights):
            weights.update(self.weights[name].data)
        # What the tokenizer does, without the parts of its file that vary with the library.
        tokenizer = json.loads(self.tokenizer.backend_tokenizer.to_str())
        rules = [tokenizer[part] for part in ("normalizer", "pre_tokenizer")]
        shape = dataclasses.asdict(self.shape)
        return digest([shape, weights.hexdigest(), rules, self.tokenizer.get_vocab()])


def load_pretrained(name: str) -> Pretrained:
    folder = _locate(name)
    config = _read_config(folder, name)
    tensors = _read_tensors(folder, name)
    known = {field.name for field in dataclasses.fields(BertShape)}
    fields = {key: value for key, value in config.items() if key in known}
    fields["has_pooler"] = "pooler.dense.weight" in tensors
    shape = BertShape(**fields)
    weights = _rename(tensors, shape, name)
    tokenizer = load_tokenizer(folder, name)
    if len(tokenizer) > shape.vocab_size:
        raise InputError(
            f"encoder '{name}': its tokenizer has {len(tokenizer):,} tokens and its weights "
            f"{shape.vocab_size:,}. Save the two from the same model."
        )
    return Pretrained(shape, weights, tokenizer)


def load_tokenizer(folder: Path, name: str) -> "PreTrainedTokenizerFast":
    # transformers would make up a tokenizer that knows no word.
    if not any((folder / file).is_file() for file in ("tokenizer.json", "vocab.txt")):
        raise InputError(f"encoder '{name}' has no tokenizer.json or vocab.txt. Add its tokenizer.")
    from transformers import AutoTokenizer  # takes seconds, and workers never need it

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
    except Exception as error:
        raise InputError(f"encoder '{name}': its tokenizer does not load: {error}") from error
    if tokenizer.cls_token_id is None or tokenizer.sep_token_id is None:
        raise InputError(f"encoder '{name}': its tokenizer needs BERT's CLS and SEP tokens.")
    return tokenizer


def checkpoint_names(name: str) -> list[str]:
    """The tensors of transformers' BertModel that one parameter of minBERT stacks."""
    *path, module, kind = name.split(".")
    if path:
        return [f"encoder.layer.{path[1]}.{source}.{kind}" for source in _LAYER_MODULES[module]]
    return [f"{source}.{kind}" for source in _MODULES[module]]


def _locate(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    for weight_file in _WEIGHT_FILES:  # one at a time: most models are published in both
        folder = hub.download_model(name, [*_SMALL_FILES, weight_file])
        if (folder / weight_file).is_file():
            break
    return folder


def _read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"encoder '{name}' has no readable config.json ({error}). Name a BERT checkpoint "
            "as transformers' save_pretrained writes it."
        ) from error
    supported: dict[str, list[object]] = {
        "model_type": ["bert"],
        "position_embedding_type": ["absolute"],
        "hidden_act": list(HIDDEN_ACTIVATIONS),
        "is_decoder": [False],
    }
    for key, values in supported.items():
        if config.get(key, values[0]) not in values:
            raise InputError(
                f"encoder '{name}' has {key} '{config[key]}', which minBERT cannot run. "
                "Choose a BERT checkpoint, such as google-bert/bert-base-uncased."
            )
    return config


def _read_tensors(folder: Path, name: str) -> dict[str, Tensor]:
    path = next((folder / file for file in _WEIGHT_FILES if (folder / file).is_file()), None)
    if path is None:
        raise InputError(f"encoder '{name}' has no {' or '.join(_WEIGHT_FILES)}. Add its weights.")
    try:
        if path.suffix == ".bin":
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        else:
            tensors = safetensors.torch.load_file(path)
    except Exception as error:
        raise InputError(f"{path} is damaged or holds more than weights. Get it again.") from error
    # Checkpoints converted from TensorFlow call a norm's parameters gamma and beta.
    return {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for key, tensor in tensors.items()
    }


def _rename(tensors: dict[str, Tensor], shape: BertShape, name: str) -> Weights:
    if any(key.startswith(f"encoder.layer.{shape.num_hidden_layers}.") for key in tensors):
        raise InputError(
            f"encoder '{name}' has more layers than the {shape.num_hidden_layers} of its "
            "config.json. Save the two from the same model."
        )
    with torch.device("meta"):
        wanted = MinBert(shape, pre_norm=False, dropout=0.0).state_dict()
    weights = {}
    for key, expected in wanted.items():
        sources = checkpoint_names(key)
        size = (len(expected) // len(sources), *expected.shape[1:])
        for source in sources:
            if source not in tensors or tensors[source].shape != size:
                raise InputError(
                    f"encoder '{name}' lacks {source} of shape {list(size)}. Its weights and "
                    "its config.json must come from the same BERT model."
                )
        weights[key] = torch.cat([tensors[source] for source in sources]).float().numpy()
    return weights
