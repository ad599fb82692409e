"""`reproduce/` in a run folder: all that it takes to train the run again, but for data files."""

import argparse
import itertools
import json
import shlex
from pathlib import Path
from typing import Any

from mtmodel.common.hashing import digest
from mtmodel.common.storage import Location
from mtmodel.inference.model_files import PLUGINS
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.spec.document import MAX_BYTES, as_yaml
from orchestrator.spec.saving import data_folder, sweep_keys, table_files, task_set_keys
from orchestrator.spec.space import Values
from orchestrator.spec.task_set import TaskSet

_SWEEP, _COMMAND = "sweep.yaml", "command.txt"
_HEADING = "# Written by mtsweep at each launch. Checksum "
_MOST_LISTED = MAX_BYTES // 2  # so that the file stays within a sweep file's limits


def save_for_reproducing(folder: RunFolder, plan: Plan, history: History, has_ended: bool) -> None:
    """Once the launch `has_ended`, a search is held to the configurations that it got to."""
    sweep, task_set = plan.sweep, plan.sweep.task_set
    tasks = "sample" if task_set.is_sample else folder.task_set.name
    keys: dict[str, Any] = {"tasks": tasks} | sweep_keys(sweep)
    if sweep.trial.get("precision", "auto") == "auto":  # other hardware would give other ids
        keys["trial"] = sweep.trial | {"precision": history.launch.auto_precision}
    if has_ended:
        keys["search"].pop("time", None)
    if sweep.space and has_ended and history.configs:
        keys["search"]["trials"] = len(history.configs)
    # What a search proposes depends on timing, on `start_from` and on when its space grew.
    points = [config.point for config in history.configs.values()]
    if sweep.space and points:
        keys["search"]["start_from"] = _as_many_as_fit(points)
    for table, name in () if has_ended else table_files(task_set).items():
        (folder.reproduce / name).write_bytes(task_set.tables[table])
    if not _is_at_hand(task_set, folder):
        _write(folder.task_set, as_yaml(task_set_keys(task_set)))
    _write(saved_sweep(folder), as_yaml(keys))
    _write(folder.reproduce / _COMMAND, _command(folder, plan))


def saved_sweep(folder: RunFolder) -> Location:
    return folder.reproduce / _SWEEP


def commands_to_reproduce(folder: RunFolder, history: History) -> list[str]:
    """For a shell: comments that say where to run it and what it needs, and then the command."""
    try:
        text = (folder.reproduce / _COMMAND).read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return _from_the_ledger(folder, history)
    lines = [line for line in text.strip().split("\n") if not line.startswith(_HEADING)]
    comments = list(itertools.takewhile(lambda line: line.startswith("#"), lines))
    return [*comments, "\n".join(lines[len(comments) :])]  # a quoted path may hold a line break


def _is_at_hand(task_set: TaskSet, folder: RunFolder) -> bool:
    """It is shipped, or it is the run's own copy, whose paths start beside it and must stay so."""
    is_own = str(task_set.file) == str(folder.task_set) and not task_set.data_dir
    return task_set.is_sample or is_own


def _command(folder: RunFolder, plan: Plan) -> str:
    """Its paths start from the run folder, so it works wherever a copy of that lies."""

    def inside(file: Location) -> str:
        return str(file).removeprefix(f"{folder.root}/")

    comments = ["# Run this in the run folder, or in a copy of it."]
    command = ["mtsweep", "sweep", inside(saved_sweep(folder))]
    task_set = plan.sweep.task_set
    if not _is_at_hand(task_set, folder) and (data := data_folder(task_set)):
        comments.append("# Give --data-dir the folder that has your copy of the data files.")
        command += ["--data-dir", str(data)]
    if task_set.tables:
        comments.append(
            f"# The tables lie beside {folder.task_set.name}. Other data is not copied."
        )
    name, encoder = next(iter(plan.encoders.items()))
    is_fixed = len(plan.encoders) == 1 and not plan.sweep.space.choices("encoder")
    if is_fixed and Path(name).is_absolute():
        comments.append("# The encoder is a local folder too. Give the path of your copy.")
        command += ["--set", f"trial.encoder={json.dumps(name, ensure_ascii=False)}"]
    elif any(Path(each).is_absolute() for each in plan.encoders):
        comments.append(f"# It needs the local encoder folders that {_SWEEP} names.")
    for plugin in plan.sweep.plugins:
        file = folder.encoder_files(encoder.fingerprint) / PLUGINS / plugin.name
        command += ["--plugin", inside(file)]
    return "\n".join([*comments, shlex.join([*command, "--out", f"../{_new_name(folder)}"]), ""])


def _from_the_ledger(folder: RunFolder, history: History) -> list[str]:
    comments = [
        "# This run folder lacks its sweep file. Continuing the run would add it, in reproduce/."
    ]
    if not (history.launches and history.launch.command):
        return comments
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--out")
    command = parser.parse_known_args(history.launch.command)[1]
    comments.append("# Run this where the sweep was launched, with the files that it had then.")
    return [*comments, shlex.join([*command, "--out", f"runs/{_new_name(folder)}"])]


def _new_name(folder: RunFolder) -> str:
    return f"{folder.root.name}-again"


def _as_many_as_fit(points: list[Values]) -> list[Values]:
    sizes = itertools.accumulate(len(json.dumps(point)) + 10 for point in points)  # and its indent
    return points[: sum(size < _MOST_LISTED for size in sizes)]


def _write(file: Location, text: str) -> None:
    """A file that is the user's, or that the user has edited, is set aside."""
    content = _signed(text.encode(errors="replace"))
    found = file.read_bytes() if file.exists() else b""
    if found and found != _signed(found.partition(b"\n")[2]):
        stem, ending = file.name.split(".")
        (file.parent / f"{stem}.{digest(found.hex())[:8]}.{ending}").write_bytes(found)
    if found != content:
        file.write_bytes(content)


def _signed(content: bytes) -> bytes:
    return f"{_HEADING}{digest(content.hex())[:8]}\n".encode() + content
