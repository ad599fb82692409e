"""The ranking, as printed after a sweep and by `mtsweep results`."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Console

from orchestrator.run.history import History
from orchestrator.run.ranking import Standing, rank_configs, winner_of
from orchestrator.run.tables import searched_keys, tasks_of
from orchestrator.terminal.console import counted, number, setting, settings, short_key


def show_ranking(console: Console, history: History, most: int | None = None) -> None:
    standings = rank_configs(history)
    if not standings:
        console.print("No trial has started yet.")
        return
    shown = standings[:most]
    scores, searched = _score_columns(shown, history), _setting_columns(shown, history)
    lines = _aligned(scores + searched)
    if max(map(len, lines)) > console.width:  # too narrow: the settings go below, as they fit
        lines = _aligned(scores)
        for row, standing in enumerate(shown, start=1):
            lines[row] += f"\n   {settings(standing.config.point)}"
    console.print(lines[0], style="bold")
    for line, standing in zip(lines[1:], shown, strict=True):
        console.print(line, style="" if standing.best_trial else "dim")
    if len(standings) > len(shown):
        console.print(f"... and {len(standings) - len(shown)} more")
    console.print()
    for line in _footnotes(history):
        console.print(line)


def _score_columns(shown: list[Standing], history: History) -> list[list[str]]:
    ranks = [str(rank) if each.best_trial else "-" for rank, each in enumerate(shown, start=1)]
    columns = [["#", *ranks], ["score", *(number(each.score) for each in shown)]]
    if len(history.launches[-1].seeds) > 1:
        columns.append(["std", *(number(each.spread) for each in shown)])
        columns.append(["seeds", *(str(len(each.counted)) for each in shown)])
    columns += [[task, *(number(each.dev(task)) for each in shown)] for task in tasks_of(history)]
    return [*columns, ["status", *(each.status for each in shown)]]


def _setting_columns(shown: list[Standing], history: History) -> list[list[str]]:
    points = [each.config.point for each in shown]
    return [
        [short_key(key), *(setting(point[key]) if key in point else "-" for point in points)]
        for key in searched_keys(history)
    ]


def _aligned(columns: list[list[str]]) -> list[str]:
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _footnotes(history: History) -> Iterator[str]:
    launch = history.launches[-1]
    metrics = ", ".join(f"{task}: {metric}" for task, metric in launch.metrics.items())
    yield f"score = {launch.formula}, on dev, at each trial's best epoch ({metrics})"
    statuses = Counter(trial.status for trial in history.trials.values())
    names = {"running": "unfinished"}
    tally = ", ".join(f"{count} {names.get(status, status)}" for status, count in statuses.items())
    yield f"{counted(len(history.trials), 'trial')}: {tally}"
    causes = Counter(trial.cause for trial in history.trials.values() if trial.status == "failed")
    for cause, count in causes.most_common(3):
        yield f"{count} failed: {cause}"
    winner = winner_of(history)
    for task in winner.best.constant if winner and winner.best else ():
        rule = ", which counts as a correlation of 0" if launch.metrics[task] == "pearson" else ""
        yield f"Warning: the winner predicts the same for every dev row of {task}{rule}."
    if launch.tasks == "sample":
        yield "These scores are from the model-written, model-labelled sample: they show nothing."
