"""How far one configuration's score is from another's, in one run or in two."""

from dataclasses import dataclass

import numpy as np

from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.predictions import mean_score
from orchestrator.run.ranking import ConfigResult
from orchestrator.stats.dev_set import DevSet
from orchestrator.stats.effects import Design


@dataclass(frozen=True)
class Contender:
    folder: RunFolder
    history: History
    result: ConfigResult


@dataclass(frozen=True)
class Gap:
    value: float
    dev_noise: float | None  # its 95% margin from the dev rows alone; None without predictions
    is_confirmed: bool  # it is between the scores on fresh seeds


def gap_between(first: Contender, second: Contender, dev: dict[str, DevSet]) -> Gap:
    """The first minus the second. Both have a score by one formula, on the rows of `dev`."""
    is_confirmed = bool(first.result.confirming and second.result.confirming)
    scores, measures = [], []
    for each in (first, second):
        epochs = each.result.confirming if is_confirmed else each.result.counted
        scores.append((each.result.confirmed if is_confirmed else each.result.score) or 0.0)
        measures.append(mean_score(each.folder, each.history, epochs, dev))
    (one, other), noise = measures, None
    if one is not None and other is not None:
        folds = first.history.launch.folds
        dependence = Design(folds, shares_train_rows=folds > 1).dependence
        noise = 1.96 * float(np.linalg.norm((one - other)[1:]) * np.sqrt(dependence))
    return Gap(scores[0] - scores[1], noise, is_confirmed)


def why_incomparable(first: History, second: History) -> list[str]:
    """What makes two runs' scores mean different things; empty if nothing does."""
    one, other, reasons = first.launch, second.launch, []
    for task in (task for task in one.terms if task in other.terms):
        metrics = [each.data[task]["metric"] for each in (one, other)]
        if metrics[0] != metrics[1]:
            reasons.append(f"the metric of {task} is {metrics[0]} against {metrics[1]}")
    if one.folds != other.folds:  # which the data's hashes then do too
        reasons.append(f"search.folds is {one.folds} against {other.folds}")
    elif tasks := [
        task
        for task in one.terms
        if task in other.terms and one.data[task]["hash"] != other.data[task]["hash"]
    ]:
        reasons.append(f"the train or dev rows of {', '.join(tasks)} differ")
    if _weights(first) != _weights(second):
        reasons.append(f"the score is {first.formula} against {second.formula}")
    return reasons


def _weights(history: History) -> dict[str, tuple[float, ...]]:
    """Weights of 2 and 2 mean what 1 and 1 do."""
    formula = history.formula
    return {
        task: (round(formula.shares[task], 12), term.slope, term.offset)
        for task, term in formula.terms.items()
    }
