"""What a sweep prints last: the ranking, why it ended, and where the files are."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.models import stand_in, unfinished_models
from orchestrator.run.ranking import score_of, winner_of
from orchestrator.run.standing import trials_standing, winners_standing
from orchestrator.spec.durations import duration
from orchestrator.views.formats import number, place
from orchestrator.views.terminal.ranking_view import show_ranking

_RANKING_ROWS = 12
_FILES = ("report.html", "results.parquet", "leaderboard.csv", "effects.parquet", "best")


def show_outcome(
    console: Console, folder: RunFolder, history: History, remarks: Sequence[str], seconds: float
) -> None:
    console.print()
    cut = stand_in(folder, history)
    standing = trials_standing(folder, history, cut) if cut else winners_standing(folder, history)
    show_ranking(console, history, standing, _RANKING_ROWS)
    for line in [*remarks, *([] if cut or winner_of(history) else ["No trial completed."])]:
        console.print(line, style="bold")
    names = [*(name for name in _FILES if (folder.root / name).exists()), folder.log.name]
    console.print(
        f"Took {duration(seconds)}. In {place(folder.root)}: {', '.join(names)}", soft_wrap=True
    )


def unfinished_note(folder: RunFolder, history: History) -> str | None:
    """What the time limit has left of the trials that it cut, if that matters."""
    models, winner = unfinished_models(folder, history), winner_of(history)
    if not (models or winner):
        return "No epoch was scored in time. Raise search.time, or train less in an epoch."
    if not models or (winner and score_of(winner) >= score_of(models[0])):
        return None
    trial = models[0]
    assert trial.best
    model = (
        f"epoch {trial.best.epoch} of trial {trial.id} ({len(trial.epochs)} of its "
        f"{trial.planned_epochs} epochs trained), which scores {number(trial.best.score)}"
    )
    if winner:
        return f"Ahead of the winner is {model}. `mtsweep export --trial {trial.id}` writes it."
    return f"best/ holds the best model so far: {model}."


def show_real_data_commands(console: Console, space: str) -> None:
    command = shlex.join(["mtsweep", "sweep", space])
    console.print(
        f"For real data:\n  {command} --tasks hub\n  {command} --tasks cs224n --data-dir DIR",
        soft_wrap=True,
    )
