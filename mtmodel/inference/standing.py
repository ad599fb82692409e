"""What a reader needs beside a model's scores, in the words that every view shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mtmodel.common.errors import excerpt

_MOST_CLASSES = 5


@dataclass(frozen=True)
class SplitFacts:
    """Of the dev or test rows that a task is scored on."""

    rows: int
    baseline: float  # the metric of the best constant guess
    in_train: int  # rows whose input is in train too
    in_dev: int = 0  # test rows whose input is in a given dev file too
    absent: list[str] = field(default_factory=list)  # classes of train that none of the rows has


@dataclass(frozen=True)
class Shortfall:
    """A dev result that is not shown to beat the best constant guess."""

    task: str | None  # None for the score
    value: float
    baseline: float
    is_worse: bool  # beyond noise


@dataclass(frozen=True)
class Standing:
    dev: dict[str, SplitFacts] = field(default_factory=dict)
    baseline_score: float | None = None
    shortfalls: list[Shortfall] = field(default_factory=list)
    test_scores: dict[str, float] = field(default_factory=dict)
    test: dict[str, SplitFacts] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)  # sentences on what the run folder lacks

    @property
    def baselines(self) -> dict[str, float]:
        return {task: facts.baseline for task, facts in self.dev.items()}

    def warnings(self, subject: str) -> Iterator[str]:
        """They come before any score."""
        for each in self.shortfalls:
            relation = "is worse than" if each.is_worse else "cannot be told from"
            where = f" on {each.task}" if each.task else ""
            yield (
                f"Warning: {subject} {relation} a constant guess{where}: {each.value:.4f} on dev, "
                f"where the guess gets {each.baseline:.4f}."
            )

    def notes(self, subject: str) -> Iterator[str]:
        """They come after the scores."""
        for task, facts in self.dev.items():
            yield from _caveats(task, "dev", facts)
        if self.test_scores:
            is_held_out = self.test and not any(e.in_train or e.in_dev for e in self.test.values())
            claim = " (not used for any choice)" if is_held_out else ""
            yield f"{subject}'s test scores{claim}: {', '.join(self._test_scores())}"
        for task, facts in self.test.items():
            yield from _caveats(task, "test", facts)
        yield from self.unknown

    def _test_scores(self) -> Iterator[str]:
        for task, value in self.test_scores.items():
            guess = f" (constant guess {self.test[task].baseline:.4f})" if self.test else ""
            yield f"{task} {value:.4f}{guess}"


def absent_note(part: str, classes: Sequence[str]) -> str:
    more = len(classes) - _MOST_CLASSES
    names = ", ".join(excerpt(name, 30) for name in classes[:_MOST_CLASSES])
    names += f" or {more} more" * (more > 0)
    return f"no {part} row has {names}, which the score then says nothing about"


def _caveats(task: str, part: str, facts: SplitFacts) -> Iterator[str]:
    if facts.absent:
        yield f"{task}: {absent_note(part, facts.absent)}."
    for count, other in ((facts.in_train, "train"), (facts.in_dev, "dev")):
        if count:
            yield (
                f"Overlap: the input of {count:,} of the {facts.rows:,} {part} rows of {task} "
                f"({count / facts.rows:.1%}) is in {other} too, which flatters its {part} score."
            )
