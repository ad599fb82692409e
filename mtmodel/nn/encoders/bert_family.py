"""The checkpoints that minBERT can run, and the names that transformers gives their tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mtmodel.nn.encoders.minbert import HIDDEN_ACTIVATIONS, MinBert, MinBertConfig

_ROBERTAS = ("roberta", "xlm-roberta", "camembert")
_MODULES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "projection": "embeddings_project",
    "pooler": "pooler.dense",
}
_LAYER_MODULES = {  # in BERT, and in DistilBERT
    "qkv": (
        "attention.self.query attention.self.key attention.self.value",
        "attention.q_lin attention.k_lin attention.v_lin",
    ),
    "attention_out": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "expand": ("intermediate.dense", "ffn.lin1"),
    "contract": ("output.dense", "ffn.lin2"),
    "feed_forward_norm": ("output.LayerNorm", "output_layer_norm"),
}
_DISTILBERT_KEYS = {
    "hidden_size": "dim",
    "intermediate_size": "hidden_dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "hidden_act": "activation",
}


def minbert_config(config: Mapping[str, Any], has_pooler: bool) -> MinBertConfig | None:
    """From a whole config.json. None if minBERT would compute something else than transformers."""
    family = config["model_type"]
    if family == "distilbert":
        renamed = {ours: config[theirs] for ours, theirs in _DISTILBERT_KEYS.items()}
        config = {**config, **renamed, "type_vocab_size": 0, "layer_norm_eps": 1e-12}
    elif family not in ("bert", "electra", *_ROBERTAS):
        return None
    is_absolute = config.get("position_embedding_type", "absolute") == "absolute"
    if config["hidden_act"] not in HIDDEN_ACTIVATIONS or not is_absolute:
        return None
    return MinBertConfig(
        words=config["vocab_size"],
        positions=config["max_position_embeddings"],
        segments=config["type_vocab_size"],
        embedding_width=config["embedding_size" if family == "electra" else "hidden_size"],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        layers=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        activation=config["hidden_act"],
        norm_eps=config["layer_norm_eps"],
        padding_id=config["pad_token_id"],
        has_pooler=has_pooler,
        counts_from_padding_id=family in _ROBERTAS,
        drops_attention_output=family != "distilbert",
    )


def parameter_sizes(config: MinBertConfig) -> dict[str, torch.Size]:
    with torch.device("meta"):
        parameters = MinBert(config, pre_norm=False, dropout=0.0).state_dict()
    return {name: each.shape for name, each in parameters.items()}


def checkpoint_names(name: str, family: str = "bert") -> list[str]:
    """The tensors of transformers' model that one parameter of minBERT stacks."""
    *path, module, kind = name.split(".")
    if not path:
        return [f"{_MODULES[module]}.{kind}"]
    is_distilled = family == "distilbert"
    layer = f"{'transformer' if is_distilled else 'encoder'}.layer.{path[1]}"
    return [f"{layer}.{source}.{kind}" for source in _LAYER_MODULES[module][is_distilled].split()]


def stacked(tensors: Mapping[str, Tensor], config: MinBertConfig, family: str) -> dict[str, Tensor]:
    """In minBERT's names. An optimizer's state has only some, and its step counts are scalars."""
    found = {}
    for name in parameter_sizes(config):
        sources = checkpoint_names(name, family)
        if all(source in tensors for source in sources):
            parts = [tensors[source] for source in sources]
            found[name] = torch.cat(parts) if parts[0].ndim else parts[0]
    return found


def unstacked(weights: Mapping[str, Tensor], family: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name, tensor in weights.items():
        sources = checkpoint_names(name, family)
        tensors |= dict(zip(sources, map(torch.clone, tensor.chunk(len(sources))), strict=True))
    return tensors
