"""A drafted task, loaded as a sweep will load it."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from mtmodel.common.errors import InputError
from mtmodel.tasks.folds import load_with_folds
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import Task, load_task, require_usable
from orchestrator.cli.draft.columns import Profile
from orchestrator.cli.draft.keys import Draft
from orchestrator.cli.draft.workload import Workload
from orchestrator.spec.document import explain
from orchestrator.spec.task_set import CHOICE

_MOST_ROWS_LOADED = 200_000  # splitting more takes longer than all the rest of `init`
_ROWS_FOR_A_SMALLER_DEV_SHARE, _ENOUGH_DEV_ROWS = 150_000, 10_000  # more only cost time
_NAME = "task"


@dataclass(frozen=True)
class Loaded:
    """Its lists have an entry for each way of settling the draft's open choices."""

    specs: list[TaskSpec]
    tasks: list[Task]  # without those that are too large to load, or that do not load
    folder: Path
    refusal: str | None = None  # of a sweep with no folds
    columns: Sequence[Profile] = ()  # of the train files
    dev_rows: int = 0  # in the dev files

    @cached_property
    def workload(self) -> Workload:
        for task in self.tasks:
            return Workload.of(task.train.texts, len(task.train), len(task.dev))
        named = self.specs[0].text_columns if self.specs else []
        texts = [each.cells for each in self.columns if each.name in named]
        rows = len(self.columns[0].cells)
        cut = round(rows * self.specs[0].dev_share) if self.specs and not self.dev_rows else 0
        return Workload.of(texts or [[]], rows - cut, self.dev_rows or cut)

    def is_of_kind(self, kind: str) -> bool:
        return {spec.kind for spec in self.specs} == {kind}

    @property
    def is_auxiliary(self) -> bool:
        return any(KINDS[spec.kind].is_auxiliary for spec in self.specs)

    def takes_folds(self, count: int) -> bool:
        """Whether they are known to work, however the user settles the choices."""
        usable = [task for task in self.tasks if not task.validation_errors()] or self.tasks
        try:
            for task in usable:
                found = load_with_folds([_NAME], {_NAME: task.spec}, self.folder, count)
                require_usable(found.values())
        except InputError:
            return False
        return bool(usable) or self.is_auxiliary  # any corpus too large to load can be cut


def load_draft(draft: Draft, folder: Path, columns: Sequence[Profile], dev_rows: int) -> Loaded:
    """What stands in the way of a draft with no open choice is noted, and a sweep refuses it."""
    rows = len(columns[0].cells)
    if "dev" not in draft.keys and rows > _ROWS_FOR_A_SMALLER_DEV_SHARE:
        draft.keys["dev_share"] = float(f"{_ENOUGH_DEV_ROWS / rows:.1g}")
    return replace(_load(draft, folder, rows), columns=columns, dev_rows=dev_rows)


def _load(draft: Draft, folder: Path, rows: int) -> Loaded:
    if draft.open_keys:
        return _load_choices(draft, folder, rows)
    try:
        spec = TaskSpec.model_validate(draft.keys)
    except ValidationError as error:
        draft.notes += [f"A sweep will refuse {key}: {text}" for key, text in explain(error)]
        return Loaded([], [], folder)
    if rows > _MOST_ROWS_LOADED:
        draft.notes.append("Too large to load here: `mtsweep check` does that.")
        return Loaded([spec], [], folder)
    tasks = []
    try:
        tasks.append(load_task(_NAME, {_NAME: spec}, folder))
        require_usable(tasks)
    except InputError as error:
        if "`overlap" not in str(error):
            return Loaded([spec], tasks, folder, str(error))
        draft.choose("overlap", ["drop", "keep"])
        draft.notes.append(f"A sweep will refuse this: {error}")
        return _load_choices(draft, folder, rows)
    return Loaded([spec], tasks, folder)


def _load_choices(draft: Draft, folder: Path, rows: int) -> Loaded:
    specs, tasks = list(_settled(draft)), []
    for spec in specs if rows * len(specs) <= _MOST_ROWS_LOADED else ():
        with suppress(InputError):
            tasks.append(load_task(_NAME, {_NAME: spec}, folder))
    return Loaded(specs, tasks, folder)


def _settled(draft: Draft) -> Iterable[TaskSpec]:
    keys = draft.open_keys
    for values in itertools.product(*(draft.keys[key][CHOICE] for key in keys)):
        with suppress(ValidationError):  # such as one column for both the text and the label
            yield TaskSpec.model_validate(draft.keys | dict(zip(keys, values, strict=True)))
