"""What the tasks ask of a trial, whatever its encoder: lengths, batches and examples."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mtmodel.config.settings import TrialSettings
from orchestrator.cli.draft.loading import Loaded
from orchestrator.cli.draft.workload import Workload

_LENGTHS = (128, 256, 384, 512)  # nothing is padded, so a shorter limit would save no time
_WHOLE_SHARE = 0.99  # of each task's rows
_BATCH = TrialSettings().batch_size
_ROWS_FOR_DOUBLE_BATCHES = 20_000  # in the average task
_SHARE_POWER = 2 / 3  # at 1 a small task would hardly be in a step, and at 0 it would overfit
_SMALLEST_BATCH = 2
_FEWEST_STEPS, _ENOUGH_STEPS = 120, 300
_FEWEST_TAGGING_STEPS, _ENOUGH_TAGGING_STEPS = 400, 800  # far fewer leave every word tagged O
_FEWEST_PASSES, _ENOUGH_PASSES, _MOST_PASSES = 2, 4, 20
_PLENTY_OF_EXAMPLES = 50_000  # beyond them, a larger encoder gains more than more passes do
_LIST_COST = 2  # a listwise loss encodes its negatives again for each relevant candidate


class Demand:
    def __init__(self, tasks: Mapping[str, Loaded], folds: int) -> None:
        self.folds = folds
        self._tasks = {name: own for name, own in tasks.items() if not own.is_auxiliary}
        self._corpora = [own.workload for own in tasks.values() if own.is_auxiliary]
        self._split = {name: own.workload.split(folds) for name, own in self._tasks.items()}
        self.rows = sum(train for train, _ in self._split.values())
        self.corpus_rows = sum(each.train for each in self._corpora)
        self.corpus_batch = _BATCH * len(self._corpora)
        self.tags = any(own.is_of_kind("tagging") for own in self._tasks.values())
        workloads = [own.workload for own in tasks.values()]
        self.foreign_language = next(filter(None, (e.foreign_language for e in workloads)), None)

    @cached_property
    def max_length(self) -> int:
        """Tagging and masked LM cut long texts into windows, and lose nothing."""
        cut = [own.workload for own in self._tasks.values() if not own.is_of_kind("tagging")]
        needed = max((np.quantile(each.tokens, _WHOLE_SHARE) for each in cut), default=0)
        return next((length for length in _LENGTHS if length >= needed), _LENGTHS[-1])

    @cached_property
    def batch_sizes(self) -> dict[str, int]:
        shares = {name: train**_SHARE_POWER for name, (train, _) in self._split.items()}
        total = _BATCH * len(shares) * (1 + (self.rows >= _ROWS_FOR_DOUBLE_BATCHES * len(shares)))
        return {
            name: max(round(total * share / sum(shares.values())), _SMALLEST_BATCH)
            for name, share in shares.items()
        }

    @property
    def batch(self) -> int:
        return sum(self.batch_sizes.values())

    @property
    def weights(self) -> dict[str, float]:
        """These even out the noise that the tasks' batches bring to a step."""
        mean = self.batch / len(self.batch_sizes)
        return {name: round(math.sqrt(size / mean), 1) for name, size in self.batch_sizes.items()}

    @property
    def fewest_examples(self) -> int:
        """Of a trial that is worth running."""
        steps = _FEWEST_TAGGING_STEPS if self.tags else _FEWEST_STEPS
        return min(_PLENTY_OF_EXAMPLES, self._passes(steps, _FEWEST_PASSES) * self.rows)

    @property
    def enough_epochs(self) -> int:
        return self._passes(_ENOUGH_TAGGING_STEPS if self.tags else _ENOUGH_STEPS, _ENOUGH_PASSES)

    def _passes(self, steps: int, fewest: int) -> int:
        return min(max(math.ceil(steps * self.batch / self.rows), fewest), _MOST_PASSES)

    @cached_property
    def step_tokens(self) -> float:
        return sum(
            self.batch_sizes[name] * self._length(own) * _LIST_COST ** own.is_of_kind("ranking")
            for name, own in self._tasks.items()
        )

    @cached_property
    def dev_tokens(self) -> float:
        return sum(self._split[name][1] * self._length(own) for name, own in self._tasks.items())

    @cached_property
    def corpus_step_tokens(self) -> float:
        return sum(_BATCH * _mean_length(each, self.max_length) for each in self._corpora)

    def _length(self, task: Loaded) -> float:
        limit = math.inf if task.is_of_kind("tagging") else self.max_length
        return _mean_length(task.workload, limit)


def _mean_length(workload: Workload, limit: float) -> float:
    return float(np.minimum(workload.tokens, limit).mean())
