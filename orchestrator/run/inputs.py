"""What a run was trained from, found again. Anything that has changed since is refused."""

import argparse
import hashlib
import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.config.identity import NUMERICS_VERSION, revisions_of
from mtmodel.config.plugins import Plugin, load_plugins
from mtmodel.config.resolved import TrialConfig
from mtmodel.inference.description import Description
from mtmodel.inference.model_files import PLUGINS
from mtmodel.nn.encoders.pretrained import Pretrained
from mtmodel.tasks.keys import SplitFile
from mtmodel.tasks.task import Task
from mtmodel.training.kept_heads import TrainedHeads
from orchestrator.plan.encoders import load_encoder, starting_parts
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.reproduce import commands_to_reproduce, saved_sweep
from orchestrator.spec import shipped
from orchestrator.spec.document import Document, parse_document
from orchestrator.spec.options import Workers
from orchestrator.spec.saving import SPLITS
from orchestrator.spec.task_dict import FROM_A_DICT, TaskDict
from orchestrator.spec.task_set import TaskSet, read_task_set


def find_plugins(
    folder: RunFolder, description: Description, files: Sequence[str | Path]
) -> list[Plugin]:
    """The run has copies, but code that comes with a run runs only when the user names it."""
    given = {hashlib.sha256(Plugin.read(file).source).hexdigest(): file for file in files}
    wanted = _entries(folder, "plug-in ")
    if missing := [name for name, content in wanted.items() if content not in given]:
        copies = folder.encoder_files(description.encoder_id) / PLUGINS
        options = shlex.join(word for name in missing for word in ("--plugin", str(copies / name)))
        raise InputError(
            f"the run needs its plug-in {', '.join(missing)}, unchanged. If you trust its code, "
            f"name the run's copy: {options}"
        )
    if others := [file for content, file in given.items() if content not in wanted.values()]:
        raise InputError(f"--plugin {others[0]} is not one of the run's plug-ins. Remove it.")
    return load_plugins(files)


def require_same_numerics(folder: RunFolder, config: TrialConfig) -> None:
    revisions = _entries(folder, "revision of ")
    changed = [key for key, now in revisions_of(config).items() if revisions.get(key) != str(now)]
    if folder.definition().get("version of the numerics") != str(NUMERICS_VERSION):
        changed = ["every trial"]
    if changed:
        raise InputError(
            f"this mtsweep computes {' and '.join(changed)} in another way than the one that wrote "
            f"{folder.root}, so the run's scores would not hold. Run the sweep again."
        )


def find_encoder(
    folder: RunFolder, description: Description, moved_to: str | None
) -> tuple[Pretrained, TrainedHeads | None]:
    name, config = description.origin["encoder"], description.config
    remedy = "Name a copy of the one that the run had with --encoder, or run the sweep again."
    try:
        encoder, heads = load_encoder(moved_to or name)
    except InputError as error:
        raise InputError(f"{error}\n{remedy}") from error
    entries, ending = _entries(folder, "kept ").items(), f" of {name}"
    kept = {key.removesuffix(ending): own for key, own in entries if key.endswith(ending)}
    had_heads = bool(kept.keys() - {"LM head"})  # a run of format 1 kept none
    heads = heads if had_heads else None
    parts = [each for own in config.stages for each in starting_parts(own, encoder, heads).items()]
    if (
        encoder.fingerprint != description.encoder_id
        or (had_heads and not heads)
        or any(kept.get(part, content) != content for part, content in parts)
    ):
        raise InputError(f"the encoder {moved_to or name} has changed since the run. {remedy}")
    return encoder, heads


def find_tasks(
    folder: RunFolder, history: History, names: Collection[str], data_dir: Path | None
) -> tuple[TaskSet, dict[str, Task]]:
    launch, errors = history.launch, []
    for source, base in _task_sets(folder, history, data_dir):
        try:
            task_set = read_task_set(source, base)
            task_set = _relative(task_set) if data_dir else task_set
            tasks = task_set.load(launch.data, launch.folds)
        except InputError as error:
            errors.append(f"{error}\nIf the data has moved, give its folder with --data-dir.")
            continue
        found = {name: task.fingerprint for name, task in tasks.items()}
        changed = [name for name in names if found.get(name) != launch.data[name]["hash"]]
        if not changed:
            return task_set, tasks
        errors.insert(0, "\n".join(_change_in(name, tasks.get(name)) for name in changed))
    raise InputError(
        errors[0] if errors else f"{folder.task_set} is missing. The sweep's command writes it."
    )


def workers_of(folder: RunFolder) -> Workers:
    """The defaults for a run of format 1, which did not record its own."""
    if not (file := saved_sweep(folder)).exists():
        return Workers()
    document = _document(file)
    workers = document.validate(Workers, "workers", document.data.get("workers", {}))
    document.raise_problems()
    assert workers
    return workers


def _entries(folder: RunFolder, prefix: str) -> dict[str, str]:
    entries = folder.definition().items()
    return {key.removeprefix(prefix): own for key, own in entries if key.startswith(prefix)}


def _document(file: Location) -> Document:
    return parse_document(file.read_bytes(), str(file))


def _task_sets(
    folder: RunFolder, history: History, data_dir: Path | None
) -> Iterator[tuple[Path | TaskDict, Path | None]]:
    """The run's own copy, and then the user's file. Their paths may start in different folders."""
    launch = history.launch
    if folder.task_set.exists():
        files = (each for each in folder.reproduce.children() if each.name.endswith(".parquet"))
        copy = TaskDict(_document(folder.task_set).data, {e.name: e.read_bytes() for e in files})
        yield copy, data_dir or _saved_data_dir(folder, history)
    if launch.tasks != FROM_A_DICT:
        file = shipped.TASK_SETS / f"{launch.tasks}.yaml"
        yield (
            Path(launch.tasks) if Path(launch.tasks).is_absolute() else file,
            data_dir or (Path(launch.data_dir) if launch.data_dir else None),
        )


def _saved_data_dir(folder: RunFolder, history: History) -> Path | None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--data-dir", type=Path)
    command = shlex.split(commands_to_reproduce(folder, history)[-1])
    saved: Path | None = parser.parse_known_args(command)[0].data_dir
    beside = Path(str(folder.reproduce))
    return saved or (beside if beside.is_dir() else None)


def _relative(task_set: TaskSet) -> TaskSet:
    """The data folder also stands for the one that held all the files with whole paths."""
    specs = task_set.specs
    files = [file for spec in specs.values() for key in SPLITS for file in vars(spec)[key] or ()]
    folders = [Path(file.file).parent for file in files if Path(file.file).is_absolute()]
    if not folders:
        return task_set
    common = os.path.commonpath(folders)

    def moved(file: SplitFile) -> SplitFile:
        name = file.file.removeprefix(f"{common}/")
        is_there = name != file.file and any(task_set.folder.glob(name))
        return file.model_copy(update={"file": name}) if is_there else file

    return replace(
        task_set,
        specs={
            name: spec.model_copy(
                update={key: [*map(moved, own)] for key in SPLITS if (own := vars(spec)[key])}
            )
            for name, spec in specs.items()
        },
    )


def _change_in(name: str, task: Task | None) -> str:
    if task is None:
        return f"the task set no longer has the task {name}. Put it back."
    files = " or ".join(dict.fromkeys([*task.train.files, *task.dev.files]))
    return (
        f"the data of {name} has changed since the run, in {files}. Give the folder with the "
        "run's own rows with --data-dir, or run the sweep again."
    )
