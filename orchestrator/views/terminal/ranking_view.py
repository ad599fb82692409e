"""The ranking and the effects, as printed after a sweep and by `mtsweep results`."""

from rich.console import Console

from mtmodel.inference.standing import Standing
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, rank_configs
from orchestrator.views.conclusions import conclusions, tally
from orchestrator.views.costs import cost_columns
from orchestrator.views.formats import settings
from orchestrator.views.results import (
    effects_table,
    footnotes,
    ranking_table,
    score_columns,
    warnings,
)
from orchestrator.views.text_table import TextTable

_STYLES = {"better": "green", "worse": "red", "same": "blue"}


def show_ranking(
    console: Console, history: History, standing: Standing, most: int | None = None
) -> None:
    ranking = [each for each in rank_configs(history) if each.status != "tuning"]
    if not ranking:
        console.print("There is nothing to rank yet.")
        return
    shown = ranking[:most]
    if first := warnings(history, standing):
        console.print("\n".join(first), style="bold yellow", end="\n\n")
    if history.effects:
        _show_effects(console, history)
    lines = _ranking_lines(shown, history, standing, console.width)
    console.print(lines[0], style="bold")
    ranked = sum(each.is_ranked for each in shown)
    for part, style in ((lines[1 : 1 + ranked], ""), (lines[1 + ranked : -1], "dim")):
        if part:
            console.print("\n".join(part), style=style)
    if len(ranking) > len(shown):
        console.print(f"... and {len(ranking) - len(shown)} more")
    console.print(lines[-1])
    console.print()
    for line in footnotes(history, standing):
        console.print(line)


def _ranking_lines(
    shown: list[ConfigResult], history: History, standing: Standing, width: int
) -> list[str]:
    """What does not fit goes below its row: first the settings, then the size and speed."""
    lines = ranking_table(shown, history, standing).aligned()
    if not history.effects and max(map(len, lines)) <= width:
        return lines
    lines = TextTable.of(score_columns(shown, history, standing)).aligned()
    if max(map(len, lines)) > width:
        lines = TextTable.of(score_columns(shown, history, standing, with_costs=False)).aligned()
        costs = cost_columns(shown, history)
        for row in range(1, len(shown) + 1):
            cells = ", ".join(f"{each[row]} {each[0]}" for each in costs if each[row] != "-")
            lines[row] += f"\n   {cells}" * bool(cells)
    for row, result in enumerate(shown, start=1):
        lines[row] += "" if history.effects else f"\n   {settings(result.config.point)}"
    return lines


def _show_effects(console: Console, history: History) -> None:
    console.print(tally(history), style="bold")
    for each in conclusions(history):
        console.print(each.sentence, style=_STYLES.get(each.verdict, ""))
        if each.remarks:
            console.print(f"   {each.remarks}")
    table = effects_table(history, with_notes=False)  # they are in the remarks
    lines, verdict = table.aligned(), table.header.index("verdict")
    if max(map(len, lines)) > console.width:  # too narrow: the rest goes below the verdict
        lines = TextTable.of([table.columns[0], *table.columns[2 : verdict + 1]]).aligned()
        for number, row in enumerate(table.rows, start=1):
            rest = list(zip(table.header, row, strict=True))[verdict + 1 :]
            cells = ", ".join(" ".join(each) for each in rest if each[1] != "-")
            lines[number] += "".join(f"\n   {each}" for each in (row[1], cells) if each)
    console.print()
    console.print(lines[0], style="bold")
    for line, row in zip(lines[1:], table.rows, strict=True):
        console.print(line, style=_STYLES.get(row[verdict], ""))
    console.print(table.caption, end="\n\n")
