"""The arms of a first ablation."""

from collections.abc import Mapping
from typing import Any

from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.task import Task
from orchestrator.cli.draft.loading import Loaded

RANKING_LOSSES = ("bce", "listwise")
_MOST_ARMS_OF_A_STEP = 3
_UNEVEN = 1.5  # the largest class's rows over the smallest's
_FEWEST_TO_WEIGH = 10  # rows of a class; `balanced` gives it as much weight as any other

Arms = dict[str, dict[str, Any]]


def pools(tasks: Mapping[str, Loaded]) -> bool:
    kinds = [KINDS[spec.kind] for each in tasks.values() for spec in each.specs]
    return not kinds or any("pooling" not in kind.ignores for kind in kinds)


def ranking_losses(tasks: Mapping[str, Loaded]) -> list[str]:
    """Their keys."""
    return [f"per_task.{name}.loss" for name, own in tasks.items() if own.is_of_kind("ranking")]


def steps_for(tasks: Mapping[str, Loaded], has_corpus: bool) -> dict[str, Arms]:
    """`tasks` are those in the score."""
    has_pairs = any(len(spec.text) == 2 for each in tasks.values() for spec in each.specs)
    smallest = sorted(tasks, key=lambda name: tasks[name].workload.rows)
    alone = smallest[:_MOST_ARMS_OF_A_STEP] if len(tasks) > 1 else []
    rankings = ranking_losses(tasks)
    steps: dict[str, Arms] = {
        # Both poolings and losses, as the search's winner may have either.
        "pooling": {name: {"pooling": name} for name in ("cls", "mean") if pools(tasks)},
        "loss": {name: dict.fromkeys(rankings, name) for name in RANKING_LOSSES if rankings},
        "head": {"two_layers": {"head_layers": 2}},
        "pairs": {"encoded_apart": {"pair": "enhanced"}} if has_pairs else {},
        "class_weights": _weights_arms(tasks),
        "mlm": {"without": {"pretrain_tasks": None}} if has_corpus else {},
        "alone": {name: {"train_tasks": [name]} for name in tasks if name in alone},
    }
    return {step: arms for step, arms in steps.items() if arms}


def count_configurations(steps: Mapping[str, Arms]) -> int:
    """With the base, which is one of the poolings and one of the losses."""
    return 1 + sum(len(arms) - (step in ("pooling", "loss")) for step, arms in steps.items())


def _weights_arms(tasks: Mapping[str, Loaded]) -> Arms:
    arms: Arms = {}
    if any(spec.class_weights for each in tasks.values() for spec in each.specs):
        arms["none"] = {"class_weights": "none"}
    if uneven := [
        name
        for name, each in tasks.items()
        if each.tasks and len(each.tasks) == len(each.specs) and all(map(_may_gain, each.tasks))
    ]:
        arms["balanced"] = {f"per_task.{name}.class_weights": "balanced" for name in uneven}
    return arms


def _may_gain(task: Task) -> bool:
    """From class weights that it does not have. Tags are always uneven, and spans need none."""
    counts = task.class_counts.counts
    if task.labels.weights or not counts.size or task.kind.layout == "words":
        return False
    return bool(_FEWEST_TO_WEIGH <= counts.min() <= counts.max() / _UNEVEN)
