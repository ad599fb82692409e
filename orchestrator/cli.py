"""The command line. Each command imports what it needs, so that --help answers at once."""

import argparse
import importlib.util
import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mtmodel.errors import InputError
from orchestrator.dashboards import OPTUNA_PORT, TENSORBOARD_PORT


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mtsweep", description="Find out how to train one text encoder on several tasks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_sweep_options(commands.add_parser("sweep", help="run or continue a sweep"))
    results = commands.add_parser("results", help="print a run's ranking, also while it goes on")
    results.add_argument("run", metavar="RUN", help="a run folder")
    results.add_argument("--json", action="store_true", help="print the leaderboard's rows as JSON")
    results.set_defaults(command=_results)
    dashboard = commands.add_parser("dashboard", help="serve optuna-dashboard and TensorBoard")
    dashboard.add_argument("run", metavar="RUN", help="a run folder")
    dashboard.add_argument("--optuna-port", type=_port, default=OPTUNA_PORT, metavar="PORT")
    dashboard.add_argument(
        "--tensorboard-port", type=_port, default=TENSORBOARD_PORT, metavar="PORT"
    )
    dashboard.set_defaults(command=_dashboard)
    head = commands.add_parser("head", help="start a private local Ray head for `ray job submit`")
    head.add_argument("--port", type=_port, default=8265, help="of its dashboard (default: 8265)")
    head.add_argument("--cpus", type=int, help="how many it offers (default: all)")
    head.set_defaults(command=_head)
    return _run(parser, arguments, program=["mtsweep"])


def sweep_main(arguments: Sequence[str] | None = None) -> int:
    program = ["python", "-m", "orchestrator.sweep"]
    parser = argparse.ArgumentParser(prog=" ".join(program), description="Run or continue a sweep.")
    _add_sweep_options(parser)
    return _run(parser, arguments, program)


def _add_sweep_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("space", metavar="SPACE", help="a sweep file, or a shipped one such as ablation")
    add("--tasks", metavar="NAME|FILE", help="sample, cs224n, hub, or a task set's file")
    add("--data-dir", metavar="DIR", type=Path, help="where the task set's data files are")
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
    add("--ray-dashboard", action="store_true", help="give the private Ray its dashboard too")
    add("--dry-run", action="store_true", help="check everything and print the plan")
    parser.set_defaults(command=_sweep)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("a port is a number up to 65535; 0 is any free one")
    return int(text)


def _run(
    parser: argparse.ArgumentParser, arguments: Sequence[str] | None, program: list[str]
) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    options.command_line = [*program, *arguments]
    try:
        return int(options.command(options))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


def _sweep(options: argparse.Namespace) -> int:
    started = time.monotonic()
    if options.ray_dashboard:
        _require_dashboards()
    from orchestrator.launch import sweep

    return sweep(options, started)


def _results(options: argparse.Namespace) -> int:
    from mtmodel.storage import Location
    from orchestrator.run.folder import RunFolder
    from orchestrator.run.tables import leaderboard_rows
    from orchestrator.terminal.console import make_console
    from orchestrator.terminal.ranking_view import show_ranking

    history = RunFolder(Location.of(options.run)).history()
    if options.json:
        print(json.dumps(leaderboard_rows(history), indent=2))
    else:
        show_ranking(make_console(sys.stdout), history)
    return 0


def _dashboard(options: argparse.Namespace) -> int:
    _require_dashboards()
    from mtmodel.storage import Location
    from orchestrator.dashboards.serve import serve
    from orchestrator.run.folder import RunFolder

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve(RunFolder(Location.of(options.run)), options.optuna_port, options.tensorboard_port)
    return 0


def _head(options: argparse.Namespace) -> int:
    _require_dashboards()
    from orchestrator.engine.head import local_head
    from orchestrator.terminal.chatter import Chatter

    with (
        suppress(KeyboardInterrupt),
        Chatter() as chatter,
        local_head(options.port, options.cpus) as head,
    ):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        chatter.console.print(
            f"Ray's dashboard: {head.dashboard} (token in {head.token_file})\n"
            "In another terminal:\n  ray job submit --working-dir . -- "
            "python -m orchestrator.sweep search_spaces/ablation.yaml\n"
            "  mtsweep sweep ablation --address auto\nCtrl-C stops the head and its jobs.",
            soft_wrap=True,
        )
        while True:
            time.sleep(3600)
    return 0


def _require_dashboards() -> None:
    if not all(map(importlib.util.find_spec, ("optuna_dashboard", "tensorboard", "aiohttp_cors"))):
        raise InputError("this needs mtsweep's dashboards extra: pip install '.[dashboards]'.")
