"""The ranking and the effects as the terminal, the report and the exported tables show them."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from mtmodel.inference.standing import Standing
from mtmodel.tasks.kinds import metric_named
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, winner_of
from orchestrator.run.records import Effect
from orchestrator.run.tables import has_fresh_seeds, searched_keys, tasks_of
from orchestrator.views.formats import counted, number, setting, short_key
from orchestrator.views.text_table import TextTable

_MARKS = {"better": " better", "worse": " worse", "unclear": ""}


def score_columns(
    shown: list[ConfigResult], history: History, standing: Standing
) -> list[list[str]]:
    """The last row is the best constant guess."""
    ranks = [str(rank) if each.is_ranked else "-" for rank, each in enumerate(shown, start=1)]
    columns = [["#", *ranks]]
    if history.launch.method == "ablation":
        names = arm_names(history)
        columns.append(["arm", *(names.get(each.config.id, "-") for each in shown)])
    if has_fresh_seeds(history):
        columns.append(["confirmed", *(number(each.confirmed) for each in shown)])
    columns.append(["score", *(number(e.score if e.is_comparable else None) for e in shown)])
    if len(history.launch.seeds) > 1:
        columns.append(["std", *(number(e.spread if e.is_comparable else None) for e in shown)])
        columns.append(["seeds", *(str(len(each.counted)) for each in shown)])
    guess = number(standing.baseline_score)
    columns = [[*each, guess if each[0] in ("confirmed", "score") else "-"] for each in columns]
    columns += [
        [task, *(number(each.dev(task)) for each in shown), number(standing.baselines.get(task))]
        for task in tasks_of(history)
    ]
    return [*columns, ["status", *(each.status for each in shown), "constant guess"]]


def ranking_table(shown: list[ConfigResult], history: History, standing: Standing) -> TextTable:
    points = [each.config.point for each in shown] + [{}]
    setting_columns = [
        [short_key(key), *(setting(point[key]) if key in point else "-" for point in points)]
        for key in searched_keys(history)
    ]
    return TextTable.of(score_columns(shown, history, standing) + setting_columns)


def arm_names(history: History) -> dict[str, str]:
    """For each configuration that an ablation has compared, the first arm that had it."""
    names: dict[str, str] = {}
    for row in history.effects:
        sides = ("base", row.base_configs, row.base_tuned), (arm_name(row), row.configs, row.tuned)
        for name, configs, tuned in sides:
            for config, values in zip_longest(configs, tuned):
                names.setdefault(config, f"{name} ({values})" if values else name)
    return names


def arm_name(effect: Effect) -> str:
    return f"{effect.step}: {effect.arm}"


def score_effects(history: History) -> list[Effect]:
    return [row for row in history.effects if row.metric == "score"]


def effects_table(history: History) -> TextTable:
    """A row for each arm."""
    tasks = tasks_of(history)
    by_task = {(row.step, row.arm, row.metric): row for row in history.effects}
    rows = []
    for row in score_effects(history):
        own = (by_task.get((row.step, row.arm, task)) for task in tasks)
        rows.append(
            [
                *(row.step, row.arm, signed(row.delta), interval(row)),
                *(p_value(row.p), row.verdict),
                *(signed(each.delta) + _MARKS[each.verdict] if each else "-" for each in own),
                "; ".join(_remarks(row, history)),
            ]
        )
    return TextTable(["step", "arm", "score", "95% interval", "p", "verdict", *tasks, "note"], rows)


def signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.4f}"


def interval(effect: Effect) -> str:
    has_one = effect.low is not None
    return f"{signed(effect.low)} to {signed(effect.high)}" if has_one else "-"


def p_value(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


def _remarks(row: Effect, history: History) -> Iterator[str]:
    if row.note:
        yield row.note
    if row.is_carried:
        yield "carried on"
    if row.tasks and row.tasks != list(history.launch.terms):
        yield f"on {','.join(row.tasks)} only"
    if row.tuned:
        yield f"tuned to {' / '.join(row.tuned)}, its base to {' / '.join(row.base_tuned)}"
    for count, side in ((row.diverged, "the arm"), (row.base_diverged, "its base")):
        if count:
            yield f"{count} of {row.seeds} seeds of {side} diverged"
    if row.seeds and row.seeds != len(history.launch.seeds):
        yield f"from {counted(row.seeds, 'seed')}"


def warnings(history: History, standing: Standing) -> list[str]:
    """What comes before the ranking."""
    winner = winner_of(history)
    has_seeds = winner and len(history.configs[winner.config].trials) > 1
    return list(standing.warnings("the winner, at its best seed," if has_seeds else "the winner"))


def footnotes(history: History, standing: Standing) -> Iterator[str]:
    launch, winner = history.launch, winner_of(history)
    metrics = ", ".join(f"{task}: {launch.data[task]['metric']}" for task in tasks_of(history))
    yield f"score = {history.formula}, on dev, at each trial's best epoch ({metrics})"
    if has_fresh_seeds(history):
        yield "confirmed = the mean dev score over fresh seeds. It decides the ranking."
    yield from standing.notes("The winner")
    statuses = Counter(trial.status for trial in history.trials.values())
    names = {"running": "unfinished"}
    tally = ", ".join(f"{count} {names.get(status, status)}" for status, count in statuses.items())
    yield f"{counted(len(history.trials), 'trial')}: {tally}"
    causes = Counter(trial.cause for trial in history.trials.values() if trial.status == "failed")
    for cause, count in causes.most_common(3):
        yield f"{count} failed: {cause}"
    for task in winner.best.constant if winner and winner.best else ():
        is_correlation = metric_named(launch.data[task]["metric"]).is_correlation
        rule = ", which counts as a correlation of 0" if is_correlation else ""
        yield f"Warning: the winner makes the same prediction for every dev row of {task}{rule}."
    if launch.tasks == "sample":
        yield "The sample data is model-written and model-labelled: draw no conclusions from it."
