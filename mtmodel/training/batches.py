"""A step's rows as plain arrays, built on the host."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mtmodel.common.hashing import seed_from
from mtmodel.common.transfer import Array
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.pairs import pair_type
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.examples import Examples, ExampleSettings, Inputs
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TaskTokens, TokenSplit
from mtmodel.training.features import Features
from mtmodel.training.model import EncoderInput
from mtmodel.training.objective import MicroBatch, Objective, TaskBatch

Rows = Mapping[str, np.ndarray]  # the numbers of each task's examples


class Batch(NamedTuple):
    """Everything that differs between two steps, except the dropout seed."""

    # The micro-batches of each gradient: one for all tasks, or one for each if they are compared.
    gradients: tuple[tuple[MicroBatch, ...], ...]
    rate: Array
    average_share: Array
    draws: Array | None  # the balancer's random choices


def examples_of(
    config: TrialConfig, task: str, split: TokenSplit, features: Features | None = None
) -> Examples:
    own = config.tasks[task]
    loss, together = own.make_loss(config.variants), pair_type(own.pair).together

    def inputs_of(rows: np.ndarray, swapped: np.ndarray | None) -> Inputs:
        if features:
            return features.of(rows, swapped).numpy()
        return split.sequences(rows, together, config.max_length, swapped)

    passes = 2 if own.rdrop else 1
    settings = ExampleSettings(
        task, config.seed, loss, config.max_length, passes, own.swap_pairs, inputs_of
    )
    return KINDS[own.kind].examples(loss)(split, settings)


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
        self._worker, config = worker, self._model.config
        self.examples = {
            task: examples_of(config, task, tokens[task].train, features.get(task))
            for task in config.tasks
        }

    def batch(self, step: int, rows: Rows, rate: float, average_share: float = 0.0) -> Batch:
        draws, together = None, [rows] if rows else []
        if self._balancer.compares_gradients:
            seed = seed_from(self._model.config.seed, "balancing", step)
            draws = self._balancer.draw(len(rows), np.random.default_rng(seed))
            together = [{task: own} for task, own in rows.items()]
        places = {task: np.arange(len(own)) for task, own in rows.items()}
        shares = self._worker.shares(places) if rows else []
        gradients = tuple(self._micro_batches(step, own, shares) for own in together)
        rate_array, share_array = np.array(rate, np.float32), np.array(average_share, np.float32)
        return Batch(gradients, rate_array, share_array, draws)

    def _micro_batches(
        self, step: int, rows: Rows, shares: Sequence[Mapping[str, tuple[np.ndarray, int]]]
    ) -> tuple[MicroBatch, ...]:
        texts: list[dict[str, Sequences]] = [{} for _ in shares]
        tasks: list[dict[str, TaskBatch]] = [{} for _ in shares]
        for task, numbers in rows.items():
            drawn = self.examples[task].draw(step, numbers)
            for at, (places, factor) in enumerate(share[task] for share in shares):
                (inputs, targets), features = drawn.part(places), None
                if isinstance(inputs, Sequences):
                    texts[at][task] = inputs
                else:
                    features = inputs
                weight = np.array(factor / drawn.terms, np.float32)
                tasks[at][task] = TaskBatch(targets.astype(np.float32), weight, features)
        if not texts[0]:
            return tuple(MicroBatch(None, each) for each in tasks)
        packed = self._model.encoder_inputs([*texts], is_coarse=self._balancer.compares_gradients)
        return tuple(map(self._in_few_shapes, packed, tasks))

    def _in_few_shapes(self, texts: EncoderInput, tasks: dict[str, TaskBatch]) -> MicroBatch:
        """On a GPU, pads the tokens that a head reads to a count that follows from the pass's."""
        if self._model.packing.attention == "length_groups":
            return MicroBatch(texts, tasks)
        for task, span in texts.spans.items():
            if span.read is None:
                continue
            (targets, weight, _), passes = tasks[task], self.examples[task].settings.passes
            room = len(texts.packed.ids) // passes
            while self._model.head_of[task].is_costly and room // 2 >= len(targets):
                room //= 2
            filler = 0, room - len(targets)
            read = np.pad(span.read.reshape(passes, -1), ((0, 0), filler)).ravel()
            weights = np.pad(np.full(len(targets), weight), filler)
            texts.spans[task] = span._replace(read=read)
            tasks[task] = TaskBatch(np.pad(targets, filler), weights, None)
        return MicroBatch(texts, tasks)

    def sample(self, task: str) -> MicroBatch:
        """The task's first example."""
        first = np.arange(1)
        return self._micro_batches(0, {task: first}, [{task: (first, 1)}])[0]
