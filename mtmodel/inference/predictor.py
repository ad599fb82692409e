"""Predictions and scores from an exported model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from mtmodel.common.errors import InputError, excerpt, suggest
from mtmodel.common.gpus import choose_device
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TaskConfig
from mtmodel.distributed import Worker
from mtmodel.inference.export import load_model
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.task import Split
from mtmodel.tasks.tokens import tokenise_texts
from mtmodel.training.scoring import outputs_of

OnProgress = Callable[[float, int], None]  # so many more rows are done, and so many more were cut


@dataclass(frozen=True)
class Prediction:
    label: str | list[str] | float  # a class, the labels that apply, or a value
    probabilities: dict[str, float]  # by class; empty for a regression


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
        model.refresh_copies()
        self._model = model

    @property
    def tasks(self) -> list[str]:
        return list(self._model.config.tasks)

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
        """One prediction for each text, or for each pair of texts."""
        config, columns = self.config_of(task), self._as_columns(task, texts)
        if not columns:
            return []
        kind, loss = KINDS[config.kind], self._model.head_of[task].loss
        outputs = self._outputs(task, columns, on_progress)
        labels = kind.spell(config.labels.classes, kind.decode(loss, outputs).values)
        return list(map(Prediction, labels, kind.probabilities(loss, outputs)))

    def score(self, task: str, split: Split) -> float:
        config = self.config_of(task)
        return KINDS[config.kind].metrics[config.metric](self.decode(task, split), split.targets)

    def decode(self, task: str, split: Split) -> np.ndarray:
        """The predictions for these rows, in the form of their targets."""
        kind, loss = KINDS[self.config_of(task).kind], self._model.head_of[task].loss
        return kind.decode(loss, self._outputs(task, split.texts)).values

    def _outputs(
        self, task: str, columns: Sequence[Sequence[str]], on_progress: OnProgress | None = None
    ) -> torch.Tensor:
        model, tokens = self._model, tokenise_texts(columns, self._tokenizer)
        if on_progress is None:
            return outputs_of(model, task, tokens, self._worker)
        together = model.head_of[task].pair.together
        on_progress(0, tokens.rows_cut(together, model.config.max_length))
        sequences_in_a_row = 1 if together else len(columns)
        with model.register_forward_hook(
            lambda _, inputs, pooled: on_progress(len(pooled[task]) / sequences_in_a_row, 0)
        ):
            return outputs_of(model, task, tokens, self._worker)

    def _as_columns(self, task: str, texts: Sequence[object]) -> list[list[str]]:
        is_pair = self.config_of(task).pair is not None
        rows = []
        for given in [texts] if isinstance(texts, str) else texts:
            row = (
                list(given) if is_pair and isinstance(given, tuple | list | np.ndarray) else [given]
            )
            if (
                given is texts
                or len(row) != 1 + is_pair
                or not all(isinstance(text, str) for text in row)
            ):
                wanted = "pairs of texts" if is_pair else "texts"
                raise InputError(f"{task} takes a list of {wanted}, not {excerpt(given)}.")
            rows.append([str(text).strip() for text in row])  # as a file's cells are
        return [list(column) for column in zip(*rows, strict=True)]
