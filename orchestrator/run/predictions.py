"""Dev predictions as a run folder keeps them, with the rows that they are for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

import numpy as np

from mtmodel.common.errors import DamagedFile
from mtmodel.tasks.kind import Predictions
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Config, History
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Pooled, Role, Scored
from orchestrator.run.rounds import counted_epochs, rounds_of
from orchestrator.stats.dev_set import DevSet, score_measure


@dataclass(frozen=True)
class HeldOut:
    """One task's predictions, each by a model that did not train on its row."""

    rows: np.ndarray  # their numbers among the task's dev rows, ascending
    predictions: Predictions


def held_out(
    folder: RunFolder, history: History, epochs: Sequence[Scored], dev: Mapping[str, DevSet]
) -> dict[str, HeldOut]:
    """Of epochs of different folds. Empty if any predictions are gone or cut short."""
    folds = [history.trials[each.trial].fold for each in epochs]
    with suppress(FileNotFoundError, DamagedFile):
        found = [folder.trial(each.trial).predictions(each.epoch) for each in epochs]
        return {
            task: _joined(list(map(dev[task].rows_of_fold, folds)), [own[task] for own in found])
            for task in (found[0] if found and dev else ())
        }
    return {}


def held_out_probabilities(
    folder: RunFolder, history: History, epochs: Sequence[Scored], task: str, dev: DevSet
) -> np.ndarray | None:
    """For the rows that `held_out` gives. None unless each of the epochs has them."""
    rows, parts = [], []
    for each in epochs:
        if (own := folder.trial(each.trial).probabilities(each.epoch, task)) is None:
            return None
        rows.append(dev.rows_of_fold(history.trials[each.trial].fold))
        parts.append(own)
    return np.concatenate(parts)[np.argsort(np.concatenate(rows))]


def mean_score(
    folder: RunFolder, history: History, epochs: Sequence[Scored], dev: Mapping[str, DevSet]
) -> np.ndarray | None:
    """The measure of the mean score of rounds, one after another. None without predictions."""
    formula, folds, measures = history.formula, history.launch.folds, []
    for at in range(0, len(epochs), folds):
        if not (own := held_out(folder, history, epochs[at : at + folds], dev)):
            return None
        tasks = {
            task: dev[task].at(own[task].rows).whole_measure(own[task].predictions.values)
            for task in formula.terms
        }
        measures.append(score_measure(tasks, formula))
    return np.asarray(np.mean(measures, axis=0))


def score_rounds(
    folder: RunFolder, ledger: Ledger, config: Config, dev: Mapping[str, DevSet]
) -> None:
    """Records each whole round's metrics on all its rows, which the folds' mean is not for F1."""
    history, folds = ledger.history, ledger.history.launch.folds
    for role in get_args(Role) if folds > 1 else ():
        for trials in rounds_of(config, role, folds):
            is_new = len(trials) == folds and trials[0].seed not in config.rounds
            if is_new and (own := held_out(folder, history, counted_epochs(trials), dev)):
                values = {task: dev[task].value(e.predictions.values) for task, e in own.items()}
                score = history.formula.over(values)(values)
                ledger.append(Pooled(config.id, trials[0].seed, score, values))


def _joined(rows: list[np.ndarray], parts: list[Predictions]) -> HeldOut:
    every = np.concatenate(rows)
    order, sure = np.argsort(every), [e.confidence for e in parts if e.confidence is not None]
    values = np.concatenate([each.values for each in parts])[order]
    return HeldOut(every[order], Predictions(values, np.concatenate(sure)[order] if sure else None))
