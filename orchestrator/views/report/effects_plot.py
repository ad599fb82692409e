"""Each arm's effect with its interval, its trials and the margin. It reads without the page."""

import math
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from orchestrator.run.history import History
from orchestrator.run.records import Effect
from orchestrator.run.tables import tasks_of
from orchestrator.stats.verdict import SCORE
from orchestrator.views import arms
from orchestrator.views.formats import signed
from orchestrator.views.report.canvas import INK, MOST_TASKS, SOFT, Plot, drawing, short, title

_VERDICTS = {
    "better": ("#0a7d4b", "^"),
    "worse": ("#c0392b", "v"),
    "same": ("#0b5cad", "s"),
    "unclear": ("#6b7480", "o"),
}
_MARGIN = "#dce9f7"
_WHAT = "Each arm's effect with its interval"
_ACROSS = 4
_MOST_REACH = 8  # times the largest difference; a longer interval ends in an arrow
_MOST_LINEAR = 20  # margins; beyond it, the axis is stretched around 0 to keep the margin in view


def wide(history: History) -> Plot:
    """The score and the tasks. Some arm must have a result."""
    scores = arms.score_effects(history)
    tasks = [task for task in tasks_of(history) if _placed(task, history)][:MOST_TASKS]
    metrics = [SCORE, *(tasks if len(tasks) > 1 else [])]
    across, down = min(len(metrics), _ACROSS), math.ceil(len(metrics) / _ACROSS)
    with drawing(_WHAT, 0.6 + down * (0.7 + 0.47 * len(scores)), width=10.5) as plot:
        ratios = [1.8] + [1] * (across - 1)
        grid = plot.figure.subplots(down, across, squeeze=False, width_ratios=ratios)
        for unused in grid.ravel()[len(metrics) :]:
            unused.remove()
        for axes, metric in zip(grid.ravel(), metrics, strict=False):
            _panel(axes, metric, history, ticks=7 if metric == SCORE else 4)
        for place, row in enumerate(scores):
            lines = [short(each, 42) for each in arms.comparison(row)]
            lines[1:] = [lines[1] + " …"] if len(lines) > 2 else lines[1:]
            lift = 4.5 * len(lines)
            for axes in grid[:, 0]:
                _write(axes, _name(row, 36), (0, place), (-8, lift), ha="right", weight="bold")
                for number, line in enumerate(lines, start=1):
                    offset = -8, lift - 9.5 * number
                    _write(axes, line, (0, place), offset, ha="right", color=SOFT, size=8)
            colour = _VERDICTS[row.verdict][0]
            _write(grid[0, 0], _verdict(row), (1, place), (4, 0), color=colour, weight="bold")
        _explain(plot, list(grid.ravel()[: len(metrics)]), scores, across=6, separator=" ")
    return plot


def narrow(history: History) -> Plot:
    """The score alone, with each arm's name above its interval."""
    scores = arms.score_effects(history)
    with drawing(_WHAT, 1.9 + 0.55 * len(scores)) as plot:
        axes = plot.figure.subplots()
        _panel(axes, SCORE, history, ticks=7)
        axes.set_ylim(len(scores) - 0.6, -0.7)
        for place, row in enumerate(scores):
            colour = _VERDICTS[row.verdict][0]
            _write(axes, short(arms.arm_name(row), 32), (0, place), (0, 13), weight="bold")
            _write(axes, _verdict(row), (1, place), (0, 13), ha="right", color=colour)
        _explain(plot, [axes], scores, across=3, separator="\n")
    return plot


def _placed(metric: str, history: History) -> dict[int, Effect]:
    """Those with a result, by their arm's place."""
    own = (
        row if metric == SCORE else arms.task_effects(row, history).get(metric)
        for row in arms.score_effects(history)
    )
    return {place: row for place, row in enumerate(own) if row and row.delta is not None}


def _panel(axes: Axes, metric: str, history: History, ticks: int) -> None:
    rows = _placed(metric, history)
    margin = min(row.margin or 0 for row in rows.values())
    seen = [abs(each) for row in rows.values() for each in (row.delta or 0, *row.by_trial)]
    # Two seeds can give an interval so wide that it would leave no room for the others.
    reach = _MOST_REACH * max(*seen, margin) or math.inf
    values = [margin, *seen]
    axes.axvspan(-margin, margin, color=_MARGIN, linewidth=0, zorder=0)
    axes.axvline(0, color=SOFT, linewidth=0.7)
    for place, row in rows.items():
        colour, marker = _VERDICTS[row.verdict]
        ends = [min(max(each, -reach), reach) for each in (row.low, row.high) if each is not None]
        for end, arrow in zip(ends, "<>", strict=False):
            if abs(end) == reach:
                axes.plot(end, place, arrow, color=colour, markersize=5)
        below = [place + 0.22] * len(row.by_trial)
        axes.plot(row.by_trial, below, "|", color=colour, markersize=4, alpha=0.7)
        axes.plot(ends, [place] * len(ends), color=colour, linewidth=2, solid_capstyle="butt")
        axes.plot(row.delta or 0, place, marker, color=colour, markersize=6)
        values += ends
    if margin and max(map(abs, values)) > _MOST_LINEAR * margin:
        _stretch(axes, margin, ticks)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(ticks - 1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda at, _: f"{at:+g}" if abs(at) > 1e-12 else "0")
    axes.set(title=title(metric, history), ylim=(len(arms.score_effects(history)) - 0.5, -0.5))
    axes.set_yticks([])
    axes.tick_params(labelsize=8)
    axes.spines["left"].set_visible(False)


def _stretch(axes: Axes, margin: float, most_ticks: int) -> None:
    axes.set_xscale("asinh", linear_width=2 * margin)
    axes.autoscale_view()
    axes.minorticks_off()
    low, high = (math.asinh(each / (2 * margin)) for each in axes.get_xlim())
    power = math.floor(math.log10(margin))
    sizes = (step * 10.0 ** (power + more) for step in (1, 3, 2, 5) for more in (1, 0, 2, 3))
    places = {0.0: 0.0}
    for tick in (sign * size for size in sizes for sign in (-1, 1)):
        at = math.asinh(tick / (2 * margin))
        if (
            low < at < high
            and min(abs(at - e) for e in places.values()) > (high - low) / most_ticks
        ):
            places[tick] = at
    axes.set_xticks(sorted(places))


def _write(
    axes: Axes, text: str, at: tuple[int, int], offset: tuple[float, float], **style: Any
) -> None:
    """`at` is a side of the panel and an arm's place; `offset` is in points."""
    options: dict[str, Any] = {"color": INK, "va": "center", "annotation_clip": False} | style
    axes.annotate(text, at, offset, ("axes fraction", "data"), "offset points", **options)


def _name(row: Effect, longest: int) -> str:
    return short(arms.arm_name(row), longest) + " (carried on)" * row.is_carried


def _verdict(row: Effect) -> str:
    return "no result" if row.delta is None else f"{signed(row.delta, 3)} {row.verdict}"


def _explain(
    plot: Plot, panels: list[Axes], scores: list[Effect], across: int, separator: str
) -> None:
    keys: dict[str, Artist] = {
        word: Line2D([], [], color=colour, marker=mark)
        for word, (colour, mark) in _VERDICTS.items()
    }
    if any(map(arms.is_format_1, scores)):
        del keys["same"]
        lines = ["Each arm minus its base,", "with its own 95% interval."]
    else:
        margin = next(row.margin for row in scores if row.margin is not None)
        keys["one trial"] = Line2D([], [], color=SOFT, marker="|", linestyle="")
        keys[f"margin, ±{margin:g}"] = Patch(color=_MARGIN)
        lines = ["Each arm minus its base.", "All intervals hold together with 95%."]
    if any(axes.get_xscale() != "linear" for axes in panels):
        lines.append("Uneven ticks: the axis is stretched near 0.")
    plot.figure.legend(
        keys.values(), keys, loc="outside upper right", ncols=across, columnspacing=1.2
    )
    plot.figure.supxlabel(separator.join(lines), fontsize=9, color=SOFT)
