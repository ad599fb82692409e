"""A validated sweep and its task set, as files that need no other file and no option."""

import io
import os
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from mtmodel.tables.options import Reading
from mtmodel.tasks.keys import SplitFile
from mtmodel.tasks.spec import TaskSpec
from orchestrator.spec.ablation import Ablation
from orchestrator.spec.space import Dimension, Range, Space
from orchestrator.spec.sweep import Sweep
from orchestrator.spec.task_set import TaskSet

_SPLITS = ("train", "dev", "test")


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def as_yaml(data: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = _Representer, 1000
    yaml.representer.sort_base_mapping_type_on_output = False  # steps and dimensions have an order
    yaml.dump(data, text)
    return text.getvalue()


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
    """The innermost one that holds all the data files. None if none is on a disk."""
    specs = task_set.specs.values()
    files = (file for spec in specs for split in _SPLITS for file in getattr(spec, split) or ())
    if not (paths := [path for file in files if (path := _local_path(file, task_set))]):
        return None
    common = Path(os.path.commonpath([path.parent for path in paths]))
    return next(each for each in (common, *common.parents) if each.is_dir())  # not a glob


def task_set_keys(task_set: TaskSet) -> dict[str, Any]:
    """Its paths start from `data_folder`."""
    folder = data_folder(task_set)

    def written(file: SplitFile, spec: TaskSpec) -> object:
        path = _local_path(file, task_set)
        name = str(path.relative_to(folder)) if path and folder else file.file
        name = f"./{name}" if name.startswith("~") else name
        own = {key: getattr(file, key) for key in Reading.model_fields}
        keys = {key: value for key, value in own.items() if value != getattr(spec, key)}
        keys |= {"where": file.where} if file.where else {}
        return {"file": name} | keys if keys else name

    return {
        name: spec.model_dump(exclude_defaults=True)
        | {
            split: [written(file, spec) for file in files]
            for split in _SPLITS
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
