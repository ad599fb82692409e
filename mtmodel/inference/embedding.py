"""A vector for each text, for search and clustering."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from mtmodel.common.errors import InputError
from mtmodel.distributed import Worker
from mtmodel.nn.pooling import Mean
from mtmodel.tasks.tokens import tokenise_texts
from mtmodel.training.encoding import distinct_batches, encode, tokens_in_a_batch
from mtmodel.training.model import MultiTaskModel

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_TEXTS_AT_ONCE = 2**15  # their vectors are on the device together


def default_task(model: MultiTaskModel) -> str | None:
    """Among the cosine tasks, or else all that pool. None unless they share their vectors."""
    pooled = {
        name: head for name, head in model.head_of.items() if model.config.tasks[name].pooling
    }
    heads = {name: head for name, head in pooled.items() if head.pair.is_similarity} or pooled
    spaces = {
        type(head.pooling) if head.pooling.is_fixed and not len(_layers(model, name)) else name
        for name, head in heads.items()
    }
    return next(iter(heads)) if len(spaces) == 1 else None


class Embedder:
    def __init__(
        self,
        model: MultiTaskModel,
        tokenizer: "PreTrainedTokenizerFast",
        worker: Worker,
        task: str | None,
    ) -> None:
        if task is not None and model.config.tasks[task].pooling is None:
            raise InputError(f"{task} reads single tokens, and has no vector. Name no task.")
        task = task or default_task(model)
        self._layers = _layers(model, task) if task else nn.Sequential()
        self._task = task or next(iter(model.head_of))
        self._model = model if task else _with_mean_pooling(model, self._task)
        self._tokenizer, self._worker = tokenizer, worker

    @torch.no_grad()
    def embed(
        self, texts: Sequence[str], normalize: bool, on_progress: Callable[[float, int], None]
    ) -> np.ndarray:
        model, length = self._model, self._model.config.max_length
        widths = [each.out_features for each in self._layers if isinstance(each, nn.Linear)]
        found = np.empty((len(texts), [model.architecture.hidden_size, *widths][-1]), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            own = [text.strip() for text in texts[start : start + _TEXTS_AT_ONCE]]
            split = tokenise_texts([own], self._tokenizer)
            on_progress(0, split.rows_cut(False, length))
            sequences = split.sequences(np.arange(len(own)), False, length)
            batches, places = distinct_batches(sequences, tokens_in_a_batch(model))
            parts, share = [], len(own) / (places.max() + 1)
            for batch in batches:
                parts.append(self._layers(encode(model, self._task, [batch], self._worker)))
                on_progress(share * len(batch.lengths), 0)
            vectors = torch.cat(parts)
            vectors = nn.functional.normalize(vectors, dim=1) if normalize else vectors
            found[start : start + len(own)] = vectors.cpu().numpy()[places]
        return found


def _layers(model: MultiTaskModel, task: str) -> nn.Sequential:
    """Those before a cosine belong to the vector. Any other head's make a prediction of it."""
    head = model.head_of[task]
    return head.layers if head.pair.is_similarity else nn.Sequential()


def _with_mean_pooling(model: MultiTaskModel, task: str) -> MultiTaskModel:
    """The same encoder, under a stand-in for this task's head."""
    view, head = copy.copy(model), nn.Module()
    head.pooling = Mean(model.architecture.hidden_size)
    view.head_of = {task: head}  # type: ignore[dict-item]
    config = replace(model.config.tasks[task], pooling="mean")
    view.config = replace(model.config, tasks={task: config})
    return view
