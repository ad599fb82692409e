"""Scores on the tasks' test files, which are taken only once a run has finished."""

import tempfile

from mtmodel.common.storage import Location
from mtmodel.inference.predictor import Predictor
from mtmodel.inference.standing import SplitFacts
from mtmodel.tasks.task import Split, Task
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Config, History, Trial
from orchestrator.run.ledger import Ledger
from orchestrator.run.models import configs_to_test, export_trial, kept_seed
from orchestrator.run.records import Tested


def score_arms(folder: RunFolder, ledger: Ledger, plan: Plan) -> None:
    """Each has one try at the test rows, whatever seeds it gets later."""
    history = ledger.history
    for config in configs_to_test(history):
        if (kept := kept_seed(folder, history, config)) and is_untested(config, history, plan):
            with tempfile.TemporaryDirectory() as scratch:
                export_trial(folder, history, kept, Location.of(scratch))
                score_model(Location.of(scratch), ledger, plan, kept)


def is_untested(config: Config, history: History, plan: Plan) -> bool:
    last, splits = history.tests.get(config.id), _test_splits(plan, config)
    return (last.data if last else {}) != {name: e.fingerprint for name, e in splits.items()}


def score_model(model_folder: Location, ledger: Ledger, plan: Plan, trial: Trial) -> bool:
    """Whether there was anything new to score."""
    splits = _test_splits(plan, ledger.history.configs[trial.config])
    hashes = {name: split.fingerprint for name, split in splits.items()}
    facts = {name: facts_of_test(plan.tasks[name]) for name in splits}
    last = ledger.history.tests.get(trial.config)
    if not splits or (last and (last.trial, last.data, last.facts) == (trial.id, hashes, facts)):
        return False
    model = Predictor(model_folder)
    scores = {name: model.score(name, split) for name, split in splits.items()}
    ledger.append(Tested(trial.id, scores, hashes, facts))
    return True


def _test_splits(plan: Plan, config: Config) -> dict[str, Split]:
    tasks = {name: plan.tasks[name] for name in plan.sweep.tasks_of(config.settings)}
    return {name: task.test for name, task in tasks.items() if task.test}


def facts_of_test(task: Task) -> SplitFacts:
    assert task.test
    baseline = task.metric.baseline(task.test.targets)
    absent = task.absent_classes(task.test)
    return SplitFacts(len(task.test), baseline, task.test.overlap, task.test_rows_in_dev(), absent)
