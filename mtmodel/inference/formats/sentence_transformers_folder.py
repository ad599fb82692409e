"""A chain of sentence-transformers' own modules: a CrossEncoder for `pair: cross`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoModel

from mtmodel.inference.formats.format import Format
from mtmodel.inference.formats.source import Source, linear
from mtmodel.inference.formats.tokenizing import write_tokenizer
from mtmodel.inference.formats.transformers_folder import with_our_encoder
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import tokenise_texts

Layers = list[tuple[nn.Linear, nn.Module]]

_POOLINGS = {"mean": "mean", "max": "max", "cls": "cls", "pooler": "cls"}
_VECTOR, _SCORES = "sentence_embedding", "scores"
_LOCAL: dict[str, Any] = {"device": "cpu", "local_files_only": True}


class SentenceTransformers(Format):
    needs = ("sentence_transformers",)

    def limitation(self, source: Source) -> str | None:
        config, scale = source.config, source.labels.scale
        if source.model.config.norm == "pre":
            return "`norm: pre`, which its encoders lack"
        if source.reads_tokens:
            return f"`kind: {config.kind}`, as it has no output for each token"
        if config.pooling not in _POOLINGS:
            return f"`pooling: {config.pooling}`, which it lacks"
        if source.head.pair.is_similarity:
            return None
        if source.is_apart:
            return f"`pair: {config.pair}`, as it compares texts encoded apart by cosine alone"
        if scale and scale.is_log:
            return "a `label` with a long tail, which was learnt on a log scale"
        return None

    def write(self, source: Source, folder: Path) -> None:
        from sentence_transformers import CrossEncoder, SentenceTransformer
        from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

        layers, has_pooler = source.dense_layers(), source.config.pooling == "pooler"
        width, mode = source.model.architecture.hidden_size, _POOLINGS[source.config.pooling or ""]
        in_vector = len(layers) if source.head.pair.is_similarity else int(has_pooler)

        def pooling() -> list[nn.Module]:
            return [Pooling(width, mode), *_dense(layers[:in_vector], _VECTOR)]

        with tempfile.TemporaryDirectory() as encoder:
            config = source.transformers_config()
            with_our_encoder(source, AutoModel, config).save_pretrained(encoder)
            write_tokenizer(source, Path(encoder))
            modules = [Transformer(encoder), *pooling()]
            if not source.head.pair.is_similarity:
                modules += _dense(_to_predictions(source, layers[in_vector:]), _SCORES)
            if source.head.pair.together:
                model: Any = CrossEncoder(modules=modules, activation_fn=nn.Identity(), **_LOCAL)
            else:
                # Pooled again, as the library takes the last module's width for the vector's.
                modules += [] if source.head.pair.is_similarity else pooling()
                model = SentenceTransformer(modules=modules, similarity_fn_name="cosine", **_LOCAL)
            model.save(str(folder), create_model_card=False)
        write_tokenizer(source, folder)

    def outputs(self, source: Source, folder: Path, rows: Sequence[Any]) -> np.ndarray:
        from sentence_transformers import CrossEncoder, SentenceTransformer

        if source.head.pair.together:
            scores = CrossEncoder(str(folder), **_LOCAL).predict(rows, show_progress_bar=False)
            return np.reshape(scores, (len(rows), -1))
        model = SentenceTransformer(str(folder), **_LOCAL)
        if not source.is_apart:
            return np.stack(model.encode(rows, output_value=_SCORES, show_progress_bar=False))  # type: ignore[call-overload]
        columns = [*map(list, zip(*rows, strict=True))]
        cosines = model.similarity_pairwise(*(model.encode(each) for each in columns))
        loss = source.head.loss
        outputs = loss.from_similarity(cosines[:, None]).double()
        if not source.gives_value:
            return np.asarray(loss.calibrated_probabilities(outputs))
        split = tokenise_texts(columns, source.tokenizer)
        return KINDS[source.config.kind].decode(loss, outputs, split).values[:, None]


def _dense(layers: Layers, output: str) -> list[nn.Module]:
    from sentence_transformers.sentence_transformer.modules import Dense

    modules: list[nn.Module] = []
    for layer, activation in layers:
        module = Dense(
            layer.in_features,
            layer.out_features,
            activation_function=activation,
            init_weight=layer.weight.detach().clone(),
            init_bias=layer.bias.detach().clone(),
            module_input_name=output if modules else _VECTOR,
            module_output_name=output,
        )
        modules.append(module)
    return modules


def _to_predictions(source: Source, layers: Layers) -> Layers:
    """The head's layers, ending in the probabilities or the value that `predict` gives."""
    *hidden, (last, _) = layers
    labels, loss = source.labels, source.head.loss
    if labels.is_ranked:
        return layers
    low, high = loss.labels.low, loss.labels.high  # as learnt
    ends = labels.scale.invert(np.array([low, high])).tolist() if labels.scale else (low, high)
    if source.is_clipped:  # Hardtanh clips to the range from -1 to 1
        half = (high - low) / 2 or 1.0
        clipped = linear(last.weight / half, (last.bias - (low + high) / 2) / half), nn.Hardtanh()
        shares = [(1.0, 0.0), (0.0, 1.0)]
        return [*hidden, clipped, _stretch((-1, 1), [ends] if source.gives_value else shares)]
    if source.gives_value:
        return [*hidden, (last, nn.Sigmoid()), _stretch((0, 1), [ends])]
    activation = nn.Sigmoid() if labels.is_multilabel else nn.Softmax(dim=1)
    return [*hidden, (source.as_logits(last), activation)]


def _stretch(
    given: tuple[float, float], wanted: Sequence[Sequence[float]]
) -> tuple[nn.Linear, nn.Module]:
    """From one number in the given range, one in each of the wanted ranges."""
    starts, ends = torch.tensor(wanted, dtype=torch.float64).T
    slopes = (ends - starts) / (given[1] - given[0])
    return linear(slopes[:, None], starts - slopes * given[0]), nn.Identity()
