"""The command line. A command's module is imported when it runs, so that --help answers at once."""

import argparse
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from mtmodel.common.errors import InputError
from mtmodel.common.printable import printable
from orchestrator.cli.interrupts import Interrupts
from orchestrator.views.dashboards import OPTUNA_PORT, TENSORBOARD_PORT

Add = Callable[..., object]  # a parser's add_argument
_TASK_SET = "sample, cs224n, hub, or a task set's file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="mtsweep", description="Find out how to train one text encoder on several tasks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for name, (summary, add_options) in _COMMANDS.items():
        add_options(commands.add_parser(name, help=summary, description=summary).add_argument)
    return _run(parser, arguments, program=["mtsweep"])


def sweep_main(arguments: Sequence[str] | None = None) -> int:
    program = ["python", "-m", "orchestrator.sweep"]
    parser = _Parser(prog=" ".join(program), description="Run or continue a sweep.")
    _sweep(parser.add_argument)
    parser.set_defaults(command="sweep")
    return _run(parser, arguments, program)


def _run(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, program: list[str]
) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    options.command_line, options.started = [*program, *arguments], time.monotonic()
    try:
        if options.command in ("dashboard", "head") or vars(options).get("ray_dashboard"):
            _require_dashboards()
        with Interrupts() as options.interrupts:
            return int(importlib.import_module(f"orchestrator.cli.{options.command}").run(options))
    except BrokenPipeError:  # a reader such as `head` has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _require_dashboards() -> None:
    if not all(map(importlib.util.find_spec, ("optuna_dashboard", "tensorboard", "aiohttp_cors"))):
        raise InputError("this needs mtsweep's dashboards extra: pip install '.[dashboards]'.")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("a port is a number up to 65535; 0 is any free one")
    return int(text)


def _sweep(add: Add) -> None:
    add("space", metavar="SPACE", help="a sweep file, or a shipped one such as ablation")
    add("--tasks", metavar="NAME|FILE", help=_TASK_SET)
    _data_dir(add)
    add("--out", metavar="DIR", help="the run folder, or s3://... (default: runs/SPACE-TASKS)")
    add(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change one key of the file, such as trial.lr=3e-5",
    )
    add(
        "--address",
        default=os.environ.get("RAY_ADDRESS") or None,
        help="a Ray cluster (default: $RAY_ADDRESS, or else a private Ray on this machine)",
    )
    _plugin(add)
    add("--ray-dashboard", action="store_true", help="give the private Ray its dashboard too")
    add("--dry-run", action="store_true", help="check everything, and print the plan and its cost")


def _data_dir(add: Add) -> None:
    add("--data-dir", metavar="DIR", type=Path, help="where the task set's data files are")


def _plugin(add: Add) -> None:
    purpose = "run this Python file, which adds poolings, losses, balancers or optimizers"
    add("--plugin", metavar="FILE", action="append", default=[], help=purpose)


def _reading(add: Add) -> None:
    add("--encoding", help="this and the next four are as in a task set")
    add("--separator")
    add("--quoting", choices=["csv", "none"])
    add("--skip-lines", type=int, metavar="N")
    add("--sheet")


def _init(add: Add) -> None:
    add("folder", metavar="DIR", help="where the starter files go")
    add("files", metavar="FILE", nargs="*", help="data files to draft the task set from")
    add("--time", metavar="DURATION", help="that each starter may take here (default: 30m)")
    _reading(add)


def _check(add: Add) -> None:
    add("tasks", metavar="NAME|FILE", help=_TASK_SET)
    _data_dir(add)
    add("--encoder", help="whose tokenizer measures the lengths (default: BERT-base's)")
    add("--max-length", type=int, default=128, metavar="N", help="default: 128")
    add("--json", action="store_true")


def _run_folder(add: Add) -> None:
    add("run", metavar="RUN", help="a run folder")


def _results(add: Add) -> None:
    add("runs", metavar="RUN", nargs="+", help="a run folder, or several to see side by side")
    add("--format", choices=["text", "markdown", "latex", "json"], default="text")
    add("--json", dest="format", action="store_const", const="json", help="as --format json")


def _dashboard(add: Add) -> None:
    _run_folder(add)
    add("--optuna-port", type=_port, default=OPTUNA_PORT, metavar="PORT")
    add("--tensorboard-port", type=_port, default=TENSORBOARD_PORT, metavar="PORT")


def _model(add: Add) -> None:
    add("model", metavar="RUN|MODEL", help="a run folder, for its winner, or an exported model")


def _trial(add: Add) -> None:
    trial = "a kept trial's id, or its configuration's id or rank (default: the winner)"
    add("--trial", metavar="ID|RANK", help=trial)


def _device(add: Add) -> None:
    add("--device", choices=["cpu", "cuda"], help="default: a GPU if there is one")


def _refit(add: Add) -> None:
    _run_folder(add)
    _trial(add)
    _data_dir(add)
    add("--encoder", metavar="DIR", help="where the run's encoder is, if it has moved")
    _plugin(add)
    _device(add)
    add("--micro-batch-size", type=int, metavar="N", help="to save memory (default: the run's)")
    add("-o", "--out", metavar="MODEL", required=True, help="a new folder")


def _export(add: Add) -> None:
    _model(add)
    _trial(add)
    formats = ["onnx", "transformers", "sentence-transformers"]
    add("--format", choices=formats, help="one task for that library (default: mtsweep's folder)")
    add("--task", metavar="NAME", help="with --format (default: the model's only one)")
    add("--int8", action="store_true", help="quantise the ONNX model, and score it on the dev rows")
    _plugin(add)
    add("-o", "--out", metavar="DIR", required=True, help="a new folder")


def _model_and_file(add: Add, task: str = "default: the model's only one") -> None:
    _model(add)
    add("file", metavar="FILE", help="a data file")
    add("--task", metavar="NAME", nargs="+", action="extend", help=task)
    add("--text", metavar="COLUMN", nargs="+", help="if not as in the train file")
    _reading(add)
    _plugin(add)
    _device(add)
    add("--precision", choices=["fp32", "bf16"], help="default: as in training")


def _embed(add: Add) -> None:
    _model_and_file(add, task="whose vectors (default: a cosine task's, or the shared ones)")
    add("--id", metavar="COLUMN", help="default: the task's id column, or one called id")
    add("--normalize", action="store_true", help="give each vector a length of 1")
    add("-o", "--out", metavar="OUT.parquet", required=True)
    add("--force", action="store_true", help="replace OUT even if it is not earlier vectors")


def _predict(add: Add) -> None:
    _model_and_file(add)
    add("--id", metavar="COLUMN", help="default: the task's id column, or one called id")
    formats = "a .csv, .jsonl or .parquet file, or - for CSV on standard output"
    add("-o", "--out", metavar="OUT", required=True, help=formats)
    add("--force", action="store_true", help="replace OUT even if it is not earlier predictions")


def _evaluate(add: Add) -> None:
    _model_and_file(add)
    add("--label", metavar="COLUMN", nargs="+", help="if not as in the train file")
    add("--group", metavar="COLUMN", help="of a ranking's queries, if not as in the train file")
    add("--decimal", choices=[".", ","], metavar="MARK")
    add("--json", action="store_true")


def _head(add: Add) -> None:
    add("--port", type=_port, default=8265, help="of its dashboard (default: 8265)")
    add("--cpus", type=int, help="how many it offers (default: all)")


def _schema(add: Add) -> None:
    add("kind", choices=["sweep", "tasks"])


_COMMANDS: dict[str, tuple[str, Callable[[Add], None]]] = {
    "init": ("write starter files, drafted from your data files", _init),
    "check": ("show how each file of a task set is read", _check),
    "sweep": ("run or continue a sweep", _sweep),
    "results": ("print a run's ranking and effects, or compare several runs", _results),
    "report": ("write a run's report.html again", _run_folder),
    "dashboard": ("serve optuna-dashboard and TensorBoard", _dashboard),
    "predict": ("write a model's predictions for a file", _predict),
    "evaluate": ("score a model on a labelled file", _evaluate),
    "embed": ("write a vector for each text of a file", _embed),
    "refit": ("train the winner again, on the train and dev rows together", _refit),
    "export": ("write a model folder, for mtsweep or another library", _export),
    "head": ("start a private local Ray head for `ray job submit`", _head),
    "schema": ("print the JSON Schema of sweep files or of task sets", _schema),
}
