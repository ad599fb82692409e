"""The report's plots, as SVG."""

import io
import itertools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mtmodel.tasks.kinds import metric_named
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult
from orchestrator.run.tables import tasks_of
from orchestrator.views.results import arm_name, score_effects

_VERDICTS = {
    "better": ("#0a7d4b", "^"),
    "worse": ("#c0392b", "v"),
    "same": ("#0b5cad", "s"),
    "unclear": ("#7b8491", "o"),
}
_LEADERS = ("#0b5cad", "#e08a00", "#0a7d4b", "#b5458f", "#3d2b1f")
_OTHERS = "#c3c9d1"
_WIDTH = 10.0  # inches
_MOST_TASKS, _MOST_PAIRS, _MOST_CURVES, _LONGEST_NAME = 12, 6, 40, 40
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mtsweep",
    "text.parse_math": False,  # a $ in a user's name is text
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


class _Canvas:
    svg: str

    def __init__(self, panels: int, height: float, across: int, share_y: bool) -> None:
        across = min(panels, across)
        down = math.ceil(panels / across)
        self.figure = Figure(figsize=(_WIDTH, height * down), layout="constrained")
        grid = self.figure.subplots(down, across, squeeze=False, sharey=share_y).ravel()
        self.axes: list[Axes] = list(grid[:panels])
        for unused in grid[panels:]:
            unused.remove()


@contextmanager
def _canvas(
    panels: int, height: float, across: int = 3, share_y: bool = False
) -> Iterator[_Canvas]:
    # It warns of glyphs that its own font lacks, but the browser's fonts draw the text.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        canvas, text = _Canvas(panels, height, across, share_y), io.StringIO()
        yield canvas
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        canvas.figure.savefig(text, format="svg", metadata=blank)
        canvas.svg = text.getvalue()


def effects(history: History) -> str:
    arms = [arm_name(row) for row in score_effects(history)]
    tasks = tasks_of(history)[:_MOST_TASKS]
    metrics = ["score", *(tasks if len(tasks) > 1 else [])]
    with _canvas(len(metrics), 1.3 + 0.3 * len(arms), across=4, share_y=True) as canvas:
        for axes, metric in zip(canvas.axes, metrics, strict=True):
            axes.axvline(0, color="#444", linewidth=0.8)
            for row in history.effects:
                if row.metric == metric and row.delta is not None:
                    (colour, marker), place = _VERDICTS[row.verdict], arms.index(arm_name(row))
                    if row.low is not None and row.high is not None:
                        axes.plot([row.low, row.high], [place] * 2, color=colour, linewidth=2)
                    axes.plot(row.delta, place, marker, color=colour, markersize=6)
            axes.set(title=_title(metric, history), ylim=(len(arms) - 0.5, -0.5))
            axes.set_yticks(range(len(arms)), list(map(_short, arms)))
            axes.xaxis.set_major_locator(MaxNLocator(4))
        keys = [Line2D([], [], color=colour, marker=mark) for colour, mark in _VERDICTS.values()]
        canvas.figure.legend(keys, _VERDICTS, loc="outside upper right", ncols=3)
        canvas.figure.supxlabel("change from the arm's base, with its 95% interval", fontsize=9.5)
    return canvas.svg


def curves(named: list[tuple[str, ConfigResult]], history: History) -> str:
    """Above, each task's dev metric by epoch, and below its training loss; means over seeds."""
    tasks = tasks_of(history)[:_MOST_TASKS]
    across = min(len(tasks), 4)
    bands = [tasks[start : start + across] for start in range(0, len(tasks), across)]
    panels = [
        (task, kind)
        for band in bands
        for kind in ("dev", "loss")
        for task in band + [""] * (across - len(band))
    ]
    with _canvas(len(panels), 2.5, across) as canvas:
        for axes, (task, kind) in zip(canvas.axes, panels, strict=True):
            if not task:
                axes.remove()
                continue
            for rank, (_, result) in enumerate(named[:_MOST_CURVES]):
                is_leader = rank < len(_LEADERS)
                axes.plot(
                    *_mean_curve(result, kind, task),
                    color=_LEADERS[rank] if is_leader else _OTHERS,
                    marker="o",
                    markersize=3.5 if is_leader else 2.5,
                    linewidth=1.6 if is_leader else 0.8,
                    zorder=100 - rank,
                )
            axes.set_title(
                _title(task, history) if kind == "dev" else f"{_short(task)}, train loss"
            )
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        _leaders_legend(canvas.figure, named)
        canvas.figure.supxlabel("epoch", fontsize=9.5)
    return canvas.svg


def importance(shares: dict[str, float]) -> str:
    with _canvas(1, 0.8 + 0.28 * len(shares)) as canvas:
        (axes,) = canvas.axes
        bars = axes.barh(range(len(shares)), list(shares.values()), color=_LEADERS[0], height=0.6)
        axes.bar_label(bars, fmt="{:.0%}", padding=4)
        axes.set_yticks(range(len(shares)), list(map(_short, shares)))
        axes.invert_yaxis()
        axes.set(xticks=[], xlabel="share of the importance")
        axes.grid(False)
    return canvas.svg


def budget(points: list[tuple[float, float]]) -> str:
    with _canvas(1, 2.6) as canvas:
        (axes,) = canvas.axes
        axes.step(*zip(*points, strict=True), where="post", color=_LEADERS[0], marker=".")
        axes.set(xlabel="minutes of training, summed over trials", ylabel="best trial's score")
        axes.set_xlim(left=0)
    return canvas.svg


def trade_offs(named: list[tuple[str, ConfigResult]], history: History) -> str:
    pairs = list(itertools.combinations(tasks_of(history), 2))[:_MOST_PAIRS]
    with _canvas(len(pairs), 3.2) as canvas:
        for axes, pair in zip(canvas.axes, pairs, strict=True):
            points = [[result.dev(task) for task in pair] for _, result in named]
            colours = [*_LEADERS, *[_OTHERS] * len(points)]
            whole = [(*at, c) for at, c in zip(points, colours, strict=False) if None not in at]
            if whole:
                x, y, shown = zip(*reversed(whole), strict=True)
                axes.scatter(x, y, c=shown, s=34)
            axes.set(xlabel=_title(pair[0], history), ylabel=_title(pair[1], history))
            axes.xaxis.set_major_locator(MaxNLocator(4))
        _leaders_legend(canvas.figure, named)
    return canvas.svg


def conflict(by_kind: dict[str, dict[str, list[float]]]) -> str:
    titles = {"conflict": "share of steps in conflict", "cosine": "mean cosine of the gradients"}
    with _canvas(2, 2.8) as canvas:
        for axes, (kind, title) in zip(canvas.axes, titles.items(), strict=True):
            pairs = list(by_kind[kind].items())[:10]
            lines = [axes.plot(range(1, len(each) + 1), each, marker="o")[0] for _, each in pairs]
            axes.set(title=title, xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        canvas.axes[0].set_ylim(0, 1)
        names = [_short(name) for name, _ in pairs]
        canvas.figure.legend(lines, names, loc="outside upper center", ncols=3)
    return canvas.svg


def _mean_curve(result: ConfigResult, kind: str, task: str) -> tuple[list[int], list[float]]:
    by_epoch: dict[int, list[float]] = {}
    for counted in result.counted:
        trial = next(each for each in result.config.trials.values() if each.id == counted.trial)
        for epoch in trial.epochs:
            if task in (values := getattr(epoch, kind)):
                by_epoch.setdefault(epoch.epoch, []).append(values[task])
    return list(by_epoch), list(map(fmean, by_epoch.values()))


def _leaders_legend(figure: Figure, named: list[tuple[str, ConfigResult]]) -> None:
    names = [_short(name) for name, _ in named[: len(_LEADERS)]]
    keys = [Line2D([], [], color=colour, marker="o") for colour in _LEADERS[: len(names)]]
    across = 5 if max(map(len, names)) < 16 else 3
    figure.legend(keys, names, loc="outside upper center", ncols=across)


def _title(task: str, history: History) -> str:
    if task == "score":
        return task
    metric = history.launch.data[task]["metric"]
    return f"{_short(task)}, {metric}" + " (less is better)" * bool(metric_named(metric).is_error)


def _short(name: str) -> str:
    name = "".join(filter(str.isprintable, name))  # XML cannot hold control characters
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
