"""What a sweep prints last: the ranking, why it ended, and where the files are."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.ranking import winner_of
from orchestrator.run.standing import winners_standing
from orchestrator.spec.durations import duration
from orchestrator.views.formats import place
from orchestrator.views.terminal.ranking_view import show_ranking

_RANKING_ROWS = 12
_FILES = ("report.html", "results.parquet", "leaderboard.csv", "effects.parquet", "best")


def show_outcome(
    console: Console, folder: RunFolder, history: History, remarks: Sequence[str], seconds: float
) -> None:
    console.print()
    show_ranking(console, history, winners_standing(folder, history), _RANKING_ROWS)
    for line in [*remarks, *([] if winner_of(history) else ["No trial completed."])]:
        console.print(line, style="bold")
    names = [*(name for name in _FILES if (folder.root / name).exists()), folder.log.name]
    console.print(
        f"Took {duration(seconds)}. In {place(folder.root)}: {', '.join(names)}", soft_wrap=True
    )


def show_real_data_commands(console: Console, space: str) -> None:
    command = shlex.join(["mtsweep", "sweep", space])
    console.print(
        f"For real data:\n  {command} --tasks hub\n  {command} --tasks cs224n --data-dir DIR",
        soft_wrap=True,
    )
