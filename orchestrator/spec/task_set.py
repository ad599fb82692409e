"""A task set's file."""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mtmodel.common.errors import InputError, excerpt
from mtmodel.tables.in_memory import readable
from mtmodel.tasks.folds import load_with_folds
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import Task, load_task
from orchestrator.spec import shipped
from orchestrator.spec.document import dict_document, read_document
from orchestrator.spec.task_dict import FROM_A_DICT, TaskDict

CHOICE = "choose"  # `init` writes {choose: [a, b]} where it cannot tell
_TASK_NAME = re.compile(r"[^\W\d][\w-]*")  # it becomes part of dotted keys and column names


@dataclass(frozen=True)
class TaskSet:
    file: Path  # for a dict, one that would mean the same: in the current folder
    data_dir: Path | None
    specs: dict[str, TaskSpec]
    is_dict: bool = False
    tables: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def reference(self) -> str:
        """What `tasks:` can name it by from any folder."""
        if self.is_dict:
            return FROM_A_DICT
        return self.name if self.file.parent == shipped.TASK_SETS else str(self.file)

    @property
    def is_sample(self) -> bool:
        return self.reference == "sample"

    @property
    def folder(self) -> Path:
        """Where its relative paths start from."""
        return self.data_dir or self.file.parent

    def load(self, names: Container[str], folds: int = 1) -> dict[str, Task]:
        wanted = [name for name in self.specs if name in names]
        with readable(self.tables):
            if folds > 1:
                return load_with_folds(wanted, self.specs, self.folder, folds)
            return {name: load_task(name, self.specs, self.folder) for name in wanted}


def _open_choices(task: object) -> dict[str, object]:
    keys = task if isinstance(task, dict) else {}
    mappings = {key: own for key, own in keys.items() if isinstance(own, dict)}
    return {key: own[CHOICE] for key, own in mappings.items() if isinstance(own.get(CHOICE), list)}


def read_task_set(source: Path | TaskDict, data_dir: Path | None) -> TaskSet:
    if isinstance(source, Path):
        document, file, tables = read_document(source), source.resolve(), None
    else:
        document = dict_document(source.tasks, "the tasks' dict")
        file, tables = Path.cwd() / "tasks.yaml", source.tables
    specs = {}
    for name, value in document.data.items():
        if not isinstance(name, str) or not _TASK_NAME.fullmatch(name):
            document.complain(
                str(name), "name a task with letters, digits, _ and -, a letter first."
            )
        elif name == "score":
            document.complain(name, "is the name of the tasks' average. Rename the task.")
        elif choices := _open_choices(value):
            for key, candidates in choices.items():
                document.complain(
                    f"{name}.{key}",
                    f"`init` could not tell. Write one of {excerpt(candidates, 200)} in place of "
                    f"{{{CHOICE}: ...}}.",
                )
        elif spec := document.validate(TaskSpec, name, value):
            specs[name] = spec
    document.raise_problems()
    if not specs:
        raise InputError(f"{document.name} has no task. Add one with kind, text, label and train.")
    folder = data_dir and data_dir.expanduser().resolve()
    task_set = TaskSet(file, folder, specs, tables is not None, tables or {})
    if task_set.data_dir and not task_set.data_dir.is_dir():
        raise InputError(
            f"--data-dir {data_dir} is not a folder. Name the one with the data files."
        )
    if data_dir and task_set.reference in ("sample", "hub"):
        raise InputError(
            f"--data-dir has no effect on the task set '{task_set.name}'. Add --tasks cs224n, "
            "or --tasks with your own file."
        )
    return task_set
