"""Warnings about how a data file was read."""

from collections.abc import Iterator

from mtmodel.common.errors import excerpt, listed
from mtmodel.tasks.task import Split
from orchestrator.views.formats import counted


def reading_notes(split: Split) -> Iterator[str]:
    if lines := split.source.skipped_lines:
        yield f"skipped {counted(len(lines), 'row')} with no text or label (line {listed(lines)})"
    yield from split.source.remarks
    if split.unseen:
        yield (
            f"labels that no train row has count as wrong, in "
            f"{counted(split.unseen.total(), 'row')}: {excerpt(list(split.unseen))}"
        )
