"""A step's rows as plain arrays, built on the host."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mtmodel.common.hashing import generator_from, seed_from
from mtmodel.common.transfer import Array
from mtmodel.distributed import Worker
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TaskTokens
from mtmodel.training.features import Features
from mtmodel.training.objective import MicroBatch, Objective, TaskBatch

Rows = Mapping[str, np.ndarray]  # each task's row numbers


class Batch(NamedTuple):
    """Everything that differs between two steps, except the dropout seed."""

    # The micro-batches of each gradient: one for all tasks, or one for each if they are compared.
    gradients: tuple[tuple[MicroBatch, ...], ...]
    rate: Array
    average_share: Array
    draws: Array | None  # the balancer's random choices


class BatchBuilder:
    def __init__(
        self,
        objective: Objective,
        tokens: Mapping[str, TaskTokens],
        features: Mapping[str, Features],
        worker: Worker,
    ) -> None:
        """`features` has the train rows' vectors of those tasks that keep them."""
        self._model, self._balancer = objective.model, objective.balancer
        self._tokens, self._features, self._worker = tokens, features, worker

    def batch(self, step: int, rows: Rows, rate: float, average_share: float = 0.0) -> Batch:
        draws, together = None, [rows] if rows else []
        if self._balancer.compares_gradients:
            seed = seed_from(self._model.config.seed, "balancing", step)
            draws = self._balancer.draw(len(rows), np.random.default_rng(seed))
            together = [{task: own} for task, own in rows.items()]
        shares = self._worker.shares(rows) if rows else []
        gradients = tuple(self._micro_batches(step, own, shares) for own in together)
        rate_array, share_array = np.array(rate, np.float32), np.array(average_share, np.float32)
        return Batch(gradients, rate_array, share_array, draws)

    def _micro_batches(
        self, step: int, rows: Rows, shares: Sequence[Mapping[str, tuple[np.ndarray, int]]]
    ) -> tuple[MicroBatch, ...]:
        texts: list[dict[str, Sequences]] = [{} for _ in shares]
        tasks: list[dict[str, TaskBatch]] = [{} for _ in shares]
        for task, whole in rows.items():
            config, split = self._model.config.tasks[task], self._tokens[task].train
            kind, seed = KINDS[config.kind], self._model.config.seed
            terms, swapped = kind.loss_terms(split.targets[whole]), None
            if config.swap_pairs:  # chosen before the workers share out the rows
                swapped = whole[generator_from(seed, "swap", task, step).random(len(whole)) < 0.5]
            for at, (own, factor) in enumerate(share[task] for share in shares):
                passes = np.tile(own, 2) if config.rdrop else own
                is_swapped = None if swapped is None else np.isin(passes, swapped)
                targets, features = split.targets[own], None
                if task in self._features:
                    features = self._features[task].of(passes, is_swapped).numpy()
                else:
                    inputs = self._model.sequences(task, split, passes, is_swapped)
                    texts[at][task], targets = kind.examples(inputs, targets, (seed, task, step))
                weight = np.array(factor / terms, np.float32)
                tasks[at][task] = TaskBatch(targets.astype(np.float32), weight, features)
        encoder_inputs = self._model.encoder_inputs([*texts]) if texts[0] else [None] * len(shares)
        return tuple(map(MicroBatch, encoder_inputs, tasks))

    def sample(self, task: str) -> MicroBatch:
        """The task's first row."""
        first = np.arange(1)
        return self._micro_batches(0, {task: first}, [{task: (first, 1)}])[0]
