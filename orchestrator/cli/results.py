"""`mtsweep results`. It imports neither torch nor Ray."""

import argparse
import json
import sys

from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.run.ranking import rank_configs
from orchestrator.run.tables import leaderboard_rows
from orchestrator.views.results import effects_table, ranking_table
from orchestrator.views.terminal.console import make_console
from orchestrator.views.terminal.ranking_view import show_ranking


def run(options: argparse.Namespace) -> int:
    history = RunFolder(Location.of(options.run)).history()
    if options.format == "json":
        print(json.dumps(leaderboard_rows(history), indent=2))
    elif options.format == "text" or not history.configs:
        show_ranking(make_console(sys.stdout), history)
    else:
        tables = [ranking_table(rank_configs(history), history)]
        tables += [effects_table(history)] if history.effects else []
        is_latex = options.format == "latex"
        print("\n\n".join(each.latex() if is_latex else each.markdown() for each in tables))
    return 0
