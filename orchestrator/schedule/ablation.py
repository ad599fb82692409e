"""Which trials an ablation needs, look by look, and the verdicts so far."""

import itertools
from dataclasses import dataclass, field, replace

from mtmodel.common.errors import ImpossibleSettings
from orchestrator.plan.plan import Plan
from orchestrator.run.folder import RunFolder
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Effect, Judged, Proposed, Role
from orchestrator.schedule.comparisons import Comparisons, Sides, ids_of
from orchestrator.schedule.trial_queue import Attempts, TrialQueue, TrialRequest
from orchestrator.spec.options import looks_up_to
from orchestrator.spec.space import Values, label
from orchestrator.stats.effects import Comparison
from orchestrator.stats.intervals import Look
from orchestrator.stats.judge import Judge
from orchestrator.stats.verdict import SCORE

_MOST_TRIALS_ADVISED = 50


@dataclass(frozen=True)
class _ArmState:
    effects: list[Effect] = field(default_factory=list)  # at its latest look, if it has had one
    is_pending: bool = False  # it waits for trials


class AblationQueue(TrialQueue):
    def __init__(
        self, plan: Plan, folder: RunFolder, ledger: Ledger, attempts: Attempts, precision: str
    ) -> None:
        assert plan.sweep.ablation
        self._plan, self._ablation, self._search = plan, plan.sweep.ablation, plan.sweep.search
        self._ledger, self._history, self._attempts = ledger, ledger.history, attempts
        self._comparisons = Comparisons(plan, folder, ledger.history, precision)
        self._judge = Judge(len(self._ablation.arms), self._ablation.margin)
        # A look that the run has taken stays paid for, whatever `seeds` is now.
        planned, source = self._search.looks, plan.sweep.start_run
        if source and source.first_seed == plan.sweep.seeds[0]:  # and so does one at its trials
            planned = sorted({*planned, *(each for each in source.looks if each < planned[-1])})
        self._looks = _continued(self._history.looks, planned)
        self.trial_ended()

    def has_work(self) -> bool:
        return self.next_due() is not None

    def next_due(self) -> TrialRequest | None:
        """Every arm has its first look before any has a second."""
        due = (key for key, request in self._requests.items() if self._attempts.is_due(request))
        first = min(due, key=self._urgency.__getitem__, default=None)
        return first and self._requests[first]

    def trials_unstarted(self) -> float:
        unknown = max(self._plan.trials - len(self._requests), 0) * (not self._knows_all_trials)
        return unknown + sum(map(self._attempts.is_due, self._requests.values()))

    def trial_ended(self) -> None:
        self._requests: dict[tuple[str, int], TrialRequest] = {}
        self._urgency: dict[tuple[str, int], int] = {}
        self._knows_all_trials, self._furthest = True, max(self._history.looks, default=0)
        ablation = self._ablation
        states: dict[str, list[_ArmState]] = {}
        carried = {} if ablation.carry == "better" else ablation.carry

        def pick_winner(step: str, base: Values) -> list[str]:
            if any(each.is_pending for each in states[step]):
                self._knows_all_trials = False
                return []
            carried[step] = self._best_arm(states[step], base)
            return [carried[step]]

        for step, (base,) in ablation.walk(pick_winner):
            states[step] = [self._arm_state(step, arm, base) for arm in ablation.steps[step]]
        effects = [
            replace(each, is_carried=carried.get(step) == each.arm)
            for step, own in states.items()
            for state in own
            for each in state.effects
        ]
        if (effects := self._with_earlier(effects, carried)) != self._history.effects:
            taken = [each.trials for each in self._looks if each.trials <= self._furthest]
            self._ledger.append(Judged(effects, taken))

    def _with_earlier(self, effects: list[Effect], carried: dict[str, str]) -> list[Effect]:
        """While more seeds train, an arm keeps its earlier verdict, unless its base has changed."""
        earlier, merged = self._history.effects, []
        for step, arms in self._ablation.steps.items():
            new, old = ([e for e in each if e.step == step] for each in (effects, earlier))
            was_carried = next((each.arm for each in old if each.is_carried), "")
            if step not in carried:  # none is, or it is still open
                new = [replace(each, is_carried=each.arm == was_carried) for each in new]
            for arm in arms:
                own, former = ([e for e in each if e.arm == arm] for each in (new, old))
                merged += own or former
            if new and carried.get(step, was_carried) != was_carried:
                earlier = []
        return merged

    def _best_arm(self, states: list[_ArmState], base: Values) -> str:
        """Empty if none beats the base. An arm that leaves out a scored task is never carried."""
        wanted = SCORE, "better", self._comparisons.candidates(base)[0].scored_on
        better = [e for s in states for e in s.effects if (e.metric, e.verdict, e.tasks) == wanted]
        return max(better, key=lambda each: each.delta or 0).arm if better else ""

    def _arm_state(self, step: str, arm: str, base: Values) -> _ArmState:
        """Also requests the trials that the comparison needs."""

        def not_run(reason: object) -> _ArmState:
            return _ArmState([Effect(step=step, arm=arm, note=f"not run: {reason}")])

        comparisons, changes = self._comparisons, self._ablation.steps[step][arm]
        try:
            candidates = [comparisons.candidates(base), comparisons.candidates(base | changes)]
        except ImpossibleSettings as error:  # together with the arms carried so far
            return not_run(error)
        trained = [self._plan.sweep.tasks_of(own[0].settings) for own in candidates]
        tasks = [t for t in trained[0] if t in trained[1]]
        formula = self._plan.formula.over(tasks)
        if not formula.terms:
            return not_run("it shares no scored task with its base")
        tuning = [each for own in candidates if len(own) > 1 for each in own]
        if not self._request(tuning, self._plan.sweep.tuning_seeds, "tuning", urgency=0):
            self._knows_all_trials = False
            return _ArmState(is_pending=True)
        # That side would have had fewer candidates than the other.
        if comparisons.has_failed(tuning, self._plan.sweep.tuning_seeds):
            return not_run("a tuning trial failed; the next launch tries again")
        chosen = [comparisons.tuned(own, formula) for own in candidates]
        sides = Sides(chosen[0], chosen[1], tasks, formula, is_tuned=bool(tuning))
        fixed = self._plan.sweep.trial | base
        effect = Effect(
            step=step,
            arm=arm,
            tasks=list(formula.terms),
            base_configs=list(dict.fromkeys(ids_of(sides.base))),
            configs=list(dict.fromkeys(ids_of(sides.arm))),
            base_tuned=self._tuned_values(sides.base),
            tuned=self._tuned_values(sides.arm),
            base_settings={key: self._plan.value_in_effect(fixed, key) for key in changes},
            settings=changes,
        )
        return self._at_latest_look(effect, sides)

    def _at_latest_look(self, effect: Effect, sides: Sides) -> _ArmState:
        """It goes from look to look until it has a verdict, or none is in reach."""
        effects: list[Effect] = []
        looks, first = self._looks_of(effect), self._plan.sweep.seeds[0]
        for at, look in enumerate(looks):
            seeds = range(first, first + look.trials)
            if not self._request(sides.base + sides.arm, seeds, "ranked", look.trials):
                return _ArmState(_noted(effects, "more seeds are due"), is_pending=True)
            if (comparison := self._comparisons.compare(sides, seeds)) is None:
                return _ArmState([replace(effect, note="no seed has a result on both sides")])
            self._furthest = max(self._furthest, look.trials)
            effects = self._effects(effect, sides, seeds, comparison, look)
            if effects[0].verdict != "unclear":
                return _ArmState(effects)
            if self._comparisons.has_failed(sides.base + sides.arm, seeds):
                return _ArmState(_noted(effects, "the next launch tries its failed trials again"))
            if not self._judge.could_settle(comparison, looks[at + 1 :]):
                break
        assert comparison
        return _ArmState(_noted(effects, self._remedy(comparison, look)))

    def _looks_of(self, effect: Effect) -> list[Look]:
        """From its latest one, so that a verdict never goes back to fewer seeds."""
        sides = effect.configs, effect.base_configs
        earlier = (e for e in self._history.effects if (e.configs, e.base_configs) == sides)
        done = max((each.trials or each.seeds or 0 for each in earlier), default=0)
        fewest, most = max(done, self._search.looks[0]), self._search.looks[-1]
        first, *later = [each for each in self._looks if each.trials >= fewest]
        return [first, *(each for each in later if each.trials <= most)]

    def _effects(
        self, effect: Effect, sides: Sides, seeds: range, comparison: Comparison, look: Look
    ) -> list[Effect]:
        own, of_base = (
            self._comparisons.examples(side, seeds, sides.tasks) for side in (sides.arm, sides.base)
        )
        effects = []
        for verdict in self._judge.verdicts(comparison, look):
            if effect.configs == effect.base_configs:
                verdict = replace(verdict, low=0.0, high=0.0, p=1.0, p_raw=1.0, verdict="same")
                verdict = replace(verdict, note="it computes the same as its base")
            seen, base_seen = (
                e.get(verdict.metric, sum(e.values())) or None for e in (own, of_base)
            )
            counted = replace(
                effect, trials=len(verdict.by_trial), examples=seen, base_examples=base_seen
            )
            effects.append(replace(counted, **vars(verdict)))
        return effects

    def _remedy(self, comparison: Comparison, look: Look) -> str:
        """Never a number of seeds, which would be a promise that the next ones need not keep."""
        taken = [each.trials for each in self._looks if each.trials <= look.trials]
        ahead = _continued(taken, looks_up_to(_MOST_TRIALS_ADVISED, self._search.folds))
        if self._judge.could_settle(comparison, ahead[len(taken) :]):
            key = "a higher search.max_seeds" if self._search.seeds == "auto" else "more seeds"
            return f"{key} might settle it"
        rows = "more labelled rows" if self._search.folds > 1 else "search.folds or more dev rows"
        return f"more seeds would not settle it; {rows} might, or a wider ablation.margin"

    def _tuned_values(self, chosen: list[Proposed]) -> list[str]:
        keys = [each.key for each in self._ablation.tuned]
        texts = (" ".join(f"{key}={label(each.point[key])}" for key in keys) for each in chosen)
        return list(dict.fromkeys(texts)) if keys else []

    def _request(self, configs: list[Proposed], seeds: range, role: Role, urgency: int) -> bool:
        """Whether those trials have all ended."""
        requests = [TrialRequest(each, seed, role) for each in configs for seed in seeds]
        for request in requests:
            key = request.proposal.config, request.seed
            self._requests.setdefault(key, request)
            self._urgency[key] = min(self._urgency.get(key, urgency), urgency)
        return all(map(self._attempts.has_ended, requests))


def _continued(taken: list[int], planned: list[int]) -> list[Look]:
    counts = [0, *taken, *(each for each in planned if each > max(taken, default=0))]
    return [Look(trials, previous) for previous, trials in itertools.pairwise(counts)]


def _noted(effects: list[Effect], note: str) -> list[Effect]:
    """On the score's row."""
    first = [replace(e, note="; ".join(filter(None, [e.note, note]))) for e in effects[:1]]
    return first + effects[1:]
