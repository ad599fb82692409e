"""Which trials an ablation needs, and what the finished ones say about each arm."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from mtmodel.common.errors import ImpossibleSettings
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Effect, Judged, Proposed
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest, make_proposal
from orchestrator.spec.space import Values, label
from orchestrator.stats.effects import Comparison, Family, Seed, compare
from orchestrator.stats.halves import HALVES, DevSet, SplitHalfScores
from orchestrator.stats.score import ScoreFormula
from orchestrator.stats.verdict import SCORE

T = TypeVar("T")


@dataclass(frozen=True)
class _ArmState:
    """How far the comparison of an arm with its base has come."""

    effect: Effect  # all but the verdict; or a note on why there can be none
    tasks: list[str] = field(default_factory=list)  # those that both sides train
    equals_base: bool = False
    is_pending: bool = False  # it waits for trials
    comparison: Comparison | None = None


class AblationQueue(TrialQueue):
    def __init__(
        self, plan: Plan, folder: RunFolder, ledger: Ledger, attempts: Attempts, precision: str
    ) -> None:
        assert plan.sweep.ablation
        self._plan, self._ablation, self._folder = plan, plan.sweep.ablation, folder
        self._ledger, self._attempts, self._precision = ledger, attempts, precision
        self._dev = {
            name: DevSet(
                task.metric,
                task.dev.targets,
                task.dev.blocks,
            )
            for name, task in plan.tasks.items()
            if task.metric
        }
        self._cache: dict[str, Any] = {}
        # A verdict never goes back to fewer seeds than it has had.
        seeds, judged = plan.sweep.seeds, (each.seeds or 0 for each in ledger.history.effects)
        self._seeds = range(seeds[0], seeds[0] + max([len(seeds), *judged]))
        self.trial_ended()

    def has_work(self) -> bool:
        return self.next_due() is not None

    def next_due(self) -> TrialRequest | None:
        return next(filter(self._attempts.is_due, self._requests.values()), None)

    def trials_unstarted(self) -> float:
        unknown = max(self._plan.trials - len(self._requests), 0) * (not self._knows_all_trials)
        return unknown + sum(map(self._attempts.is_due, self._requests.values()))

    def trial_ended(self) -> None:
        self._requests: dict[tuple[str, int], TrialRequest] = {}
        self._knows_all_trials = True
        ablation = self._ablation
        states: dict[str, list[_ArmState]] = {}
        effects: list[Effect] = []
        carried = {} if ablation.carry == "better" else ablation.carry

        def pick_winner(step: str, base: Values) -> list[str]:
            if any(each.is_pending for each in states[step]):
                self._knows_all_trials = False
                return []
            # A verdict that is acted on must be final, so each step gets its own share of alpha.
            judged = _judge(states[step], len(states[step]) / len(ablation.arms))
            effects.extend(judged)
            carried[step] = self._best_arm(judged, base)
            return [carried[step]]

        for step, (base,) in ablation.walk(pick_winner):
            states[step] = [self._arm_state(step, arm, base) for arm in ablation.steps[step]]
        if ablation.carry != "better":
            effects = _judge([each for own in states.values() for each in own], 1)
        effects = [dataclasses.replace(e, is_carried=carried.get(e.step) == e.arm) for e in effects]
        if (effects := self._with_earlier(effects)) != self._ledger.history.effects:
            self._ledger.append(Judged(effects))

    def _with_earlier(self, effects: list[Effect]) -> list[Effect]:
        """While more seeds train, an arm keeps its earlier verdict, unless its base has changed."""
        earlier, merged = self._ledger.history.effects, []
        for step, arms in self._ablation.steps.items():
            new, old = ([e for e in each if e.step == step] for each in (effects, earlier))
            for arm in arms:
                own, former = ([e for e in each if e.arm == arm] for each in (new, old))
                merged += own or former
            carried = [{e.arm for e in each if e.is_carried} for each in (new, old)]
            if self._ablation.carry == "better" and new and carried[0] != carried[1]:
                earlier = []
        return merged

    def _best_arm(self, effects: list[Effect], base: Values) -> str:
        """Empty if none beats the base. An arm that leaves out a scored task is never carried."""
        tasks = self._candidates(base)[0].scored_on
        better = [e for e in effects if (e.metric, e.verdict, e.tasks) == (SCORE, "better", tasks)]
        return max(better, key=lambda each: each.delta or 0).arm if better else ""

    def _arm_state(self, step: str, arm: str, base: Values) -> _ArmState:
        """Also requests the trials that the comparison needs."""

        def not_run(reason: object) -> _ArmState:
            return _ArmState(Effect(step=step, arm=arm, note=f"not run: {reason}"))

        try:
            changes = self._ablation.steps[step][arm]
            sides = [self._candidates(base), self._candidates(base | changes)]
        except ImpossibleSettings as error:  # together with the arms carried so far
            return not_run(error)
        trained = [self._plan.sweep.tasks_of(side[0].settings) for side in sides]
        tasks = [task for task in trained[0] if task in trained[1]]
        formula = self._plan.formula.over(tasks)
        if not formula.terms:
            return not_run("it shares no scored task with its base")
        equals_base = _ids(sides[0]) == _ids(sides[1])
        chosen = [self._tuned(side, formula) for side in sides]
        if any(map(self._has_failed_tuning, sides)):
            return not_run("a tuning trial failed; the next launch tries again")
        ended = [
            self._request(TrialRequest(proposal, seed, "ranked"))
            for side in chosen
            for proposal in side
            for seed in self._seeds
        ]
        if not all(chosen) or not all(ended):
            return _ArmState(Effect(step=step, arm=arm), tasks, equals_base, is_pending=True)
        comparison = self._cached(
            ["comparison", *map(_ids, chosen), equals_base],
            lambda: self._compare(chosen, tasks, formula, equals_base),
        )
        effect = Effect(
            step=step,
            arm=arm,
            note=None if comparison else "no seed has a result on both sides",
            tasks=list(formula.terms),
            base_configs=list(dict.fromkeys(_ids(chosen[0]))),
            configs=list(dict.fromkeys(_ids(chosen[1]))),
            base_tuned=self._tuned_values(chosen[0]),
            tuned=self._tuned_values(chosen[1]),
        )
        return _ArmState(effect, tasks, equals_base, comparison=comparison)

    def _compare(
        self, sides: list[list[Proposed]], tasks: list[str], formula: ScoreFormula, is_base: bool
    ) -> Comparison | None:
        pairs: list[tuple[Seed, Seed]] = []
        for seed in self._seeds:
            base, arm = (
                [scores for proposal in side if (scores := self._scores(proposal, seed))]
                for side in sides
            )
            if len(base) == len(arm) == len(HALVES):  # a failure says nothing about the settings
                pairs.append((base, arm))
        return compare(pairs, tasks, formula, self._dev, is_base) if pairs else None

    def _tuned(self, candidates: list[Proposed], formula: ScoreFormula) -> list[Proposed]:
        """For each dev half, the candidate that is best on the other. Empty until that is known."""
        if len(candidates) == 1:
            return candidates * len(HALVES)
        seed = self._plan.sweep.tuning_seed
        ended = [self._request(TrialRequest(each, seed, "tuning")) for each in candidates]
        if not all(ended):
            self._knows_all_trials = False
            return []

        def choose() -> list[Proposed]:
            trials = [self._scores(each, seed) or SplitHalfScores([]) for each in candidates]
            scores = [[each.best_score(formula, 1 - half) for each in trials] for half in HALVES]
            return [candidates[int(np.argmax(own))] for own in scores]

        return self._cached(["choice", _ids(candidates), [*formula.terms]], choose)

    def _has_failed_tuning(self, candidates: list[Proposed]) -> bool:
        """Then this side had fewer candidates than the other, which would be unfair."""
        attempts, seed = self._attempts, self._plan.sweep.tuning_seed
        requests = [TrialRequest(each, seed, "tuning") for each in candidates]
        trials = [attempts.trial_of(each) for each in requests if attempts.has_ended(each)]
        return len(candidates) > 1 and any(each and each.status == "failed" for each in trials)

    def _candidates(self, changes: Values) -> list[Proposed]:
        def propose() -> list[Proposed]:
            points = self._plan.ablation_points(changes)
            return [make_proposal(self._plan, point, self._precision) for point in points]

        return self._cached(["candidates", changes], propose)

    def _tuned_values(self, chosen: list[Proposed]) -> list[str]:
        keys = [each.key for each in self._ablation.tuned]
        texts = (" ".join(f"{key}={label(each.point[key])}" for key in keys) for each in chosen)
        return list(dict.fromkeys(texts)) if keys else []

    def _request(self, request: TrialRequest) -> bool:
        """Whether that trial has ended."""
        self._requests.setdefault((request.proposal.config, request.seed), request)
        return self._attempts.has_ended(request)

    def _scores(self, proposal: Proposed, seed: int) -> SplitHalfScores | None:
        """None if the trial failed."""
        trial = self._ledger.history.configs[proposal.config].trials[seed]
        if trial.status != "complete":
            return SplitHalfScores([]) if trial.status == "diverged" else None

        def load() -> SplitHalfScores:
            files = self._folder.trial(trial.id)
            epochs = [files.predictions(each.epoch) for each in trial.epochs]
            return SplitHalfScores.of(
                [{task: own[task].values for task in own} for own in epochs], self._dev
            )

        return self._cached(["scores", trial.id], load)

    def _cached(self, key: object, make: Callable[[], T]) -> T:
        """Safe, as a trial that has ended does not change within a launch."""
        if (text := json.dumps(key, sort_keys=True)) not in self._cache:
            self._cache[text] = make()
        value: T = self._cache[text]
        return value


def _ids(proposals: Sequence[Proposed]) -> list[str]:
    return [each.config for each in proposals]


def _judge(arms: list[_ArmState], alpha_share: float) -> list[Effect]:
    """The effects of the arms that have ended. Pending ones still count in Holm's correction."""
    tested = [
        each for each in arms if (each.is_pending or each.comparison) and not each.equals_base
    ]
    family = Family(len(tested), sum(len(each.tasks) for each in tested), alpha_share)
    verdicts = iter(family.judge([each.comparison for each in arms if each.comparison]))
    effects = []
    for arm in arms:
        if arm.comparison:
            effects += [dataclasses.replace(arm.effect, **vars(each)) for each in next(verdicts)]
        elif not arm.is_pending:
            effects.append(arm.effect)
    return effects
