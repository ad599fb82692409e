"""Which tasks can take each `class_weights` and `threshold` that a sweep sets."""

from collections.abc import Iterator, Mapping
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.config.label_keys import LABEL_KEYS, why_not_for
from mtmodel.tasks.task import Task
from orchestrator.spec.space import Choice, label
from orchestrator.spec.sweep import Sweep


def require_takers(sweep: Sweep, tasks: Mapping[str, Task]) -> None:
    """Over the whole sweep, since one arm may well train only tasks that have no classes."""
    for section, key, value in _settings(sweep):
        reasons = _reasons(sweep, tasks, key, value)
        if reasons and all(reasons.values()):
            lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
            who = "no trained task can" if key in LABEL_KEYS else "its task cannot"
            raise InputError(
                f"{section}.{key}: {who} take {label(value)}. Change it, or remove it.{lines}"
            )


def passed_over(sweep: Sweep, tasks: Mapping[str, Task]) -> list[str]:
    """A note for each task with classes that a general key leaves as it is."""
    found = (
        (key, name)
        for _, key, value in _settings(sweep)
        for name, reason in _reasons(sweep, tasks, key, value).items()
        if reason and key in tasks[name].kind.keys
    )
    return [
        f"{name} keeps its own `{key}` wherever the sweep's does not suit its labels."
        for key, name in dict.fromkeys(found)
    ]


def _reasons(
    sweep: Sweep, tasks: Mapping[str, Task], key: str, value: Any
) -> dict[str, str | None]:
    """For each trained task that the key is meant for, why it cannot take the value."""
    trained = {name for own in sweep.values_of("train_tasks") for name in own or tasks}
    trained |= {name for own in sweep.values_of("pretrain_tasks") for name in own or ()}
    *owner, name = key.split(".")
    meant = (task for task in tasks if task in trained and owner in ([], ["per_task", task]))
    return {task: why_not_for(tasks[task], name, value) for task in meant}


def _settings(sweep: Sweep) -> Iterator[tuple[str, str, Any]]:
    """Each with its section. A range stands here by its ends."""
    fixed = (each for each in sweep.trial.items() if not sweep.space.always_sets(each[0]))
    found = [("trial", key, [value]) for key, value in fixed]
    for each in sweep.space.everywhere():
        values = each.values if isinstance(each, Choice) else [each.low, each.high]
        found.append(("space", each.key, values))
    if ablation := sweep.ablation:
        found += [("ablation.tune", each.key, each.values) for each in ablation.tuned]
        found += [
            (f"ablation.steps.{step}.{arm}", key, [value])
            for step, arms in ablation.steps.items()
            for arm, settings in arms.items()
            for key, value in settings.items()
        ]
    for section, key, values in found:
        if key in LABEL_KEYS or (key.startswith("per_task.") and key.split(".")[2] in LABEL_KEYS):
            yield from ((section, key, value) for value in values)
