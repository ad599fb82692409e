"""The ranking and the effects as the terminal, the report and the exported tables show them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from mtmodel.inference.standing import Standing
from mtmodel.tasks.kinds import metric_named
from orchestrator.run.history import Config, History
from orchestrator.run.ranking import ConfigResult, winner_of
from orchestrator.run.records import Effect
from orchestrator.run.tables import arms_test_scores, has_fresh_seeds, searched_keys, tasks_of
from orchestrator.views.arms import (
    arm_name,
    base_name,
    caveats,
    comparison,
    score_effects,
    task_effects,
)
from orchestrator.views.conclusions import method
from orchestrator.views.costs import cost_columns, cost_notes
from orchestrator.views.formats import counted, number, setting, settings, short_key, signed
from orchestrator.views.text_table import TextTable


def score_columns(
    shown: list[ConfigResult], history: History, standing: Standing, with_costs: bool = True
) -> list[list[str]]:
    """The last row is the best constant guess."""
    ranks = [str(rank) if each.is_ranked else "-" for rank, each in enumerate(shown, start=1)]
    columns = [["#", *ranks]]
    if history.launch.method == "ablation":
        names = arm_names(history)
        own = (names.get(each.config.id) or settings(each.config.point) or "base" for each in shown)
        columns.append(["arm", *own])
    if has_fresh_seeds(history):
        columns.append(["confirmed", *(number(each.confirmed) for each in shown)])
    columns.append(["score", *(number(e.score if e.is_comparable else None) for e in shown)])
    if len(history.launch.seeds) > 1:
        columns.append(["std", *(number(e.spread if e.is_comparable else None) for e in shown)])
        columns.append(["seeds", *(str(each.seeds) for each in shown)])
    guess = number(standing.baseline_score)
    columns = [[*each, guess if each[0] in ("confirmed", "score") else "-"] for each in columns]
    columns += [
        [task, *(number(each.dev(task)) for each in shown), number(standing.baselines.get(task))]
        for task in tasks_of(history)
    ]
    tests = [arms_test_scores(history, each.config) for each in shown]
    guesses = {task: e.baseline for t in history.tests.values() for task, e in t.facts.items()}
    columns += [
        [f"test {task}", *(number(own[task]) for own in tests), number(guesses.get(task))]
        for task in (tests[0] if tests else ())
    ]
    columns += [[*each, "-"] for each in cost_columns(shown, history) if with_costs]
    return [*columns, ["status", *(each.status for each in shown), "constant guess"]]


def ranking_table(shown: list[ConfigResult], history: History, standing: Standing) -> TextTable:
    scores = score_columns(shown, history, standing)
    if history.launch.method == "ablation":  # a column for each key would be nearly empty
        own = (settings(arm_settings(each.config, history)) or "as in `trial`" for each in shown)
        return replace(TextTable.of([*scores, ["settings", *own, ""]]), keys=2)
    points = [each.config.point for each in shown] + [{}]
    setting_columns = [
        [short_key(key), *(setting(point[key]) if key in point else "-" for point in points)]
        for key in searched_keys(history)
    ]
    return replace(TextTable.of(scores + setting_columns), keys=2)


def arm_settings(config: Config, history: History) -> dict[str, Any]:
    """What it sets and, if it is a base, what it has for the keys that its arms change."""
    as_base = (each.base_settings for each in history.effects if config.id in each.base_configs)
    return {key: value for own in as_base for key, value in own.items()} | config.point


def arm_names(history: History) -> dict[str, str]:
    """For each configuration that an ablation has compared, the first arm that had it."""
    names: dict[str, str] = {}
    for row in history.effects:
        sides = ("base", row.base_configs, row.base_tuned), (arm_name(row), row.configs, row.tuned)
        for name, configs, tuned in sides:
            for config, values in zip_longest(configs, tuned):
                names.setdefault(config, f"{name} ({values})" if values else name)
    return names


def effects_table(history: History, with_notes: bool = True) -> TextTable:
    """A row for each arm. It is for publishing, so it has no advice on what to train next."""
    rows, tasks = score_effects(history), tasks_of(history)
    bases = [base_name(row, history) for row in rows]
    by_task = [task_effects(row, history) for row in rows]
    notes = [
        "; ".join([*caveats(row, history), *([row.note] if row.note and row.low is None else [])])
        for row in rows
    ]
    columns = [
        ["arm", *map(arm_name, rows)],
        ["comparison", *("; ".join(comparison(row)) for row in rows)],
        ["score", *(signed(row.delta) for row in rows)],
        ["95% interval", *map(interval, rows)],
        ["verdict", *(row.verdict for row in rows)],
        *[["base", *bases]] * any(name != "base" for name in bases),
        ["p", *(_p_value(row.p) for row in rows)],
        ["seeds", *(str(row.seeds or "-") for row in rows)],
        *[["worst trial", *(signed(e.worst) for e in rows)]] * any(e.by_trial for e in rows),
        *([task, *(_task_cell(own.get(task)) for own in by_task)] for task in tasks),
        *[["note", *notes]] * (with_notes and any(notes)),
    ]
    return replace(TextTable.of(columns), caption=method(history))


def interval(effect: Effect) -> str:
    has_one = effect.low is not None
    return f"{signed(effect.low)} to {signed(effect.high)}" if has_one else "-"


def _p_value(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _task_cell(effect: Effect | None) -> str:
    if effect is None:
        return "-"
    return signed(effect.delta) + f" {effect.verdict}" * (effect.verdict != "unclear")


def warnings(history: History, standing: Standing) -> list[str]:
    """What comes before the ranking."""
    winner = winner_of(history)
    has_seeds = winner and len(history.configs[winner.config].trials) > 1
    return list(standing.warnings("the winner, at its best seed," if has_seeds else "the winner"))


def footnotes(history: History, standing: Standing) -> Iterator[str]:
    launch, winner = history.launch, winner_of(history)
    metrics = ", ".join(f"{task}: {launch.data[task]['metric']}" for task in tasks_of(history))
    epoch = (
        "the epoch that the other folds prefer" if launch.folds > 1 else "each trial's best epoch"
    )
    yield f"score = {history.formula}, on dev, at {epoch} ({metrics})"
    if launch.folds > 1:
        yield (
            f"Each seed is a round of {launch.folds} trials, one for each fold, and is scored on "
            "all their rows. std is over the trials."
        )
    if launch.tests_arms and history.tests:
        yield "Test scores are of one model of each configuration: its best trial on dev."
        if history.trained_after_tests:
            yield "Some trials were added after the first test scores were known."
    if has_fresh_seeds(history):
        yield "confirmed = the mean dev score over fresh seeds. It decides the ranking."
    yield from cost_notes(history)
    yield from standing.notes("The winner")
    statuses = Counter(trial.status for trial in history.trials.values())
    names = {"running": "unfinished"}
    tally = ", ".join(f"{count} {names.get(status, status)}" for status, count in statuses.items())
    yield f"{counted(len(history.trials), 'trial')}: {tally}"
    for run, count in Counter(each.taken_from for each in history.trials.values()).items():
        yield from [f"{count:,} of them were taken over from {run}"] * bool(run)
    causes = Counter(trial.cause for trial in history.trials.values() if trial.status == "failed")
    for cause, count in causes.most_common(3):
        yield f"{count} failed: {cause}"
    for task in winner.best.constant if winner and winner.best else ():
        is_correlation = metric_named(launch.data[task]["metric"]).is_correlation
        rule = ", which counts as a correlation of 0" if is_correlation else ""
        yield f"Warning: the winner makes the same prediction for every dev row of {task}{rule}."
    if launch.tasks == "sample":
        yield "The sample data is model-written and model-labelled: draw no conclusions from it."
