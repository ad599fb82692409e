"""`mtsweep init`: starter files, with a task set drafted from the data files that are given."""

import argparse
import io
import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from mtmodel.common.errors import InputError
from orchestrator.cli.draft import draft_tasks
from orchestrator.cli.reading import reading_keys
from orchestrator.spec import shipped
from orchestrator.spec.schema import sweep_schema, task_set_schema

_SCHEMA_LINE = "# yaml-language-server: $schema={}.schema.json\n"
_SWEEP = """\
# mtsweep sweep sweep.yaml --dry-run    prints the plan, with its time and disk space
# mtsweep sweep sweep.yaml              runs it, or continues it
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
    if options.files:
        tasks = "# Drafted from the files' content: check each guess.\n"
        tasks += _as_yaml(draft_tasks(options.files, folder, reading_keys(options)))
    else:
        tasks = (shipped.TASK_SETS / "sample.yaml").read_text()
    files = {
        "tasks.yaml": _SCHEMA_LINE.format("tasks") + tasks,
        "sweep.yaml": _SCHEMA_LINE.format("sweep") + _SWEEP,
        "tasks.schema.json": json.dumps(task_set_schema(), indent=1),
        "sweep.schema.json": json.dumps(sweep_schema(), indent=1),
    }
    for name in [*files, *([] if options.files else ["sample"])]:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists. Name another folder, or move it away.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content, encoding="utf-8")
    if not options.files:
        shutil.copytree(shipped.TASK_SETS / "sample", folder / "sample")
    task_file, sweep_file = (shlex.quote(str(folder / name)) for name in list(files)[:2])
    print(f"{tasks}\nNext:\n  mtsweep check {task_file}\n  mtsweep sweep {sweep_file}")
    return 0


def _as_yaml(tasks: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 1000
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(tasks, text)
    return text.getvalue()
