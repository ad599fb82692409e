"""What the model is given for rows: their sequences, or in a frozen phase their kept features."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from mtmodel.common.hardware import on_device
from mtmodel.common.hashing import generator_from
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.tokens import TaskTokens
from mtmodel.training.features import Features, features_of, size_of
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Batch, Batches
from mtmodel.training.scoring import outputs_from, outputs_of


class Feed:
    def __init__(
        self,
        config: TrialConfig,
        tokens: Mapping[str, TaskTokens],
        worker: Worker,
        store: Location | None,
    ) -> None:
        self._config, self._tokens, self._worker, self._store = config, tokens, worker, store
        self.forget_features()

    def forget_features(self) -> None:
        self._train: dict[str, Features] = {}
        self._dev: dict[str, Features] = {}

    def keep_features(self, model: MultiTaskModel, examples: Mapping[str, int]) -> None:
        """For a frozen phase that draws so many examples. A file is encoded only if all is used."""
        width, worker, store = model.architecture.hidden_size, self._worker, self._store
        for task, own in self._config.tasks.items():
            train, dev = self._tokens[task].train, self._tokens[task].dev
            is_used = own.has_layers and examples[task] >= len(train)
            if is_used and size_of(self._config, task, train, width):
                self._train[task] = features_of(model, task, train, worker, store, own.swap_pairs)
            if size_of(self._config, task, dev, width):
                self._dev[task] = features_of(model, task, dev, worker, store)

    def micro_batches(
        self, model: MultiTaskModel, step: int, rows: Mapping[str, np.ndarray]
    ) -> list[Batches]:
        swapped = {  # chosen before the workers share out the rows
            task: own[generator_from(self._config.seed, "swap", task, step).random(len(own)) < 0.5]
            for task, own in rows.items()
            if self._config.tasks[task].swap_pairs
        }
        return [self.batches(model, share, swapped) for share in self._worker.shares(rows)]

    def batches(
        self,
        model: MultiTaskModel,
        share: Mapping[str, tuple[np.ndarray, float]],
        swapped: Mapping[str, np.ndarray],
    ) -> Batches:
        batches, device = {}, self._worker.device
        for task, (rows, row_weight) in share.items():
            split = self._tokens[task].train
            passes = np.tile(rows, 2) if self._config.tasks[task].rdrop else rows
            is_swapped = np.isin(passes, swapped[task]) if task in swapped else None
            inputs: Sequences | Tensor
            if task in self._train:
                inputs = on_device(self._train[task].of(passes, is_swapped).numpy(), device)
            else:
                inputs = model.inputs(task, split, passes, is_swapped)
            targets = on_device(split.targets[rows].astype(np.float32), device)
            batches[task] = Batch(inputs, targets, row_weight)
        return batches

    def dev_outputs(self, model: MultiTaskModel, task: str) -> Tensor:
        if task in self._dev:
            return outputs_from(model, task, self._dev[task])
        return outputs_of(model, task, self._tokens[task].dev, self._worker)
