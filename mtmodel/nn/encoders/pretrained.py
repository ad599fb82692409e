"""An encoder's checkpoint from a folder or the hub, checked and put in our names."""

import dataclasses
import hashlib
import inspect
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from mtmodel.common.errors import InputError, describe
from mtmodel.common.hashing import digest
from mtmodel.nn.encoders.architecture import Architecture, BertArchitecture, HuggingFaceArchitecture
from mtmodel.nn.encoders.base import layer_stack
from mtmodel.nn.encoders.bert_family import checkpoint_names, parameter_sizes
from mtmodel.nn.encoders.checkpoint import Checkpoint, find_checkpoint, require_content
from mtmodel.nn.encoders.lm_head import find_lm_head
from mtmodel.nn.encoders.minbert import HIDDEN_ACTIVATIONS
from mtmodel.nn.encoders.tokenizer import load_tokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

Weights = dict[str, np.ndarray]  # numpy, so that the workers of a node share one copy

_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # DDP's and torch.compile's
_SAYS_NOTHING = ("_name_or_path", "architectures", "transformers_version", "dtype")
_EXAMPLE = "Choose an encoder such as google-bert/bert-base-uncased or FacebookAI/roberta-base."


@dataclass(frozen=True)
class Pretrained:
    architecture: Architecture
    weights: Weights
    tokenizer: "PreTrainedTokenizerFast"
    lm_head: Weights = field(default_factory=dict)  # empty if the checkpoint has none

    @cached_property
    def fingerprint(self) -> str:
        weights = hashlib.sha256()
        arrays = self.weights
        if self.architecture.kind == "transformers":  # the same whether or not minBERT runs it
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            arrays = {k: v.numpy() for k, v in self.architecture.to_checkpoint(tensors).items()}
        for name in sorted(arrays):
            weights.update(arrays[name].data)
        # What the tokenizer does, without the parts of its file that vary with the library.
        tokenizer = json.loads(self.tokenizer.backend_tokenizer.to_str())
        rules = [tokenizer["normalizer"], tokenizer["pre_tokenizer"]]
        rules.append(tokenizer["model"].get("merges"))
        architecture = dataclasses.asdict(self.architecture)
        return digest([architecture, weights.hexdigest(), rules, self.tokenizer.get_vocab()])

    @cached_property
    def lm_head_fingerprint(self) -> str:
        return hashlib.sha256(b"".join(each.data for each in self.lm_head.values())).hexdigest()

    @property
    def size(self) -> int:
        """Of the weights, in bytes."""
        return sum(array.nbytes for array in self.weights.values())


def load_pretrained(name: str) -> Pretrained:
    checkpoint = find_checkpoint(name)
    return read_pretrained(checkpoint, checkpoint.require_config())


def read_pretrained(checkpoint: Checkpoint, config: dict[str, Any]) -> Pretrained:
    name = checkpoint.name
    _check_config(config, name)  # these two before the weights are downloaded
    tokenizer = load_tokenizer(checkpoint.folder, name)
    tensors = read_tensors(checkpoint.weight_files())
    # Checkpoints converted from TensorFlow call a norm's parameters gamma and beta.
    renamed = {
        k.replace(".gamma", ".weight").replace(".beta", ".bias"): v for k, v in tensors.items()
    }
    lm_head = {key: each.float().numpy().copy() for key, each in find_lm_head(renamed).items()}
    if _is_bert(config) and config.get("hidden_act", "gelu") in HIDDEN_ACTIVATIONS:
        architecture, tensors = _read_bert(renamed, name, config)
    else:
        architecture, tensors = _read_huggingface(tensors, name, config)
    if len(tokenizer) > (words := config.get("vocab_size", len(tokenizer))):
        raise InputError(
            f"encoder '{name}': its tokenizer has {len(tokenizer):,} tokens and its weights "
            f"{words:,}. Save the two from the same model."
        )
    weights = {
        key: (tensor.float() if tensor.is_floating_point() else tensor).contiguous().numpy()
        for key, tensor in architecture.from_checkpoint(tensors).items()
    }
    return Pretrained(architecture, weights, tokenizer, lm_head)


def read_tensors(files: list[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in files:
        require_content(path)
        try:
            if path.suffix == ".bin":
                saved = torch.load(path, map_location="cpu", weights_only=True)
            else:
                saved = safetensors.torch.load_file(path)
            tensors |= {_WRAPPERS.sub("", key): each.detach() for key, each in saved.items()}
        except Exception as error:
            raise InputError(
                f"{path} is damaged or holds more than weights. Get it again."
            ) from error
    return tensors


def _is_bert(config: dict[str, Any]) -> bool:
    return bool(config["model_type"] == "bert")


def _check_config(config: dict[str, Any], name: str) -> None:
    if config.get("auto_map"):
        raise InputError(f"encoder '{name}' needs code of its own, which is never run. {_EXAMPLE}")
    is_encoder = not config.get("is_decoder") and not config.get("is_encoder_decoder")
    if is_encoder and not _is_bert(config):
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        is_encoder = config["model_type"] in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not is_encoder:
        raise InputError(
            f"encoder '{name}', of model_type '{config.get('model_type')}', is no text encoder "
            f"that transformers knows. {_EXAMPLE}"
        )
    if _is_bert(config) and config.get("position_embedding_type", "absolute") != "absolute":
        raise InputError(f"encoder '{name}' is a BERT with relative positions. {_EXAMPLE}")
    for key, done in (("quantization_config", "quantised"), ("pruned_heads", "pruned")):
        if config.get(key):
            raise InputError(
                f"encoder '{name}' is {done}, as its {key} says. Name the model that it was "
                "made from."
            )


def _read_bert(
    saved: dict[str, Tensor], name: str, config: dict[str, Any]
) -> tuple[Architecture, dict[str, Tensor]]:
    tensors = {key.removeprefix("bert."): tensor for key, tensor in saved.items()}
    known = {each.name for each in dataclasses.fields(BertArchitecture)} - {"kind"}
    fields = {key: value for key, value in config.items() if key in known}
    fields["has_pooler"] = "pooler.dense.weight" in tensors
    architecture = BertArchitecture(**fields)
    if any(key.startswith(f"encoder.layer.{architecture.num_hidden_layers}.") for key in tensors):
        raise InputError(
            f"encoder '{name}' has more layers than the {architecture.num_hidden_layers} of its "
            "config.json. Save the two from the same model."
        )
    assert architecture.minbert
    for key, (rows, *rest) in parameter_sizes(architecture.minbert).items():
        sources = checkpoint_names(key)
        size = (rows // len(sources), *rest)
        for source in sources:
            if source not in tensors or tensors[source].shape != size:
                raise _mismatch(name, f"{source} of shape {list(size)}")
    return architecture, tensors


def _read_huggingface(
    saved: dict[str, Tensor], name: str, settings: dict[str, Any]
) -> tuple[Architecture, dict[str, Tensor]]:
    from transformers import AutoConfig, AutoModel

    try:
        config = AutoConfig.for_model(**settings)
        with torch.device("meta"):
            family = type(AutoModel.from_config(config, trust_remote_code=False))
        model, report = family.from_pretrained(
            None,
            config=config,
            state_dict=saved,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that the report names them
        )
    except Exception as error:
        raise InputError(f"encoder '{name}' does not load: {describe(error)}") from error
    # transformers fills what is missing with random numbers.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise _mismatch(name, missing[0])
    if report["mismatched_keys"]:
        key, _, shape = min(report["mismatched_keys"])
        raise _mismatch(name, f"{key} of shape {list(shape)}")
    if report["missing_keys"]:
        model.pooler = None
    config, pooler = model.config, getattr(model, "pooler", None)
    positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    # RoBERTa's kin count their positions from after the padding token's number.
    unused = getattr(positions, "padding_idx", None)
    architecture = HuggingFaceArchitecture(
        config={
            key: value
            for key, value in json.loads(config.to_json_string(use_diff=True)).items()
            if key not in _SAYS_NOTHING
        },
        hidden_size=config.hidden_size,
        layers=len(layer_stack(model, getattr(config, "num_hidden_layers", 0)) or ()),
        max_length=config.max_position_embeddings - (0 if unused is None else unused + 1),
        has_pooler=pooler is not None and not isinstance(pooler, torch.nn.Linear),
        takes_segments=getattr(config, "type_vocab_size", 0) > 1
        and "token_type_ids" in inspect.signature(model.forward).parameters,
        can_recompute=model.supports_gradient_checkpointing,
    )
    tensors = model.state_dict().items()
    return architecture, {
        k: v for k, v in tensors if architecture.has_pooler or not k.startswith("pooler.")
    }


def _mismatch(name: str, what: str) -> InputError:
    return InputError(
        f"encoder '{name}' lacks {what}. Its weights and its config.json must come from the "
        "same model."
    )
