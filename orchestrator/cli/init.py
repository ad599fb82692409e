"""`mtsweep init`: starter files, with a task set drafted from the data files that are given."""

import argparse
import json
import shlex
import shutil
from pathlib import Path

from mtmodel.common.errors import InputError
from orchestrator.cli.draft.keys import as_yaml, escaped
from orchestrator.cli.draft.tasks import draft_tasks
from orchestrator.cli.reading import reading_keys
from orchestrator.spec import shipped
from orchestrator.spec.schema import sweep_schema, task_set_schema
from orchestrator.spec.task_set import read_task_set

_SCHEMA_LINE = "# yaml-language-server: $schema={}.schema.json\n"
_SWEEP = """\
# mtsweep sweep sweep.yaml --out run --dry-run    prints the plan, with its time and disk space
# mtsweep sweep sweep.yaml --out run              runs it, or continues it
tasks: tasks.yaml

trial:
  encoder: google/bert_uncased_L-2_H-128_A-2   # BERT-Tiny, for a first look on a laptop
  epochs: 4
  lr: 3e-4   # about 5e-5 suits an encoder of BERT-base's size

space:
  pooling: [cls, mean]
  lr: {low: 5e-5, high: 1e-3, log: true}

search: {method: tpe, trials: 8}
"""


def run(options: argparse.Namespace) -> int:
    folder = Path(options.folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder first, and then the data files.")
    files = {
        "sweep.yaml": _SCHEMA_LINE.format("sweep") + _SWEEP,
        "tasks.schema.json": json.dumps(task_set_schema(), indent=1),
        "sweep.schema.json": json.dumps(sweep_schema(), indent=1),
    }
    # An older run would give `predict` another project's model.
    for name in ["tasks.yaml", *files, "run", *([] if options.files else ["sample"])]:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists. Name another folder, or move it away.")
    choices = []
    if options.files:
        tasks, notes = draft_tasks(options.files, folder, reading_keys(options))
        text = as_yaml(tasks, ["Drafted from the files' content: check each key.", *notes])
        names = list(tasks)
        choices = [f"{name}.{key}" for name, task in tasks.items() for key in task.open_keys]
    else:
        sample = shipped.TASK_SETS / "sample.yaml"
        text, names = sample.read_text(), list(read_task_set(sample, None).specs)
        shutil.copytree(shipped.TASK_SETS / "sample", folder / "sample")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"tasks.yaml": _SCHEMA_LINE.format("tasks") + text, **files}.items():
        (folder / name).write_text(content, encoding="utf-8")
    print(text, *map(escaped, _next_steps(folder, names, choices)), sep="\n")
    return 0


def _next_steps(folder: Path, tasks: list[str], choices: list[str]) -> list[str]:
    task_file, sweep_file, run_folder = (
        shlex.quote("./" * str(folder).startswith("-") + str(folder / name))
        for name in ("tasks.yaml", "sweep.yaml", "run")
    )
    undecided = f"Cannot tell {', '.join(choices)}: choose in {task_file}, or no sweep will start."
    return [
        *([undecided] if choices else []),
        "Next:",
        f"  mtsweep check {task_file}",
        f"  mtsweep sweep {sweep_file} --out {run_folder}",
        f"  mtsweep predict {run_folder} new.csv -o out.csv"
        + f" --task {tasks[0]}" * (len(tasks) > 1),
    ]
