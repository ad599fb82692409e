"""Walks an ablation's steps: which trials they need, and what the finished ones say."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.tasks.metrics import metric_for
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Judged, Proposed
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest, make_proposal
from orchestrator.spec.space import Values, label
from orchestrator.stats.effects import SCORE, Comparison, Family, Seed, compare
from orchestrator.stats.halves import HALVES, DevSet, SplitHalfScores
from orchestrator.stats.score import ScoreFormula

Rows = list[dict[str, Any]]


@dataclass
class _Match:
    """An arm and its base."""

    step: str
    arm: str
    tasks: list[str] = field(default_factory=list)
    is_base: bool = False
    is_open: bool = False  # it waits for trials
    comparison: Comparison | None = None
    details: dict[str, Any] = field(default_factory=dict)


class AblationQueue(TrialQueue):
    def __init__(
        self, plan: Plan, folder: RunFolder, ledger: Ledger, attempts: Attempts, precision: str
    ) -> None:
        assert plan.sweep.ablation
        self._plan, self._ablation, self._folder = plan, plan.sweep.ablation, folder
        self._ledger, self._attempts, self._precision = ledger, attempts, precision
        self._dev = {
            name: DevSet(
                metric_for(task.spec.metric_name, task.labels.is_multilabel),
                task.dev.targets,
                task.dev.blocks,
            )
            for name, task in plan.tasks.items()
        }
        self._memory: dict[str, Any] = {}
        # A verdict never goes back to fewer seeds than it has had.
        seeds, judged = plan.sweep.seeds, (row.get("seeds", 0) for row in ledger.history.effects)
        self._seeds = range(seeds[0], seeds[0] + max([len(seeds), *judged]))
        self.trial_ended()

    def next_due(self) -> TrialRequest | None:
        return next(filter(self._attempts.is_due, self._wanted.values()), None)

    def trials_unstarted(self) -> float:
        unknown = max(self._plan.trials - len(self._wanted), 0) * (not self._knows_all)
        return unknown + sum(map(self._attempts.is_due, self._wanted.values()))

    def trial_ended(self) -> None:
        self._wanted: dict[tuple[str, int], TrialRequest] = {}
        self._knows_all = True
        ablation, base = self._ablation, Values()
        matches: list[_Match] = []
        rows: Rows = []
        for step, arms in ablation.steps.items():
            own = [self._match(step, arm, base, base | settings) for arm, settings in arms.items()]
            if ablation.carry != "better":
                matches += own
                base = base | arms.get(ablation.carry.get(step, ""), {})
                continue
            if any(match.is_open for match in own):
                self._knows_all = False
                break
            # A verdict that is acted on must be final, so each step has its own share of errors.
            judged = _judge(own, len(arms) / len(ablation.arms))
            carried = self._best_of(judged, base)
            rows += [row | {"is_carried": row["arm"] == carried} for row in judged]
            base = base | arms.get(carried, {})
        if ablation.carry != "better":
            path = ablation.carry
            rows = [r | {"is_carried": path.get(r["step"]) == r["arm"]} for r in _judge(matches, 1)]
        if (rows := self._with_earlier(rows)) != self._ledger.history.effects:
            self._ledger.append(Judged(rows))

    def _with_earlier(self, rows: Rows) -> Rows:
        """While more seeds train, an arm keeps its verdict from fewer, unless its base changes."""
        earlier, merged = self._ledger.history.effects, []
        for step, arms in self._ablation.steps.items():
            new, old = ([row for row in each if row["step"] == step] for each in (rows, earlier))
            for arm in arms:
                own, former = ([row for row in each if row["arm"] == arm] for each in (new, old))
                merged += own or former
            carried = [{row["arm"] for row in each if row["is_carried"]} for each in (new, old)]
            if self._ablation.carry == "better" and new and carried[0] != carried[1]:
                earlier = []
        return merged

    def _best_of(self, rows: Rows, base: Values) -> str:
        """An arm that leaves out a task has been judged on fewer, so it is never carried."""
        better = [row for row in rows if row["metric"] == SCORE and row["verdict"] == "better"]
        whole = [
            row for row in better if row["tasks"] == ",".join(self._candidates(base)[0].scored_on)
        ]
        return str(max(whole, key=lambda row: row["delta"])["arm"]) if whole else ""

    def _match(self, step: str, arm: str, base: Values, changed: Values) -> _Match:
        match = _Match(step, arm)
        try:
            sides = [self._candidates(base), self._candidates(changed)]
        except ImpossibleSettings as error:  # on the base that the ladder has come to
            match.details["note"] = f"not run: {error}"
            return match
        trained = [self._plan.sweep.tasks_of(side[0].settings) for side in sides]
        match.tasks = [task for task in trained[0] if task in trained[1]]
        formula = self._plan.formula.over(match.tasks)
        if not formula.terms:
            match.details["note"] = "not run: it shares no scored task with its base"
            return match
        match.is_base = [each.config for each in sides[0]] == [each.config for each in sides[1]]
        chosen = [self._tuned(side, formula) for side in sides]
        if any(self._has_failed_tuning(side) for side in sides):
            match.details["note"] = "not run: a tuning trial failed; the next launch tries again"
            return match
        seeds = self._seeds
        ended = [
            self._want(TrialRequest(p, s, "ranked")) for side in chosen for p in side for s in seeds
        ]
        match.is_open = not all(chosen) or not all(ended)
        if match.is_open:
            return match
        match.details["tasks"] = ",".join(formula.terms)
        for prefix, side in zip(("base_", ""), chosen, strict=True):
            match.details[f"{prefix}configs"] = ",".join(dict.fromkeys(p.config for p in side))
            match.details[f"{prefix}tuned"] = " / ".join(dict.fromkeys(map(self._tuning_of, side)))
        match.comparison = self._remembered(
            ["comparison", [p.config for side in chosen for p in side], match.is_base],
            lambda: self._compare(chosen, match, formula),
        )
        if match.comparison is None:
            match.details["note"] = "no seed has a result on both sides"
        return match

    def _compare(
        self, chosen: list[list[Proposed]], match: _Match, formula: ScoreFormula
    ) -> Comparison | None:
        pairs: list[tuple[Seed, Seed]] = []
        for seed in self._seeds:
            base, arm = (
                [trial for proposal in side if (trial := self._split_half(proposal, seed))]
                for side in chosen
            )
            if len(base) == len(arm) == len(HALVES):  # a failure says nothing of the settings
                pairs.append((base, arm))
        return compare(pairs, match.tasks, formula, self._dev, match.is_base) if pairs else None

    def _tuned(self, candidates: list[Proposed], formula: ScoreFormula) -> list[Proposed]:
        """For each half, the candidate that the other half prefers; none while that is open."""
        if len(candidates) == 1:
            return candidates * len(HALVES)
        seed = self._plan.sweep.tuning_seed
        ended = [self._want(TrialRequest(each, seed, "tuning")) for each in candidates]
        if not all(ended):
            self._knows_all = False
            return []

        def choose() -> list[Proposed]:
            trials = [self._split_half(each, seed) or SplitHalfScores([]) for each in candidates]
            scores = [[each.best_score(formula, 1 - half) for each in trials] for half in HALVES]
            return [candidates[int(np.argmax(own))] for own in scores]

        key = ["choice", [each.config for each in candidates], [*formula.terms]]
        return list(self._remembered(key, choose))

    def _has_failed_tuning(self, candidates: list[Proposed]) -> bool:
        """Without that candidate, this side would have had a smaller budget."""
        wanted = [TrialRequest(each, self._plan.sweep.tuning_seed, "tuning") for each in candidates]
        trials = [
            self._attempts.trial_of(each) for each in wanted if self._attempts.has_ended(each)
        ]
        return len(candidates) > 1 and any(each and each.status == "failed" for each in trials)

    def _candidates(self, changes: Values) -> list[Proposed]:
        def propose() -> list[Proposed]:
            points = self._plan.ablation_points(changes)
            return [make_proposal(self._plan, point, self._precision) for point in points]

        return list(self._remembered(["candidates", changes], propose))

    def _tuning_of(self, proposal: Proposed) -> str:
        keys = [each.key for each in self._ablation.tuned]
        return " ".join(f"{key}={label(proposal.point[key])}" for key in keys)

    def _want(self, wanted: TrialRequest) -> bool:
        """Whether it has ended."""
        self._wanted.setdefault((wanted.proposal.config, wanted.seed), wanted)
        return self._attempts.has_ended(wanted)

    def _split_half(self, proposal: Proposed, seed: int) -> SplitHalfScores | None:
        trial = self._ledger.history.configs[proposal.config].trials[seed]
        if trial.status != "complete":
            return SplitHalfScores([]) if trial.status == "diverged" else None
        files = self._folder.trial(trial.id)
        epochs = [files.predictions(each.epoch) for each in trial.epochs]
        return SplitHalfScores.of(
            [{task: own[task].values for task in own} for own in epochs], self._dev
        )

    def _remembered(self, key: object, make: Callable[[], Any]) -> Any:
        """A trial that has ended does not change within a launch."""
        if (text := json.dumps(key, sort_keys=True)) not in self._memory:
            self._memory[text] = make()
        return self._memory[text]


def _judge(matches: list[_Match], share: float) -> Rows:
    """The rows of those that have ended; the open ones count in the family all the same."""
    real = [each for each in matches if (each.is_open or each.comparison) and not each.is_base]
    family = Family(len(real), sum(len(each.tasks) for each in real), share)
    judged = iter(family.judge([each.comparison for each in matches if each.comparison]))
    return [
        {"step": match.step, "arm": match.arm} | row | match.details
        for match in matches
        if not match.is_open
        for row in (next(judged) if match.comparison else [{"metric": SCORE, "verdict": "unclear"}])
    ]
