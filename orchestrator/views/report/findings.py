"""What the report says beyond the ranking, as data."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import numpy as np

from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, result_of
from orchestrator.views.formats import number, status_name
from orchestrator.views.text_table import TextTable

MOST_LISTED = 2000  # configurations, and trials


def best_so_far(history: History) -> list[tuple[float, float]]:
    """Minutes of training, over all trials in the order of their start, and the best score."""
    points, seconds, best = [], 0.0, -np.inf
    for trial in history.trials.values():
        seconds += trial.train_seconds
        is_comparable = result_of(history.configs[trial.config], history).is_comparable
        if trial.status == "complete" and trial.best and is_comparable:
            best = max(best, trial.best.score)
        if np.isfinite(best):
            points.append((seconds / 60, best))
    return points


def rows_seen(named: list[tuple[str, ConfigResult]], history: History) -> TextTable:
    """Training rows seen per task, from one seed. Configurations with equal counts share a row."""
    data, names = history.launch.data, defaultdict(list)
    for name, result in named:
        if trial := result.best_trial:
            seen = (sum(epoch.examples.get(task, 0) for epoch in trial.epochs) for task in data)
            names[tuple(seen)].append(name)
    rows = [
        [
            ", ".join(own[:3]) + (f" and {len(own) - 3} more" if len(own) > 3 else ""),
            *(
                f"{count:,} ({count / data[task]['train_rows']:.2f} passes)"
                for task, count in zip(data, seen, strict=True)
            ),
        ]
        for seen, own in names.items()
    ]
    header = [f"{task} ({each['train_rows']:,} rows)" for task, each in data.items()]
    return TextTable(["configuration", *header], rows[:20])


def conflicts(ranking: list[ConfigResult]) -> dict[str, dict[str, list[float]]]:
    """Each pair of tasks' conflict and cosine by epoch, in the best configuration with any."""
    for result in ranking:
        trials = [trial for trial in result.config.trials.values() if trial.best]
        found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for epoch in (epoch for trial in trials for epoch in trial.epochs):
            for name, value in epoch.notes.items():
                found[name][epoch.epoch].append(value)
        curves: dict[str, dict[str, list[float]]] = {"conflict": {}, "cosine": {}}
        for name, epochs in found.items():
            kind, _, pair = name.partition("/")
            if kind in curves:
                curves[kind][pair.replace("/", " and ")] = [
                    fmean(epochs.get(epoch, [np.nan])) for epoch in range(1, max(epochs) + 1)
                ]
        if curves["conflict"]:
            return curves
    return {}


def failures(history: History) -> TextTable:
    broken = [
        [trial.id, trial.config, str(trial.seed), trial.status, trial.cause]
        for trial in history.trials.values()
        if trial.cause
    ]
    for fault in history.faults:
        trial = history.trials[fault.trial]
        broken.append([trial.id, trial.config, str(trial.seed), "tried again", fault.cause])
    return TextTable(["trial", "configuration", "seed", "outcome", "cause"], broken)


def trials(history: History, arms: dict[str, str]) -> TextTable:
    """With the ids that the dashboards and `mtsweep export` use."""
    shown = list(history.trials.values())[:MOST_LISTED]
    columns = [
        ["trial", *(each.id for each in shown)],
        ["configuration", *(each.config for each in shown)],
        *[["arm", *(arms.get(each.config, "-") for each in shown)]] * bool(arms),
        ["seed", *(str(each.seed) for each in shown)],
        *[["fold", *(str(each.fold) for each in shown)]] * (history.launch.folds > 1),
        ["role", *(each.role for each in shown)],
        ["status", *(status_name(each.status, each.has_stopped_early) for each in shown)],
        ["score", *(number(each.best.score if each.best else None) for each in shown)],
    ]
    more = len(history.trials) - len(shown)
    return replace(
        TextTable.of(columns), caption=f"results.parquet has {more:,} more." * bool(more)
    )


def with_ids(ranking: TextTable, shown: list[ConfigResult]) -> TextTable:
    ids = ["configuration", *(each.config.id for each in shown), ""]
    best = ["best trial", *(e.best_trial.id if e.best_trial else "-" for e in shown), ""]
    return TextTable.of([*ranking.columns, ids, best])
