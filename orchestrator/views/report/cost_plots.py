"""The score against a configuration's size, and against its prediction speed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from orchestrator.run.costs import RunCosts, pareto_front
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult
from orchestrator.views.report.canvas import INK, SOFT, Plot, drawing
from orchestrator.views.report.plots import LEADERS, colour_of

_SAME_SIZE, _SAME_SPEED = 0.01, 0.1  # shares by which two may differ and still count as equal
_CROWD = 60
_MOST_LABELLED = 12  # beside those of the front
_DIGIT, _LINE = 0.024, 0.055  # a label's, as shares of the axes


@dataclass(frozen=True, eq=False)
class _Point:
    place: int  # in the ranking, from 0
    result: ConfigResult
    x: float
    score: float

    @property
    def is_whole(self) -> bool:
        """A score from fewer epochs, or from the surviving seeds, cannot be on the front."""
        return self.result.is_ranked and self.result.has_all_seeds


def score_against_costs(ranking: list[ConfigResult], history: History) -> Iterator[Plot]:
    run = RunCosts(history)
    sizes, speeds = [], []
    for place, each in enumerate(ranking):
        cost = run.of(each.config.id)
        if each.is_comparable and each.score is not None:
            if cost.parameters:
                sizes.append(_Point(place, each, cost.parameters / 1e6, each.score))
            if cost.rows_per_second:
                speeds.append(_Point(place, each, cost.rows_per_second, each.score))
    if sizes:
        yield _plot("size", "million parameters", sizes, _front(sizes, 1, _SAME_SIZE))
    if speeds:
        yield _plot("speed", "rows predicted a second", speeds, _front(speeds, -1, _SAME_SPEED))


def _front(points: list[_Point], power: int, tolerance: float) -> list[_Point]:
    whole = [each for each in points if each.is_whole]
    scores, costs = [each.score for each in whole], [each.x**power for each in whole]
    return [whole[at] for at in pareto_front(scores, costs, tolerance)]


def _plot(name: str, unit: str, points: list[_Point], front: list[_Point]) -> Plot:
    ranks = ", ".join(f"#{each.place + 1}" for each in front) or "none yet"
    with drawing(f"The score against {name}. On the Pareto front: {ranks}", 3) as plot:
        axes = plot.figure.subplots()
        last_first, is_crowded = points[::-1], len(points) > _CROWD
        colours = [colour_of(e.place if e.result.is_ranked else len(LEADERS)) for e in last_first]
        axes.scatter(
            *_places(last_first),
            s=[30 if each.place < len(LEADERS) or not is_crowded else 10 for each in last_first],
            facecolors=[
                c if e.is_whole else "none" for c, e in zip(colours, last_first, strict=True)
            ],
            edgecolors=colours,
            linewidths=0.8,
            zorder=3,
        )
        axes.step(*_places(front), where="pre", color=SOFT, linewidth=1)
        axes.scatter(*_places(front), s=80, facecolors="none", edgecolors=INK, zorder=4)
        axes.set(title=f"score against {name}", xlabel=unit, ylabel="score")
        _scale(axes, [each.x for each in points])
        others = [each for each in points if each.result.is_ranked and each not in front]
        _label(axes, front + others[: len(LEADERS) if is_crowded else _MOST_LABELLED], front)
    return plot


def _places(points: list[_Point]) -> tuple[list[float], list[float]]:
    return [each.x for each in points], [each.score for each in points]


def _scale(axes: Axes, values: list[float]) -> None:
    """Logarithmic, and so wide that a difference of a few percent looks like none."""
    low, high = min(values), max(values)
    room = max((high / low) ** 0.2, 2 / math.sqrt(high / low))
    axes.set_xscale("log")
    axes.set_xlim(low / room, high * room)
    axes.margins(y=0.09)
    steps = (1, 2, 5) if high / low < 20 else (1, 3) if high / low < 100 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:,g}")


def _label(axes: Axes, points: list[_Point], front: list[_Point]) -> None:
    """Each rank beside its point, unless it would cover another label or a labelled point."""
    axes.autoscale_view()
    to_shares = axes.transData + axes.transAxes.inverted()
    shares = [to_shares.transform((each.x, each.score)) for each in points]
    marked = shares[: len(front) + len(LEADERS)]
    taken = [(x - _DIGIT / 3, x + _DIGIT / 3, y) for x, y in marked]  # left, right, height
    # No point and no line lies on the front's cheaper side.
    free = -1 if front and front[-1].x < front[0].x else 1
    for point, (x, y) in zip(points, shares, strict=True):
        text = str(point.place + 1)
        for side, rise in ((free, 0), (-free, 0)) if point not in front else ((free, 0), (free, 1)):
            left, right = sorted((x + side * _DIGIT, x + side * _DIGIT * (1.2 + len(text))))
            height = y + rise * _LINE
            if not any(a < right and left < b and abs(v - height) < _LINE for a, b, v in taken):
                taken.append((left, right, height))
                axes.annotate(
                    text,
                    (point.x, point.score),
                    (7 * side, 9 * rise),
                    textcoords="offset points",
                    ha="left" if side > 0 else "right",
                    va="center_baseline",
                    color=INK if point in front else SOFT,
                    fontweight="bold" if point in front else "normal",
                    bbox={"color": "white", "alpha": 0.7, "pad": 0},
                    zorder=5,
                )
                break
