"""A validated sweep and its task set, as files that need no other file and no option."""

import hashlib
import os
from pathlib import Path
from typing import Any

from mtmodel.tables.options import Reading
from mtmodel.tasks.keys import SplitFile
from mtmodel.tasks.spec import TaskSpec
from orchestrator.spec.ablation import Ablation
from orchestrator.spec.space import Dimension, Range, Space
from orchestrator.spec.sweep import Sweep
from orchestrator.spec.task_set import TaskSet

SPLITS = ("train", "dev", "test")


def sweep_keys(sweep: Sweep) -> dict[str, Any]:
    """Without `tasks`, `track` and `start_from`, which name things outside the file."""
    search = sweep.search.model_dump(exclude_defaults=True, exclude={"start_from"})
    # An ablation has other defaults for these two.
    search = {"method": sweep.search.method, "seeds": sweep.search.seeds} | search
    workers = sweep.workers.model_dump(exclude_defaults=True, exclude={"deepspeed"})
    workers |= {"deepspeed": sweep.execution.deepspeed} if sweep.execution.deepspeed else {}
    for section, key in ((search, "time"), (workers, "timeout"), (workers, "checkpoint_every")):
        if key in section:
            section[key] = f"{section[key]:f}".rstrip("0").rstrip(".") + "s"
    keys = {
        "score": sweep.score,
        "trial": dict(sweep.trial),
        "space": _space(sweep.space),
        "ablation": sweep.ablation and _ablation(sweep.ablation),
        "workers": workers,
        "search": search,
    }
    return {key: value for key, value in keys.items() if value}


def data_folder(task_set: TaskSet) -> Path | None:
    """The innermost one that holds all the data files. None if none is on a disk.

    Also None with tables: they are saved beside the task set, so its paths must start there.
    """
    if task_set.tables:
        return None
    specs = task_set.specs.values()
    files = (file for spec in specs for split in SPLITS for file in getattr(spec, split) or ())
    if not (paths := [path for file in files if (path := _local_path(file, task_set))]):
        return None
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return next(each for each in (common, *common.parents) if each.is_dir())  # not a glob


def table_files(task_set: TaskSet) -> dict[str, str]:
    """The name of a file for each table. With the hash in it, no other file has that name."""
    return {
        name: f"table-{hashlib.sha256(content).hexdigest()[:12]}.parquet"
        for name, content in task_set.tables.items()
    }


def task_set_keys(task_set: TaskSet) -> dict[str, Any]:
    """Its paths start from `data_folder`, if there is one."""
    folder, tables = data_folder(task_set), table_files(task_set)

    def written(file: SplitFile, spec: TaskSpec) -> object:
        path = _local_path(file, task_set)
        name = str(path.relative_to(folder) if path and folder else path or file.file)
        name = tables.get(file.file, name)
        name = f"./{name}" if name.startswith("~") else name
        own = {key: getattr(file, key) for key in Reading.model_fields}
        keys = {key: value for key, value in own.items() if value != getattr(spec, key)}
        keys |= {"where": file.where} if file.where else {}
        return {"file": name} | keys if keys else name

    return {
        name: spec.model_dump(exclude_defaults=True)
        | {
            split: [written(file, spec) for file in files]
            for split in SPLITS
            if (files := getattr(spec, split))
        }
        for name, spec in task_set.specs.items()
    }


def _local_path(file: SplitFile, task_set: TaskSet) -> Path | None:
    if "://" in file.file:
        return None
    path = task_set.folder / Path(file.file).expanduser()
    return path.parent.resolve() / path.name  # a link keeps the name that the user knows


def _space(space: Space) -> dict[str, Any]:
    return {each.key: _dimension(each) for each in space.dimensions}


def _dimension(dimension: Dimension) -> object:
    if isinstance(dimension, Range):
        return {"low": dimension.low, "high": dimension.high, "log": dimension.log}
    if not any(dimension.branches):
        return dimension.values
    return dict(zip(dimension.values, map(_space, dimension.branches), strict=True))


def _ablation(ablation: Ablation) -> dict[str, Any]:
    tune = {e.key: {"times": e.values} if e.is_relative else e.values for e in ablation.tuned}
    return {
        "margin": ablation.margin,
        "test": ablation.tests_arms,
        "carry": ablation.carry or "never",
        "tune": tune,
        "steps": ablation.steps,
    }
