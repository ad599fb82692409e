"""What the tasks ask of a trial, whatever its encoder: lengths, batches and examples."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from mtmodel.config.settings import TrialSettings
from mtmodel.nn.ranking import ListwiseSettings
from mtmodel.tasks.masking import MaskedTexts
from mtmodel.tasks.rank_examples import Lists
from orchestrator.cli.draft.loading import Loaded
from orchestrator.cli.draft.text_profile import TextProfile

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
_LIST_LENGTH = 1 + ListwiseSettings().negatives
_SHARE_WITH_LISTS = 0.25  # of the rows of a ranking that is too large to load


class Demand:
    def __init__(self, tasks: Mapping[str, Loaded], folds: int, seeds: int = 1) -> None:
        self.folds, self.seeds = folds, seeds
        self._tasks = {name: own for name, own in tasks.items() if not own.is_auxiliary}
        self._corpora = [own.profile for own in tasks.values() if own.is_auxiliary]
        self._split = {name: own.profile.split(folds) for name, own in self._tasks.items()}
        self.rows = sum(train for train, _ in self._split.values())
        self.tags = any(own.is_of_kind("tagging") for own in self._tasks.values())
        self._profiles = [own.profile for own in tasks.values()]

    @cached_property
    def foreign_language(self) -> str | None:
        return next(filter(None, (each.foreign_language for each in self._profiles)), None)

    @cached_property
    def max_length(self) -> int:
        """Tagging and masked LM cut long texts into windows, and lose nothing."""
        cut = [own.profile for own in self._tasks.values() if not own.is_of_kind("tagging")]
        needed = max((np.quantile(each.tokens, _WHOLE_SHARE) for each in cut), default=0)
        return next((length for length in _LENGTHS if length >= needed), _LENGTHS[-1])

    @cached_property
    def batch_sizes(self) -> dict[str, int]:
        """The same with any folds, as the ablation takes them from the search."""
        rows = {name: own.profile.train for name, own in self._tasks.items()}
        shares = {name: count**_SHARE_POWER for name, count in rows.items()}
        is_large = sum(rows.values()) >= _ROWS_FOR_DOUBLE_BATCHES * len(rows)
        total = _BATCH * len(rows) * (1 + is_large)
        return {
            name: max(round(total * share / sum(shares.values())), _SMALLEST_BATCH)
            for name, share in shares.items()
        }

    @property
    def batch(self) -> int:
        return sum(self.batch_sizes.values())

    @property
    def common_batch_size(self) -> int | None:
        """None if the tasks' differ."""
        size, *others = {*self.batch_sizes.values()}
        return None if others else size

    @cached_property
    def corpus_rows(self) -> int:
        """In windows, of which a long text has many."""
        return round(sum(e.train * _windows(e, self.max_length) for e in self._corpora))

    @property
    def corpus_batch(self) -> int:
        return (self.common_batch_size or _BATCH) * len(self._corpora)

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

    def step_tokens(self, steps: int) -> float:
        """On average over an epoch of so many steps, with the dearer of a ranking's losses.

        A listwise step has a list in place of each row. Its epoch is shorter, unless it is capped.
        """
        whole = self.rows / self.batch / steps
        return sum(
            tokens * max(length * min(share * whole, 1), 1)
            for tokens, length, share in self._parts_of_a_step
        )

    @property
    def most_step_tokens(self) -> float:
        return sum(tokens * length for tokens, length, _ in self._parts_of_a_step)

    @property
    def row_tokens(self) -> float:
        return sum(tokens for tokens, *_ in self._parts_of_a_step) / self.batch

    @cached_property
    def _parts_of_a_step(self) -> list[tuple[float, int, float]]:
        return [
            (self.batch_sizes[name] * self._length(own), *_lists(own))
            for name, own in self._tasks.items()
        ]

    @cached_property
    def dev_tokens(self) -> float:
        return sum(self._split[name][1] * self._length(own) for name, own in self._tasks.items())

    @cached_property
    def corpus_step_tokens(self) -> float:
        lengths = [
            min(each.tokens.mean() / _windows(each, self.max_length), self.max_length)
            for each in self._corpora
        ]
        return self.corpus_batch * float(np.mean(lengths))

    def _length(self, task: Loaded) -> float:
        limit = math.inf if task.is_of_kind("tagging") else self.max_length
        return _mean_length(task.profile, limit)


def _lists(task: Loaded) -> tuple[int, float]:
    """Their length under a listwise loss, and the share of the rows that begin one."""
    if not task.is_of_kind("ranking"):
        return 1, 1.0
    if not task.tasks:
        return _LIST_LENGTH, _SHARE_WITH_LISTS
    targets = task.tasks[0].train.targets
    longest = np.unique(targets[:, 1], return_counts=True)[1].max()
    return min(int(longest), _LIST_LENGTH), float(Lists.is_drawn(targets).mean())


def _windows(corpus: TextProfile, max_length: int) -> float:
    """Of the average text."""
    texts = [text for text, *_ in corpus.sample]
    return float(MaskedTexts.per_row(np.zeros(len(texts)), texts, max_length).mean())


def _mean_length(profile: TextProfile, limit: float) -> float:
    return float(np.minimum(profile.tokens, limit).mean())
