"""Which rows each step trains on. All of it follows from the seed and the step's number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mtmodel.common.hashing import generator_from
from mtmodel.common.registry import Registry


@dataclass(frozen=True)
class EpochToSample:
    rows: np.ndarray  # in each task's train file
    batch_sizes: np.ndarray
    index: int  # from 0, within its phase
    of: int
    random: np.random.Generator

    @property
    def most_steps(self) -> int:
        return -(-int(self.rows.sum()) // int(self.batch_sizes.min()))


class Sampler:
    is_joint = False  # every task is in each step

    def __call__(self, epoch: EpochToSample) -> np.ndarray:
        """[steps, tasks]: how many rows of each task a step takes; as many in all as there are."""
        raise NotImplementedError


SAMPLERS: Registry[type[Sampler]] = Registry()


@SAMPLERS.register("proportional")
class Proportional(Sampler):
    """MT-DNN (Liu et al. 2019): cut each task into batches, and shuffle all of them together."""

    def __call__(self, epoch: EpochToSample) -> np.ndarray:
        batches = -(-epoch.rows // epoch.batch_sizes)
        order = epoch.random.permutation(np.repeat(np.arange(len(batches)), batches))
        counts = np.diag(epoch.batch_sizes)[order]
        return _up_to(counts, epoch.rows)


@SAMPLERS.register("round_robin")
class RoundRobin(Sampler):
    def __call__(self, epoch: EpochToSample) -> np.ndarray:
        # Starting one further each epoch keeps a short epoch from favouring the first tasks.
        order = (np.arange(epoch.most_steps) + epoch.index) % len(epoch.rows)
        return _one_task_a_step(order, epoch)


@SAMPLERS.register("annealed")
class Annealed(Sampler):
    """Stickland and Murray (2019): chances go as rows ** alpha, and alpha falls from 1 to 0.2."""

    def __call__(self, epoch: EpochToSample) -> np.ndarray:
        alpha = 1 - 0.8 * epoch.index / max(epoch.of - 1, 1)
        weights = epoch.rows**alpha
        order = epoch.random.choice(len(weights), epoch.most_steps, p=weights / weights.sum())
        return _one_task_a_step(order, epoch)


@SAMPLERS.register("joint")
class Joint(Sampler):
    is_joint = True

    def __call__(self, epoch: EpochToSample) -> np.ndarray:
        sizes = epoch.batch_sizes
        steps, left = divmod(int(epoch.rows.sum()), int(sizes.sum()))
        counts = np.tile(sizes, (steps, 1))
        if not left:
            return counts
        # The last step deals out what is left, so that its batches shrink in proportion.
        turns = np.concatenate([np.arange(size) / size for size in sizes])
        dealt = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(turns, kind="stable")[:left]]
        return np.vstack([counts, np.bincount(dealt, minlength=len(sizes))])


def _one_task_a_step(order: np.ndarray, epoch: EpochToSample) -> np.ndarray:
    sizes = _up_to(epoch.batch_sizes[order], epoch.rows.sum())
    counts = np.eye(len(epoch.rows), dtype=np.int64)[order] * sizes[:, None]
    return counts[sizes > 0]


def _up_to(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The counts, shrunk where their running sum would pass `totals`."""
    return np.diff(np.minimum(counts.cumsum(axis=0), totals), axis=0, prepend=0)


class RowStream:
    """A task's rows without end, shuffled anew for each pass.

    Epochs take up where the last one stopped, so capped epochs still reach every row.
    """

    def __init__(self, task: str, rows: int, seed: int) -> None:
        self._task, self._rows, self._seed = task, rows, seed
        self._pass, self._order = -1, np.arange(0)

    def take(self, start: int, count: int) -> np.ndarray:
        pieces = []
        while count:
            number, place = divmod(start, self._rows)
            if number != self._pass:
                random = generator_from(self._seed, "rows", self._task, number)
                self._pass, self._order = number, random.permutation(self._rows)
            pieces.append(self._order[place : place + count])
            start, count = start + len(pieces[-1]), count - len(pieces[-1])
        return np.concatenate(pieces)


class BatchSampler:
    """The rows of every step of a trial, whose phases have the given numbers of epochs."""

    def __init__(
        self,
        sampler: Sampler,
        rows: dict[str, int],
        batch_sizes: Sequence[int],
        phases: Sequence[int],
        steps_per_epoch: int | None,
        seed: int,
    ) -> None:
        sizes = np.array(list(rows.values())), np.array(batch_sizes)
        epochs: list[np.ndarray] = []
        for length in phases:
            for index in range(length):
                random = generator_from(seed, "tasks", len(epochs))
                counts = sampler(EpochToSample(*sizes, index, length, random))
                epochs.append(counts[:steps_per_epoch].copy())
        self._first_steps = np.cumsum([0, *map(len, epochs)]).tolist()
        self._counts = np.concatenate(epochs)
        self._starts = self._counts.cumsum(axis=0) - self._counts
        self._streams = {task: RowStream(task, count, seed) for task, count in rows.items()}

    def steps(self, epochs: range) -> range:
        """The step numbers, from 0, of a run of epochs, which count from 1."""
        return range(self._first_steps[epochs.start - 1], self._first_steps[epochs.stop - 1])

    def examples(self, epochs: range) -> dict[str, int]:
        steps = self.steps(epochs)
        totals = self._counts[steps.start : steps.stop].sum(axis=0).tolist()
        return dict(zip(self._streams, totals, strict=True))

    def rows(self, step: int) -> dict[str, np.ndarray]:
        places = zip(self._starts[step].tolist(), self._counts[step].tolist(), strict=True)
        return {
            task: stream.take(start, count)
            for (task, stream), (start, count) in zip(self._streams.items(), places, strict=True)
            if count
        }
