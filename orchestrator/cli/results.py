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


def run(options: argparse.Namespace) -> int:
    folder = RunFolder(Location.of(options.run))
    history = folder.history()
    standing = winners_standing(folder, history)
    if options.format == "text" or not (history.configs or options.format == "json"):
        show_ranking(make_console(sys.stdout), history, standing)
        return 0
    for line in [*warnings(history, standing), *standing.notes("The winner")]:
        make_console(sys.stderr).print(line)  # standard output is for another program
    if options.format == "json":
        guess = {f"baseline.{task}": value for task, value in standing.baselines.items()}
        guess_columns = {"baseline": standing.baseline_score, **guess}
        print(json.dumps([row | guess_columns for row in leaderboard_rows(history)], indent=2))
    else:
        tables = [ranking_table(rank_configs(history), history, standing)]
        tables += [effects_table(history)] if history.effects else []
        is_latex = options.format == "latex"
        print("\n\n".join(each.latex() if is_latex else each.markdown() for each in tables))
    return 0
