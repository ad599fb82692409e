"""The ranking and the effects as the terminal, the report and the exported tables show them."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from mtmodel.inference.standing import Standing
from mtmodel.tasks.kinds import metric_named
from orchestrator.run.history import History
from orchestrator.run.ranking import ConfigResult, winner_of
from orchestrator.run.records import Effect
from orchestrator.run.tables import arms_test_scores, has_fresh_seeds, searched_keys, tasks_of
from orchestrator.views.formats import counted, number, setting, short_key
from orchestrator.views.text_table import TextTable

_EQUAL_EXAMPLES = 0.02  # samplers that draw the tasks by chance differ by less
_MARKS = {"better": " better", "worse": " worse", "same": " same", "unclear": ""}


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
                *(p_value(row.p), row.verdict, str(row.seeds or "-"), signed(row.worst)),
                *(signed(each.delta) + _MARKS[each.verdict] if each else "-" for each in own),
                "; ".join(_remarks(row, history)),
            ]
        )
    header = ["step", "arm", "score", "95% interval", "p", "verdict", "seeds", "worst trial"]
    return TextTable([*header, *tasks, "note"], rows)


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
            unit = "trials" if history.launch.folds > 1 else "seeds"
            yield f"{count} of {row.trials or row.seeds} {unit} of {side} diverged"
    yield from unequal_examples(row, history)


def unequal_examples(row: Effect, history: History) -> Iterator[str]:
    """An effect may come from how much each side trained, whatever the arm was meant to test."""
    for each in history.effects:
        own, other = each.examples or 0, each.base_examples or 0
        is_task = (each.step, each.arm) == (row.step, row.arm) and each.metric != "score"
        if is_task and own and other and abs(own - other) > _EQUAL_EXAMPLES * max(own, other):
            yield f"it trained on {own:,} examples of {each.metric}, its base on {other:,}"


def warnings(history: History, standing: Standing) -> list[str]:
    """What comes before the ranking."""
    winner = winner_of(history)
    has_seeds = winner and len(history.configs[winner.config].trials) > 1
    return list(standing.warnings("the winner, at its best seed," if has_seeds else "the winner"))


def footnotes(history: History, standing: Standing) -> Iterator[str]:
    launch, winner = history.launch, winner_of(history)
    metrics = ", ".join(f"{task}: {launch.data[task]['metric']}" for task in tasks_of(history))
    yield f"score = {history.formula}, on dev, at each trial's best epoch ({metrics})"
    if launch.folds > 1:
        yield (
            f"Dev scores are means over {launch.folds} folds, and each seed has a trial for each "
            "fold. std is over those trials."
        )
    if launch.tests_arms and history.tests:
        yield "Test scores are of one model of each configuration: its best trial on dev."
        if history.trained_after_tests:
            yield "Some trials were added after the first test scores were known."
    if has_fresh_seeds(history):
        yield "confirmed = the mean dev score over fresh seeds. It decides the ranking."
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
