"""A run's baselines and overlap, and whether a trial beats a constant guess."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mtmodel.common.errors import DamagedFile
from mtmodel.inference.standing import SplitFacts, Standing
from mtmodel.tasks.kinds import KINDS
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.ranking import winner_of, winners_test_scores
from orchestrator.run.records import Scored
from orchestrator.run.tables import tasks_of
from orchestrator.stats.baselines import shortfalls
from orchestrator.stats.halves import DevSet

_REMEDY = "Run the sweep's command again to add them."


def dev_sets(folder: RunFolder, history: History) -> dict[str, DevSet]:
    """Of the scored tasks; empty if the folder has lost the rows of any."""
    sets = {}
    try:
        for task in tasks_of(history):
            rows = DevRows.read(folder.dev_rows(task))
            metric = KINDS[rows.kind].metrics[history.launch.data[task]["metric"]]
            sets[task] = DevSet(metric, rows.targets, rows.blocks)
    except (FileNotFoundError, DamagedFile):
        return {}
    return sets


def dev_predictions(folder: RunFolder, epoch: Scored) -> dict[str, np.ndarray]:
    """Empty if they are gone or cut short."""
    with suppress(FileNotFoundError, DamagedFile):
        found = folder.trial(epoch.trial).predictions(epoch.epoch)
        return {task: each.values for task, each in found.items()}
    return {}


def baselines_of(dev: dict[str, DevSet]) -> dict[str, float]:
    return {task: each.metric.baseline(each.targets) for task, each in dev.items()}


def winners_standing(folder: RunFolder, history: History) -> Standing:
    standing = _dev_standing(folder, history, winner_of(history))
    return _with_test(standing, history) if winners_test_scores(history) else standing


def trials_standing(folder: RunFolder, history: History, trial: Trial) -> Standing:
    standing = _dev_standing(folder, history, trial)
    is_tested = winners_test_scores(history) and history.tested and history.tested.trial == trial.id
    return _with_test(standing, history) if is_tested else standing


def _dev_standing(folder: RunFolder, history: History, trial: Trial | None) -> Standing:
    if not history.launches:
        return Standing()
    if not (dev := dev_sets(folder, history)):
        return Standing(unknown=[f"The dev rows are gone, and with them the baselines. {_REMEDY}"])
    data, baselines, found, unknown = history.launch.data, baselines_of(dev), [], []
    if any("dev_in_train" not in each for each in data.values()):
        unknown.append(f"This run has no counts of the dev rows that are in train too. {_REMEDY}")
    if trial and trial.best:
        if predictions := dev_predictions(folder, trial.best):
            # Every epoch of every trial had its chance to be picked.
            candidates = sum(len(each.epochs) for each in history.trials.values())
            found = shortfalls(predictions, dev, history.formula, candidates)
        else:
            unknown.append("The dev predictions are gone, so no test against the guess was made.")
    facts = {
        task: SplitFacts(
            data[task]["dev_rows"],
            baseline,
            data[task].get("dev_in_train", 0),
            absent=data[task].get("absent_from_dev", []),
        )
        for task, baseline in baselines.items()
    }
    return Standing(facts, history.formula(baselines), found, unknown=unknown)


def _with_test(standing: Standing, history: History) -> Standing:
    assert history.tested
    scores, facts = history.tested.scores, history.tested.facts
    lacking = [] if facts else [f"This run has no baselines or overlap of its test rows. {_REMEDY}"]
    return replace(standing, test_scores=scores, test=facts, unknown=standing.unknown + lacking)
