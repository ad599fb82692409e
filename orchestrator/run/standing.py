"""A run's baselines and overlap, and whether a trial beats a constant guess."""

from dataclasses import replace

from mtmodel.common.errors import DamagedFile
from mtmodel.inference.standing import SplitFacts, Standing
from mtmodel.tasks.kinds import KINDS
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History, Trial
from orchestrator.run.predictions import held_out
from orchestrator.run.ranking import winner_of
from orchestrator.run.records import Tested
from orchestrator.run.rounds import round_of
from orchestrator.run.tables import tasks_of
from orchestrator.stats.baselines import shortfalls
from orchestrator.stats.dev_set import DevSet

_REMEDY = "Run the sweep's command again to add them."


def dev_sets(folder: RunFolder, history: History) -> dict[str, DevSet]:
    """Of the scored tasks; empty if the folder has lost the rows of any."""
    sets = {}
    try:
        for task in tasks_of(history):
            rows = DevRows.read(folder.dev_rows(task))
            metric = KINDS[rows.kind].metrics[history.launch.data[task]["metric"]]
            sets[task] = DevSet(metric, rows.targets, rows.blocks, rows.folds)
    except (FileNotFoundError, DamagedFile):
        return {}
    return sets


def baselines_of(dev: dict[str, DevSet]) -> dict[str, float]:
    return {task: each.metric.baseline(each.targets) for task, each in dev.items()}


def winners_standing(folder: RunFolder, history: History) -> Standing:
    winner = winner_of(history)
    tested = history.tests.get(winner.config) if winner else None
    return _with_test(_dev_standing(folder, history, winner), tested)


def trials_standing(folder: RunFolder, history: History, trial: Trial) -> Standing:
    standing, tested = _dev_standing(folder, history, trial), history.tests.get(trial.config)
    return _with_test(standing, tested) if tested and tested.trial == trial.id else standing


def _dev_standing(folder: RunFolder, history: History, trial: Trial | None) -> Standing:
    if not history.launches:
        return Standing()
    if not (dev := dev_sets(folder, history)):
        return Standing(unknown=[f"The dev rows are gone, and with them the baselines. {_REMEDY}"])
    data, baselines, found, unknown = history.launch.data, baselines_of(dev), [], []
    if any("dev_in_train" not in each for each in data.values()):
        unknown.append(f"This run has no counts of the dev rows that are in train too. {_REMEDY}")
    if trial and trial.best:
        if own := held_out(folder, history, round_of(trial, history), dev):
            # Every epoch of every trial had its chance to be picked.
            candidates = sum(len(each.epochs) for each in history.trials.values())
            predictions = {task: each.predictions.values for task, each in own.items()}
            scored = {task: dev[task].at(each.rows) for task, each in own.items()}
            found = shortfalls(predictions, scored, history.formula, candidates)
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


def _with_test(standing: Standing, tested: Tested | None) -> Standing:
    if tested is None:
        return standing
    scores, facts = tested.scores, tested.facts
    lacking = [] if facts else [f"This run has no baselines or overlap of its test rows. {_REMEDY}"]
    return replace(standing, test_scores=scores, test=facts, unknown=standing.unknown + lacking)
