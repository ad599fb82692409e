"""A checkpoint of one of transformers' own task classes, which `pipeline` loads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from mtmodel.inference.formats.format import Format
from mtmodel.inference.formats.source import Source
from mtmodel.inference.formats.tokenizing import Inputs, read_outputs, write_tokenizer
from mtmodel.nn.encoders.lm_head import LM_HEAD_NAMES

_ROBERTAS = ("roberta", "xlm-roberta", "camembert", "mpnet", "data2vec-text")
# A family's head on the first token: its dense layer, that one's activation, and its last layer.
_HEADS = {
    "bert": ("bert.pooler.dense", "tanh", "classifier"),
    "albert": ("albert.pooler", "tanh", "classifier"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
    "electra": ("classifier.dense", "gelu", "classifier.out_proj"),
    **dict.fromkeys(("deberta", "deberta-v2"), ("pooler.dense", "gelu", "classifier")),
    **dict.fromkeys(_ROBERTAS, ("classifier.dense", "tanh", "classifier.out_proj")),
}
_PLAIN_THRESHOLD = 0.5
_SOFTMAX, _SIGMOID, _NONE = "torch.nn.Softmax", "torch.nn.Sigmoid", "torch.nn.Identity"
_PROBLEMS = {_SIGMOID: "multi_label_classification", _NONE: "regression"}


class Transformers(Format):
    def limitation(self, source: Source) -> str | None:
        config, family = source.config, _family(source)
        if source.model.config.norm == "pre":
            return "`norm: pre`, which its encoders lack"
        if source.labels.is_vocabulary:
            return None
        if family not in _HEADS:
            return f"this head on an `encoder` of the {family} family"
        if source.reads_tokens and config.head_layers > 1:
            return f"`head_layers: {config.head_layers}`, as its taggers have one layer"
        if source.is_apart:
            return f"`pair: {config.pair}`, as it encodes a pair's texts together"
        return (None if source.reads_tokens else _head_limitation(source)) or _of_outputs(source)

    def write(self, source: Source, folder: Path) -> None:
        model = with_our_encoder(source, _auto_class(source), _config(source))
        model.load_state_dict(_head_weights(source, model), strict=False)
        model.save_pretrained(folder)
        write_tokenizer(source, folder)

    def outputs(self, source: Source, folder: Path, rows: Sequence[Any]) -> np.ndarray:
        model = _auto_class(source).from_pretrained(folder)
        problem = model.config.problem_type

        @torch.no_grad()
        def run(inputs: Inputs) -> np.ndarray:
            logits = model(**{key: torch.from_numpy(own) for key, own in inputs.items()}).logits
            if problem == _PROBLEMS[_NONE]:
                return np.asarray(logits)
            return np.asarray(logits.sigmoid() if problem else logits.softmax(dim=-1))

        return read_outputs(source, folder, rows, run)


def with_our_encoder(source: Source, auto_class: Any, config: PreTrainedConfig) -> PreTrainedModel:
    model: PreTrainedModel = auto_class.from_config(config, dtype=torch.float32)
    model.base_model.load_state_dict(source.encoder_weights(), strict=False)  # poolers differ
    return model


def _family(source: Source) -> str:
    return str(source.model.architecture.checkpoint_config()["model_type"])


def _auto_class(source: Source) -> Any:
    if source.labels.is_vocabulary:
        return AutoModelForMaskedLM
    if source.reads_tokens:
        return AutoModelForTokenClassification
    return AutoModelForSequenceClassification


def _head_limitation(source: Source) -> str | None:
    config, activation = source.config, _HEADS[_family(source)][1]
    wanted: dict[str, object] = {"pooling": "cls", "head_layers": 2, "head_activation": activation}
    fitting = "`" + ", ".join(f"{key}: {value}" for key, value in wanted.items()) + "`"
    if activation == "tanh" and source.model.architecture.has_pooler:
        fitting = f"`pooling: pooler, head_layers: 1` or {fitting}"
        wanted = {"head_layers": 1} if config.pooling == "pooler" else wanted
    if config.head_layers > 1:
        wanted["head_width"] = source.model.architecture.hidden_size
    for key, value in wanted.items():
        if vars(config)[key] != value:
            return f"`{key}: {vars(config)[key]}`, as its head for this encoder is {fitting}"
    return None


def _of_outputs(source: Source) -> str | None:
    labels = source.labels
    if labels.is_ranked:
        return None
    if source.is_clipped:
        return f"`loss: {source.config.loss}`, whose outputs are clipped to the labels' range"
    if source.gives_value and (labels.scale or (labels.low, labels.high) != (0, 1)):
        return f"`loss: {source.config.loss}` on labels from {labels.low:g} to {labels.high:g}"
    if not labels.is_multilabel and (moved := {*source.thresholds.values()} - {_PLAIN_THRESHOLD}):
        cause = "" if labels.threshold else " from its `class_weights`"
        return f"a `threshold` of {moved.pop():.3g}{cause}, as `pipeline` takes the likelier class"
    return None


def _config(source: Source) -> PreTrainedConfig:
    if source.labels.is_vocabulary:
        own = {"classifier_bias": True} if _family(source) == "modernbert" else {}
        return source.transformers_config(tie_word_embeddings=True, **own)
    if source.reads_tokens:
        return source.transformers_config()
    function = _SIGMOID if source.gives_value or source.labels.is_multilabel else _SOFTMAX
    function = _NONE if source.labels.is_ranked else function
    return source.transformers_config(
        problem_type=_PROBLEMS.get(function),
        sentence_transformers={"activation_fn": function},  # for CrossEncoder
    )


def _head_weights(source: Source, model: PreTrainedModel) -> dict[str, Tensor]:
    if source.labels.is_vocabulary:
        return _lm_head_weights(source, model)
    *hidden, last = (layer for layer, _ in source.dense_layers())
    last = source.as_logits(last)
    if source.reads_tokens:
        return last.state_dict(prefix="classifier.")
    dense, _, output = _HEADS[_family(source)]
    return hidden[0].state_dict(prefix=f"{dense}.") | last.state_dict(prefix=f"{output}.")


def _lm_head_weights(source: Source, model: nn.Module) -> dict[str, Tensor]:
    own, known = source.head.layers.state_dict(), model.state_dict()
    weights: dict[str, Tensor] = {}
    for dense, norm, words in LM_HEAD_NAMES:
        if f"{dense}.weight" in known:
            bias = own["words.bias"]
            if f"{norm}.bias" not in known:  # as in ModernBERT
                bias = bias + source.model.encoder.word_table().weight @ own["norm.bias"]
            for ours, theirs in (("dense", dense), ("norm", norm)):
                weights |= {f"{theirs}.{end}": own[f"{ours}.{end}"] for end in ("weight", "bias")}
            weights |= {f"{words}.bias": bias, f"{words}.decoder.bias": bias}
    return weights
