"""How often an ablation says something false, on simulated dev predictions whose truth is known.

Each study goes through the product's own folds, tuning, looks, stopping and verdicts. It is false
if any interval that it ever shows, of the score or of a task, misses the truth.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import special

from mtmodel.common.hashing import generator_from
from mtmodel.tasks.kind import Predictions
from orchestrator.plan.plan import Plan, make_plan
from orchestrator.run.history import History
from orchestrator.run.records import Scored, Started
from orchestrator.schedule.ablation import AblationQueue
from orchestrator.schedule.trial_queue import Attempts, TrialRequest
from orchestrator.spec.ablation import DEFAULT_MARGIN
from orchestrator.spec.sweep import load_sweep

ENCODER = "google/bert_uncased_L-2_H-128_A-2"  # only its shape is read
ROWS = 1000  # that are scored, of each task
BASE_SKILL = 0.6
ARMS = {
    "a": {"head_layers": 2},
    "b": {"warmup": 0.5},
    "c": {"clip": 2.0},
    "d": {"weight_decay": 0.5},
}


@dataclass(frozen=True)
class Noise:
    seed: float  # a trial's luck with all rows, in the score
    config_row: float  # a configuration's luck with a row, beside a difficulty of 1
    seed_row: float  # a trial's luck with a row


NOISES = {
    "seeds": Noise(0.015, 0.02, 0.1),
    "mixed": Noise(0.005, 0.1, 0.3),
    "dev rows": Noise(0.001, 0.4, 0.1),
}


@dataclass(frozen=True)
class Scenario:
    studies: int  # with no effect, and as many with effects at the margin
    keys: tuple[str, ...] = ()  # as for --set
    returns: tuple[str, ...] = ()  # one more launch with each of these
    is_skewed: bool = False


TUNE = ("ablation.tune.lr={times: [0.5, 1, 2]}", "trial.epochs=2")
RAISED = ("search.max_seeds=12", "search.max_seeds=30")
SCENARIOS = {
    "the defaults": Scenario(450),
    "skewed seeds": Scenario(600, is_skewed=True),
    "`tune`, two epochs": Scenario(240, TUNE),
    "five folds": Scenario(450, ("search.folds=5",)),
    "five folds, six rounds": Scenario(120, ("search.folds=5", "search.seeds=6")),
    "`max_seeds` 6, 12, 30": Scenario(240, ("search.max_seeds=6",), RAISED),
    "`seeds` 2 to 12, one by one": Scenario(
        150, ("search.seeds=2",), tuple(f"search.seeds={count}" for count in range(3, 13))
    ),
    "`carry: better`": Scenario(300, ("ablation.carry=better",)),
    "skew, `tune`, folds, a raised cap": Scenario(
        150, (*TUNE, "search.folds=5", "search.max_seeds=1"), ("search.max_seeds=4",), True
    ),
}


def plans_for(scenario: Scenario, encoder: str = ENCODER, rows: int = ROWS) -> list[Plan]:
    """One for each launch. One task has an accuracy, and the other a mean absolute error."""
    steps = {"one": {arm: ARMS[arm] for arm in "ab"}, "two": {arm: ARMS[arm] for arm in "cd"}}
    sweep = {"tasks": "tasks.yaml", "trial": {"encoder": encoder, "epochs": 1}}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tasks = {}
        for task, metric in (("classification", "accuracy"), ("regression", "mae")):
            lines = (f"{task} {row},{row % 2}\n" for row in range(rows))
            (folder / f"{task}.csv").write_text("text,label\n" + "".join(lines))
            tasks[task] = {"kind": task, "metric": metric, "text": "text", "label": "label"}
            tasks[task]["train"] = f"{task}.csv"
            if "search.folds=5" not in scenario.keys:  # nothing is trained
                tasks[task] |= {"dev": f"{task}.csv", "overlap": "keep"}
        (folder / "tasks.yaml").write_text(json.dumps(tasks))
        (folder / "study.yaml").write_text(json.dumps(sweep | {"ablation": {"steps": steps}}))
        launches = [scenario.keys, *((*scenario.keys, each) for each in scenario.returns)]
        return [make_plan(load_sweep(str(folder / "study.yaml"), keys)) for keys in launches]


@dataclass
class Study:
    """Stands in for the workers, the run folder and its ledger."""

    number: int
    noise: Noise
    gain: float  # of each arm over its base, in the score
    is_skewed: bool = False
    history: History = field(default_factory=History)
    shown: list = field(default_factory=list)  # every effect, at every look

    def __post_init__(self) -> None:
        self._random = generator_from(self.number, str(self.noise), str(self.gain))
        self._rows: dict[tuple, np.ndarray] = {}
        self._predictions: dict[str, dict[int, dict[str, Predictions]]] = {}

    def launch(self, plan: Plan) -> "Study":
        self._plan = plan
        queue = AblationQueue(plan, self, self, Attempts(self.history), "fp32")
        while queue.has_work():
            while due := queue.next_due():
                self._train(due)
            queue.trial_ended()
        return self

    def append(self, record) -> None:
        self.history.apply(record, datetime.now())
        self.shown += getattr(record, "effects", [])

    def trial(self, trial_id: str) -> "_Files":
        return _Files(self._predictions[trial_id])

    @property
    def is_false(self) -> bool:
        for each in self.shown:
            unit = each.margin / DEFAULT_MARGIN * (-1 if each.metric == "regression" else 1)
            if not each.low <= self.gain * unit <= each.high:
                return True
        return False

    def _train(self, due: TrialRequest) -> None:
        config, settings, folds = (
            due.proposal.config,
            due.proposal.settings,
            self._plan.sweep.search.folds,
        )
        trial_id, epochs = f"{config}-{due.seed}", settings["epochs"]
        fold = due.seed % folds if folds > 1 else None
        if config not in self.history.configs:
            self.append(due.proposal)
        self.append(Started(trial_id, config, due.seed, due.role, epochs, 0, 0, fold))
        arms = sum(own.items() <= settings.items() for own in ARMS.values())
        skill = BASE_SKILL + arms * self.gain + self._luck(arms)
        self._predictions[trial_id] = {}
        for epoch in range(1, epochs + 1):
            own = {
                task: self._predict(task, (config, epoch), skill, fold) for task in self._plan.tasks
            }
            self._predictions[trial_id][epoch] = own
            status = "complete" if epoch == epochs else "running"
            self.append(Scored(trial_id, epoch, 0, {}, {}, {}, 0, [], {}, status))

    def _luck(self, arms: int) -> float:
        """If skewed, it is exponential and twice as large in an arm, and 1% of trials collapse."""
        if not self.is_skewed:
            return self.noise.seed * self._random.normal()
        collapse = 0.2 * (0.01 - (self._random.random() < 0.01))
        return self.noise.seed * (1 - self._random.exponential()) * (2 if arms else 1) + collapse

    def _predict(self, name: str, config: tuple, skill: float, fold: int | None) -> Predictions:
        """A row is right with the chance `skill`, so that each task's expected score is that."""
        task, noise = self._plan.tasks[name], self.noise
        spread = np.sqrt(1 + noise.config_row**2 + noise.seed_row**2)

        def hardness(*key: object) -> np.ndarray:
            return self._of_rows(name) + noise.config_row * self._of_rows(name, *key)

        rows = np.ones(len(task.dev), bool) if fold is None else task.folds == fold
        if fold is not None:  # the train rows bring a configuration as much luck as the dev rows
            one, other = (
                special.ndtr(
                    (spread * special.ndtri(BASE_SKILL) - hardness(*config, draw)) / noise.seed_row
                )
                for draw in (1, 2)
            )
            skill += (one - other)[~rows].mean() / np.sqrt(2)
        luck = noise.seed_row * self._random.normal(size=len(rows))
        is_wrong = (hardness(*config) + luck > spread * special.ndtri(np.clip(skill, 0, 1)))[rows]
        targets = task.dev.targets[rows]
        if name == "classification":
            return Predictions(np.where(is_wrong, 1 - targets, targets))
        sizes = np.square(self._of_rows(name, "size")[rows]) * task.metric.baseline(
            task.dev.targets
        )
        return Predictions(targets + is_wrong * sizes)

    def _of_rows(self, task: str, *key: object) -> np.ndarray:
        if (task, key) not in self._rows:
            self._rows[task, key] = self._random.normal(size=len(self._plan.tasks[task].dev))
        return self._rows[task, key]


@dataclass(frozen=True)
class _Files:
    epochs: dict[int, dict[str, Predictions]]

    def predictions(self, epoch: int) -> dict[str, Predictions]:
        return self.epochs[epoch]


def simulate(
    scenario: Scenario, plans: list[Plan], noise: Noise, gain: float, count: int
) -> Iterator[Study]:
    for number in range(count):
        study = Study(number, noise, gain, scenario.is_skewed)
        for plan in plans:
            study.launch(plan)
        yield study


def _calibration(times: float) -> None:
    print(f"| study | studies | no effect | at the margin | {' | '.join(NOISES)} |")
    print("|---" * (4 + len(NOISES)) + "|")
    for name, scenario in SCENARIOS.items():
        plans, count = plans_for(scenario), round(times * scenario.studies / len(NOISES))
        false = np.array(
            [
                [e.is_false for e in simulate(scenario, plans, noise, gain, count)]
                for gain in (0, DEFAULT_MARGIN)
                for noise in NOISES.values()
            ]
        ).reshape(2, len(NOISES), count)
        shares = (f"{each:.1%}" for each in [*false.mean(axis=(1, 2)), *false.mean(axis=(0, 2))])
        print(f"| {name} | {false.size:,} | {' | '.join(shares)} |", flush=True)


def _power(count: int) -> None:
    print("\n| true effect | decided | trials | with five folds | trials |\n" + "|---" * 5 + "|")
    plain, folded = SCENARIOS["the defaults"], SCENARIOS["five folds"]
    designs = [(plain, plans_for(plain)), (folded, plans_for(folded, rows=10 * ROWS))]
    for gain in (0, 0.02, 0.04):
        cells = []
        for scenario, plans in designs:
            studies = simulate(scenario, plans, NOISES["mixed"], gain, count)
            arms = [e for study in studies for e in study.history.effects if e.metric == "score"]
            cells.append(f"{fmean(e.verdict == ('better' if gain else 'same') for e in arms):.0%}")
            cells.append(f"{fmean(e.trials for e in arms):.1f}")
        print(f"| {gain} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, default=1, help="a factor on the number of studies")
    times = parser.parse_args().times
    _calibration(times)
    _power(round(30 * times))


if __name__ == "__main__":
    main()
