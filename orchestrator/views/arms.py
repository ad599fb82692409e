"""What an arm was compared with, and what a reader must know beside its effect."""

from collections.abc import Iterator

from orchestrator.run.history import History
from orchestrator.run.records import Effect
from orchestrator.stats.verdict import SCORE
from orchestrator.views.formats import setting, short_key

_EQUAL_EXAMPLES = 0.02  # samplers that draw the tasks by chance differ by less


def arm_name(effect: Effect) -> str:
    return f"{effect.step}: {effect.arm}"


def base_name(effect: Effect, history: History) -> str:
    """The arm that was last carried on before this one's step."""
    name = "base"
    for each in history.effects:
        if each.step == effect.step:
            break
        name = arm_name(each) if each.is_carried else name
    return name


def score_effects(history: History) -> list[Effect]:
    return [row for row in history.effects if row.metric == SCORE]


def task_effects(effect: Effect, history: History) -> dict[str, Effect]:
    own = (each for each in history.effects if (each.step, each.arm) == (effect.step, effect.arm))
    return {each.metric: each for each in own if each.metric != SCORE}


def is_format_1(effect: Effect) -> bool:
    """Its interval is a 95% one by itself, and its verdict comes from Holm's p."""
    return effect.delta is not None and effect.margin is None


def changes(effect: Effect) -> dict[str, tuple[str, str]]:
    """The arm's value and its base's, for each key. A tuned key's are in `caveats`."""
    tuned = {pair.partition("=")[0] for each in effect.tuned for pair in each.split()}
    return {
        key: (setting(value), setting(effect.base_settings[key]))
        for key, value in effect.settings.items()
        if key not in tuned and value != effect.base_settings[key]
    }


def comparison(effect: Effect) -> list[str]:
    """Such as "cls against mean", for each key. The key is named unless the step has its name."""
    found = [
        f"{short_key(key)} " * (key != effect.step) + f"{own} against {other}"
        for key, (own, other) in changes(effect).items()
    ]
    return found or [f"{effect.arm} against its base"]


def caveats(row: Effect, history: History) -> Iterator[str]:
    if row.tasks and row.tasks != list(history.launch.terms):
        yield f"scored on {', '.join(row.tasks)} only"
    if row.tuned:
        yield f"tuned to {' / '.join(row.tuned)}, its base to {' / '.join(row.base_tuned)}"
    for count, side in ((row.diverged, "the arm"), (row.base_diverged, "its base")):
        if count:
            unit = "trials" if history.launch.folds > 1 else "seeds"
            yield f"{count} of {row.trials or row.seeds} {unit} of {side} diverged"
    # An effect may come from how much each side trained, whatever the arm was meant to test.
    for task, each in task_effects(row, history).items():
        own, other = each.examples or 0, each.base_examples or 0
        if own and other and abs(own - other) > _EQUAL_EXAMPLES * max(own, other):
            yield f"it trained on {own:,} examples of {task}, its base on {other:,}"
