"""Predictions, scores and vectors from an exported model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from mtmodel.common.errors import InputError, excerpt, suggest
from mtmodel.common.gpus import choose_device
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TaskConfig
from mtmodel.distributed import Worker
from mtmodel.inference.embedding import Embedder
from mtmodel.inference.export import load_model
from mtmodel.tasks.kind import Prediction, Predictions, Reader
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.task import Split
from mtmodel.tasks.thresholds import PLAIN
from mtmodel.tasks.tokens import TokenSplit
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.scoring import outputs_of

OnProgress = Callable[[float, int], None]  # so many more rows are done, and so many more were cut


class Predictor:
    def __init__(
        self, folder: Location, device: str | None = None, precision: str | None = None
    ) -> None:
        chosen = choose_device(device)
        if precision not in (None, "fp32", "bf16"):
            raise InputError(f"the precision is fp32 or bf16, not {excerpt(precision)}.")
        model, self._tokenizer, self.description = load_model(folder, precision)
        self._worker = Worker(chosen)
        model.place(self._worker.device)
        model.prepare_for_inference()
        self._model = model

    @property
    def tasks(self) -> list[str]:
        return list(self._model.config.tasks)

    @property
    def network(self) -> MultiTaskModel:
        return self._model

    def config_of(self, task: str) -> TaskConfig:
        if task not in self.tasks:
            raise InputError(f"this model has no task '{task}'. {suggest(task, self.tasks)}")
        return self._model.config.tasks[task]

    def predict(
        self,
        task: str,
        texts: Sequence[str] | Sequence[Sequence[str]],
        on_progress: OnProgress | None = None,
    ) -> list[Prediction]:
        """One prediction for each text, pair of texts, or list of words."""
        config, columns = self.config_of(task), self._as_columns(task, texts)
        if not columns:
            return []
        return KINDS[config.kind].predict(columns, self.reader(task, on_progress))

    def embed(
        self,
        texts: Sequence[str],
        task: str | None = None,
        *,
        normalize: bool = False,
        on_progress: OnProgress | None = None,
    ) -> np.ndarray:
        """[texts, width] in float32: the vectors that this task's head compares or reads."""
        if task is not None:
            self.config_of(task)
        given = [texts] if isinstance(texts, str) else list(texts)
        for text in given:
            if text is texts or not isinstance(text, str):
                raise InputError(f"embed takes a list of texts, not {excerpt(text)}.")
        embedder = Embedder(self._model, self._tokenizer, self._worker, task)
        return embedder.embed(given, normalize, on_progress or (lambda done, cut: None))

    def thresholds(self, task: str) -> dict[str, float]:
        """The probability above which each label applies. Empty if the likeliest is chosen."""
        labels, loss = self.config_of(task).labels, self._model.head_of[task].loss
        if loss.thresholds is not None:
            return labels.by_label(loss.thresholds.numpy().tolist())
        is_plain = labels.is_multilabel and loss.is_calibrated  # not a plug-in's own decision
        return dict.fromkeys(labels.classes, PLAIN) if is_plain else {}

    def reader(self, task: str, on_progress: OnProgress | None = None) -> Reader:
        outputs = partial(self._outputs, task, on_progress=on_progress)
        return Reader(self._tokenizer, self._model.head_of[task].loss, outputs)

    def score(self, task: str, split: Split) -> float:
        config = self.config_of(task)
        values = self.decode(task, split).values
        return KINDS[config.kind].metrics[config.metric](values, split.targets)

    def decode(self, task: str, split: Split) -> Predictions:
        kind, loss = KINDS[self.config_of(task).kind], self._model.head_of[task].loss
        tokens = kind.tokenise(split.texts, self._tokenizer, split.targets)
        return kind.decode(loss, self._outputs(task, tokens), tokens)

    def _outputs(
        self, task: str, tokens: TokenSplit, on_progress: OnProgress | None = None
    ) -> torch.Tensor:
        model = self._model
        if on_progress is None:
            return outputs_of(model, task, tokens, self._worker)
        together = model.head_of[task].pair.together
        on_progress(0, tokens.rows_cut(together, model.config.max_length))
        vectors_in_a_row = tokens.output_counts.mean() * (1 if together else len(tokens.columns))
        with model.register_forward_hook(
            lambda _, inputs, pooled: on_progress(len(pooled[task]) / vectors_in_a_row, 0)
        ):
            return outputs_of(model, task, tokens, self._worker)

    def _as_columns(self, task: str, texts: Sequence[object]) -> list[list[Any]]:
        config = self.config_of(task)
        is_pair, takes_words = config.pair is not None, KINDS[config.kind].layout == "words"
        rows: list[Sequence[Any]] = []
        for given in [texts] if isinstance(texts, str) else texts:
            is_listed = isinstance(given, tuple | list | np.ndarray) and (is_pair or takes_words)
            row: list[Any] = list(given) if is_listed else [given]  # type: ignore[call-overload]
            is_whole = takes_words or len(row) == 1 + is_pair
            if given is texts or not is_whole or not all(isinstance(text, str) for text in row):
                wanted = (
                    "pairs of texts" if is_pair else "texts" + " or of lists of words" * takes_words
                )
                raise InputError(f"{task} takes a list of {wanted}, not {excerpt(given)}.")
            row = [*map(str, row)]
            rows.append([row] if takes_words and is_listed else row)
        return [list(column) for column in zip(*rows, strict=True)]
