"""`mtsweep results`. It imports neither torch nor Ray."""

import argparse
import json
import sys

from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.run.ranking import rank_configs
from orchestrator.run.standing import winners_standing
from orchestrator.run.tables import leaderboard_rows
from orchestrator.views.results import effects_table, ranking_table, warnings
from orchestrator.views.terminal.console import make_console
from orchestrator.views.terminal.ranking_view import show_ranking
from orchestrator.views.text_table import TextTable


def run(options: argparse.Namespace) -> int:
    folders = [RunFolder(Location.of(each)) for each in options.runs]
    if len(folders) == 1:
        _show_one(folders[0], options.format)
    else:
        _show_several(folders, options.format)
    return 0


def _show_one(folder: RunFolder, form: str) -> None:
    history = folder.history()
    standing = winners_standing(folder, history)
    if form == "text" or not (history.configs or form == "json"):
        show_ranking(make_console(sys.stdout), history, standing)
        return
    for line in [*warnings(history, standing), *standing.notes("The winner")]:
        make_console(sys.stderr).print(line)  # standard output is for another program
    if form == "json":
        guess = {f"baseline.{task}": value for task, value in standing.baselines.items()}
        guess_columns = {"baseline": standing.baseline_score, **guess}
        print(json.dumps([row | guess_columns for row in leaderboard_rows(history)], indent=2))
    else:
        tables = [effects_table(history)] if history.effects else []
        tables.append(ranking_table(rank_configs(history), history, standing))
        _print_tables(tables, form)


def _show_several(folders: list[RunFolder], form: str) -> None:
    from orchestrator.views.side_by_side import SideBySide  # one run is spared SciPy's import

    runs, console = SideBySide(folders), make_console(sys.stdout if form == "text" else sys.stderr)
    if first := runs.warnings():
        console.print("\n".join(first), style="bold yellow", end="\n\n")
    if form == "text":
        for header, *rows in (table.aligned() for table in runs.tables()):
            console.print(header, style="bold", soft_wrap=True)
            console.print("\n".join(rows), end="\n\n", soft_wrap=True)
    elif form == "json":
        print(json.dumps(runs.rows(), indent=2))
    else:
        _print_tables(runs.tables(), form)
    for line in runs.notes():
        console.print(line)


def _print_tables(tables: list[TextTable], form: str) -> None:
    print("\n\n".join(each.latex() if form == "latex" else each.markdown() for each in tables))
