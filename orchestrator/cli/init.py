"""`mtsweep init`: starter files, with a task set drafted from the data files that are given."""

import argparse
import json
import shlex
import shutil
from pathlib import Path

from mtmodel.common.errors import InputError
from orchestrator.cli.draft.keys import as_yaml, escaped
from orchestrator.cli.draft.loading import Loaded
from orchestrator.cli.draft.tasks import draft_tasks
from orchestrator.cli.reading import reading_keys
from orchestrator.cli.starters.budget import Budget
from orchestrator.cli.starters.files import Starters
from orchestrator.cli.starters.machine import Machine
from orchestrator.spec import shipped
from orchestrator.spec.options import as_seconds
from orchestrator.spec.schema import sweep_schema, task_set_schema
from orchestrator.spec.task_set import read_task_set

_SCHEMA_LINE = "# yaml-language-server: $schema={}.schema.json\n"
_DEFAULT_TIME, _LEAST_SECONDS = "30m", 60
_STARTERS = {"tasks.yaml": "tasks", "sweep.yaml": "sweep", "ablation.yaml": "sweep"}  # with schemas


def run(options: argparse.Namespace) -> int:
    folder = Path(options.folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder first, and then the data files.")
    budget = _budget(options.time or _DEFAULT_TIME * bool(options.files), folder)
    files = {
        "tasks.schema.json": json.dumps(task_set_schema(), indent=1),
        "sweep.schema.json": json.dumps(sweep_schema(), indent=1),
    }
    # An older run would give `predict` another project's model.
    for name in [*_STARTERS, *files, "run", *([] if options.files else ["sample"])]:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists. Name another folder, or move it away.")
    choices = []
    if options.files:
        tasks, loaded, notes = draft_tasks(options.files, folder, reading_keys(options))
        starters = Starters(loaded, budget)
        has_folds = starters.recipe.demand.folds > 1
        refuser = "`check`, and a sweep with no folds," if has_folds else "A sweep"
        for name, task in tasks.items():
            if refusal := loaded[name].refusal:
                task.notes.append(f"{refuser} will refuse this: {refusal}")
        text = as_yaml(tasks, ["Drafted from the files' content: check each key.", *notes])
        choices = [f"{name}.{key}" for name, task in tasks.items() for key in task.open_keys]
    else:
        sample = read_task_set(shipped.TASK_SETS / "sample.yaml", None)
        loaded = {
            name: Loaded([task.spec], [task], shipped.TASK_SETS)
            for name, task in sample.load(sample.specs).items()
        }
        text, starters = sample.file.read_text(), Starters(loaded, budget)
    contents = text, starters.search(), starters.ablation()
    if not options.files:
        shutil.copytree(shipped.TASK_SETS / "sample", folder / "sample")
    for (name, schema), content in zip(_STARTERS.items(), contents, strict=True):
        files[name] = _SCHEMA_LINE.format(schema) + content
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    is_cheaper = bool(starters.cheaper_keys())
    lines = starters.summary() + _next_steps(folder, list(loaded), choices, is_cheaper)
    print(text, *map(escaped, lines), sep="\n")
    return 0


def _budget(time: str, folder: Path) -> Budget | None:
    if not time:
        return None
    try:
        seconds = as_seconds(time)
    except ValueError as error:
        raise InputError(f"--time {error}") from error
    if seconds < _LEAST_SECONDS:
        raise InputError(f"--time {time} leaves no time to train. Give at least 1m.")
    return Budget(time, Machine.here(folder))


def _next_steps(folder: Path, tasks: list[str], choices: list[str], is_cheaper: bool) -> list[str]:
    task_file, sweep_file, ablation_file, run_folder, ablation_folder = (
        shlex.quote("./" * str(folder).startswith("-") + str(folder / name))
        for name in (*_STARTERS, "run", "ablation-run")
    )
    undecided = f"Cannot tell {', '.join(choices)}: choose in {task_file}, or no sweep will start."
    edit = f"put `extends: run` in {ablation_file}" + " and remove its `trial`" * is_cheaper
    return [
        *([undecided] if choices else []),
        "Next:",
        f"  mtsweep check {task_file}",
        f"  mtsweep sweep {sweep_file} --out {run_folder}",
        f"  mtsweep predict {run_folder} new.csv -o out.csv"
        + f" --task {tasks[0]}" * (len(tasks) > 1),
        f"To learn which settings matter (for the winner, {edit}):",
        f"  mtsweep sweep {ablation_file} --out {ablation_folder}",
    ]
