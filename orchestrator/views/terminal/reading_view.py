"""What the user must know of a split before trusting a score. `check` and the plan both show it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mtmodel.common.errors import excerpt, listed
from mtmodel.inference.standing import absent_note
from mtmodel.tasks.overlap import has_input_in, has_text_in
from mtmodel.tasks.task import Split, Task
from mtmodel.tasks.tokens import TokenSplit
from orchestrator.views.formats import counted

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_MOST_UNKNOWN = 0.02  # of the tokens; text in an encoder's own language has far fewer


@dataclass(frozen=True)
class Encoded:
    """A split as one encoder gets it."""

    encoder: str
    tokenizer: "PreTrainedTokenizerFast"
    tokens: TokenSplit
    layouts: Sequence[tuple[bool, int]]  # whether a pair is one sequence, and `max_length`

    @property
    def unknown_share(self) -> float:
        unknown, columns = self.tokenizer.unk_token_id, self.tokens.columns
        count = sum(int((column.ids == unknown).sum()) for column in columns)
        return count / max(int(self.tokens.row_lengths.sum()), 1)


def findings(
    tasks: Mapping[str, Task], name: str, part: str, encoded: Sequence[Encoded]
) -> Iterator[str]:
    """`part` is train, dev or test."""
    task = tasks[name]
    split = task.splits[part]
    yield from reading_notes(split)
    if part != "train" or task.is_pooled:
        yield from task.kind.scoring_remarks(split.targets)
    if part != "train":
        if absent := task.absent_classes(split):
            yield absent_note(part, absent)
        yield from _overlap_notes(tasks, name, split)
    elif task.is_pooled:  # tasks with a file in common have the same folds
        files = set(split.files)
        apart = {other: own for other, own in tasks.items() if files.isdisjoint(own.train.files)}
        yield from _overlap_notes(apart, name, split)
    if split is task.test and (count := task.test_rows_in_dev()):
        yield f"also in the dev rows, which choose the winner: {counted(count, 'row')}"
    if part == "dev" and task.needs_folds:
        few = "so few queries" if task.kind.scores_groups else counted(len(split), "row")
        yield (
            f"on {few}, luck can pick a winner and flatter its score; "
            f"search.folds scores all {len(task.train) + len(split):,} train and dev rows"
        )
    for each in encoded:
        if (share := each.unknown_share) > _MOST_UNKNOWN:
            yield (
                f"{share:.0%} of the tokens are unknown to {each.encoder}; choose an `encoder` "
                "that knows this language or script"
            )
    cuts = [(e.tokens.rows_cut(*layout), layout[1]) for e in encoded for layout in e.layouts]
    count, max_length = max(cuts, default=(0, 0))
    if count:
        yield f"max_length {max_length} cuts {counted(count, 'row')}"


def reading_notes(split: Split) -> Iterator[str]:
    """The findings that need neither an encoder nor the train rows."""
    if skipped := split.source.skipped:
        if all(split.source.name == file for file, _ in skipped):
            places = f"line {listed(split.source.skipped_lines)}"
        else:
            places = listed([f"{Path(file).name}:{line}" for file, line in skipped])
        yield f"skipped {counted(len(skipped), 'row')} with no text or label ({places})"
    yield from split.source.remarks
    if split.unseen:
        yield (
            f"labels that no train row has count as wrong, in "
            f"{counted(split.unseen.total(), 'row')}: {excerpt(list(split.unseen))}"
        )


def _overlap_notes(tasks: Mapping[str, Task], name: str, split: Split) -> Iterator[str]:
    for other, task in tasks.items():
        where = "the train rows" + f" of {other}" * (other != name)
        whole = int(has_input_in(split.hashes, task.train.hashes).sum())
        if count := split.overlap if other == name else whole:
            yield f"also in {where}: {counted(count, 'row')}"
        if partly := int(has_text_in(split.hashes, task.train.hashes).sum()) - whole:
            yield f"a text is also in {where}: {counted(partly, 'row')}"
