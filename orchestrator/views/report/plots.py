"""The report's small plots. Each is one panel, so that the page can arrange them to its width."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mtmodel.inference.standing import Standing
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult
from orchestrator.run.tables import tasks_of
from orchestrator.stats.evaluation import Residuals
from orchestrator.stats.verdict import SCORE
from orchestrator.views.report.canvas import INK, MOST_TASKS, SOFT, Plot, drawing, short, title

LEADERS = ("#0b5cad", "#e08a00", "#0a7d4b", "#b5458f", "#3d2b1f")
_OTHERS = "#b4bbc4"
_MOST_PAIRS, _MOST_CURVES = 6, 40
Curve = dict[int, list[float]]  # by epoch, each trial's value


def dev_curves(shown: list[ConfigResult], history: History, standing: Standing) -> Iterator[Plot]:
    tasks = tasks_of(history)[:MOST_TASKS]
    baselines = {SCORE: standing.baseline_score, **standing.baselines}
    for name in [SCORE] * (len(tasks) > 1) + tasks:
        yield from _curves(title(name, history), _by_epoch(shown, "dev", name), baselines.get(name))


def loss_curves(shown: list[ConfigResult], history: History) -> Iterator[Plot]:
    for task in list(history.launch.data)[:MOST_TASKS]:
        yield from _curves(f"{short(task, 24)}, train loss", _by_epoch(shown, "loss", task))


def importance(shares: dict[str, float]) -> Plot:
    with drawing("Each searched setting's importance", 0.7 + 0.28 * len(shares)) as plot:
        axes = plot.figure.subplots()
        bars = axes.barh(range(len(shares)), list(shares.values()), color=LEADERS[0], height=0.6)
        axes.bar_label(bars, fmt="{:.0%}", padding=4)
        axes.set_yticks(range(len(shares)), [short(name, 24) for name in shares])
        axes.invert_yaxis()
        axes.set(xticks=[], xlabel="share of the importance")
        axes.grid(False)
    return plot


def budget(points: list[tuple[float, float]]) -> Plot:
    with drawing("The best score so far against training time") as plot:
        axes = plot.figure.subplots()
        axes.step(*zip(*points, strict=True), where="post", color=LEADERS[0], marker=".")
        axes.set(xlabel="minutes of training, summed over trials", ylabel="best trial's score")
        axes.set_xlim(left=0)
    return plot


def trade_offs(shown: list[ConfigResult], history: History) -> Iterator[Plot]:
    for pair in list(itertools.combinations(tasks_of(history), 2))[:_MOST_PAIRS]:
        points = [
            (*(result.dev(task) for task in pair), colour_of(rank))
            for rank, result in enumerate(shown)
            if result.best_trial
        ]
        if len(whole := [each for each in points if None not in each]) > 1:
            with drawing(" against ".join(pair), 3) as plot:
                axes = plot.figure.subplots()
                x, y, colours = zip(*reversed(whole), strict=True)
                axes.scatter(x, y, c=colours, s=30)
                axes.set(xlabel=title(pair[0], history), ylabel=title(pair[1], history))
                axes.xaxis.set_major_locator(MaxNLocator(4))
            yield plot


def conflict(by_kind: dict[str, dict[str, list[float]]]) -> Iterator[Plot]:
    titles = {"conflict": "share of steps in conflict", "cosine": "mean cosine of the gradients"}
    for kind, curves in by_kind.items():
        pairs = list(curves.items())[:10]
        with drawing(titles[kind], 2.5 + 0.2 * len(pairs)) as plot:
            axes = plot.figure.subplots()
            lines = [axes.plot(range(1, len(each) + 1), each, marker="o")[0] for _, each in pairs]
            _label(axes, titles[kind], "epoch")
            if kind == "conflict":
                axes.set_ylim(0, 1)
            names = [short(name, 40) for name, _ in pairs]
            plot.figure.legend(lines, names, loc="outside lower center")
        yield plot


def residuals(found: Residuals) -> Plot:
    with drawing("Each row's residual against its prediction", 3) as plot:
        axes = plot.figure.subplots()
        alpha = min(max(200 / len(found.values), 0.08), 0.7)
        # As pixels, so that the page's size does not grow with the rows.
        points = found.predictions, found.values
        axes.plot(*points, "o", color=LEADERS[0], ms=3, mew=0, alpha=alpha, rasterized=True)
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.set(xlabel="prediction", ylabel="label minus prediction")
    return plot


def _by_epoch(shown: list[ConfigResult], kind: str, name: str) -> list[Curve]:
    curves = []
    for result in shown[:_MOST_CURVES]:
        curve: Curve = defaultdict(list)
        counted = {each.trial for each in result.counted}
        trials = (each for each in result.config.trials.values() if each.id in counted)
        for epoch in (epoch for trial in trials for epoch in trial.epochs):
            values = getattr(epoch, kind)
            if kind == "dev" and result.is_comparable:
                values = {SCORE: epoch.score} | values
            if name in values:
                curve[epoch.epoch].append(values[name])
        curves.append(curve)
    return curves


def _curves(heading: str, curves: list[Curve], baseline: float | None = None) -> Iterator[Plot]:
    """None if there is nothing to draw. With one epoch, the configurations stand side by side."""
    if not any(curves):
        return
    is_one_epoch = all(len(curve) <= 1 for curve in curves)
    with drawing(heading) as plot:
        axes = plot.figure.subplots()
        for rank, curve in enumerate(curves):
            places = [rank + 1] * len(curve) if is_one_epoch else list(curve)
            low, mean, high = (list(map(of, curve.values())) for of in (min, fmean, max))
            colour, is_leader = colour_of(rank), rank < len(LEADERS)
            size = 4 if is_leader or is_one_epoch else 2
            axes.plot(places, mean, "o-", color=colour, ms=size, lw=size / 2.6, zorder=100 - rank)
            if len(curve) == 1:
                axes.vlines(places, low, high, color=colour, alpha=0.4, linewidth=3)
            elif is_leader and low != high:
                axes.fill_between(places, low, high, color=colour, alpha=0.13, linewidth=0)
        if baseline is not None:
            axes.axhline(baseline, color=SOFT, linestyle="--", linewidth=1)
        _label(axes, heading, "place in the ranking" if is_one_epoch else "epoch")
    yield plot


def _label(axes: Axes, heading: str, unit: str) -> None:
    axes.set(title=heading, xlabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def colour_of(rank: int) -> str:
    return LEADERS[rank] if rank < len(LEADERS) else _OTHERS
