"""The text of sweep.yaml and ablation.yaml. docs/init.md has the rules."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mtmodel.tasks.folds import PLENTY
from mtmodel.tasks.task import FEW_DEV_ROWS
from orchestrator.cli.draft.keys import in_flow
from orchestrator.cli.draft.loading import Loaded
from orchestrator.cli.starters import arms
from orchestrator.cli.starters.budget import Budget, Recipe
from orchestrator.cli.starters.demand import Demand
from orchestrator.cli.starters.encoders import ENGLISH
from orchestrator.spec.durations import duration

_MANY_FOLDS, _FEW_FOLDS = 5, 3
_CONFIGURATIONS = range(2, 13)
_QUICK_EPOCHS, _QUICK_CONFIGURATIONS = 4, 8
_FEWEST_TO_PRUNE = 4  # configurations
_TRIALS_OF_AN_ARM = 10  # about, until it has a verdict
_HEAD_LR = 1e-3  # a new head learns too slowly at a large encoder's rate
_RATES = 0.5, 2.5  # times the encoder's own

_SEARCH = """\
# mtsweep sweep sweep.yaml --out run --dry-run    prints the plan, with its time and disk space
# mtsweep sweep sweep.yaml --out run              runs it, or continues it
{fit}tasks: tasks.yaml

trial:
{trial}
space:
{space}
search:
{search}"""
_MICRO_BATCHES = """
workers:
  micro_batch_size: 2   # a whole step might not fit in memory; this changes no result
"""
_FOLDS = """\
  # On as few dev rows as {name} has, luck picks the winner and flatters its score. Folds score
  # every train and dev row once, and cost {folds} trials for each configuration in place of 1.
  # Remove them if only the dev rows have labels that you trust.
  folds: {folds}
"""
_NO_FOLDS = """\
  # {name} has few dev rows, so luck will flatter the winner. `folds: 5` would score every row,
  # but {why}. Try it with --dry-run.
"""
_ABLATION = """\
# Which settings matter? Each arm changes one thing, and gets seeds until it has a verdict.
#
# mtsweep sweep ablation.yaml --out ablation-run --dry-run    prints the plan, with its time
# mtsweep sweep ablation.yaml --out ablation-run              runs it, or continues it
#
# The base is the `trial` of sweep.yaml. For the search's winner, write `extends: run` instead.
extends: sweep.yaml
space: {{}}
{trial}
search:
  method: ablation
  trials: null
  pruner: none
{search}
ablation:
  margin: 0.01   # a smaller difference in the score counts as `same`
  steps:   # an arm that the base equals already trains nothing
{steps}"""
_CHEAPER = """
# An ablation has more trials than the search, so these are cheaper. They beat what `extends` gives:
# for verdicts on the search's own settings, or on its winner, remove this `trial`. That
# needs a `search.time` of about {time}.
trial:
{trial}"""
_ABLATION_FOLDS = """\
  # Intervals over all the train and dev rows are narrower, and the folds replace seeds.
  folds: {folds}
"""


class Starters:
    def __init__(self, tasks: Mapping[str, Loaded], budget: Budget | None) -> None:
        """With no budget, the search is a quick one of the smallest encoder."""
        self._all, self._budget = tasks, budget
        self._corpora = [name for name, each in tasks.items() if each.is_auxiliary]
        self._tasks = scored = {name: own for name, own in tasks.items() if not own.is_auxiliary}
        self._steps = arms.steps_for(scored, bool(self._corpora))
        self._take_folds = functools.cache(
            lambda count: all(each.takes_folds(count) for each in tasks.values())
        )
        small = (name for name, each in scored.items() if any(t.needs_folds for t in each.tasks))
        self._small = next(small, None) if budget else None
        # Beyond this, a fold has enough rows for ASHA, and trials are too long to do without it.
        rows = sum(each.profile.rows for each in scored.values())
        self._is_tiny = rows < _FEW_FOLDS * FEW_DEV_ROWS
        counts = [_MANY_FOLDS] * self._is_tiny + [_FEW_FOLDS]
        self._possible_folds = self._first_possible(counts if self._small else ())
        demands = [Demand(tasks, folds) for folds in dict.fromkeys([self._possible_folds, 1])]
        if budget:
            self.recipe = budget.fit(demands, _CONFIGURATIONS)
        else:
            self.recipe = Recipe(demands[0], ENGLISH[0], _QUICK_EPOCHS, None, _QUICK_CONFIGURATIONS)

    def summary(self) -> list[str]:
        """What was fitted, and what more time would bring."""
        budget, recipe = self._budget, self.recipe
        if not budget:
            return []
        demand, seconds = recipe.demand, budget.seconds_of(recipe)
        lines = [
            f"The search suits {budget.time} on {budget.machine}: "
            f"{recipe.configurations} configurations of {recipe.encoder.name}, in about "
            f"{_rounded(seconds)}."
        ]
        if language := demand.foreign_language:
            lines += [f"The encoder is multilingual, as some texts seem to be in '{language}'."]
        if recipe.is_cut_short:
            lines += ["That is too little time to train even the smallest encoder well."]
        if larger := budget.next_larger(recipe, _CONFIGURATIONS.start):
            more = _rounded(1.1 * max(larger[1], budget.seconds))
            lines += [f"With about --time {more}, it would have {larger[0].name}."]
        return lines

    def search(self) -> str:
        recipe, lr = self.recipe, self.recipe.encoder.lr
        low, high = (_rate(lr * times) for times in _RATES)
        space = ["pooling: [cls, mean]"] * arms.pools(self._tasks)
        space += [f"lr: {{low: {low}, high: {high}, log: true}}   # change it with the encoder"]
        losses = in_flow([*arms.RANKING_LOSSES])
        space += [f"{key}: {losses}" for key in arms.ranking_losses(self._tasks)]
        return _SEARCH.format(
            fit="".join(f"# {line}\n" for line in self.summary()),
            trial=_keys({k: v for k, v in self._trial(recipe).items() if v != "null"})
            + self._shares(recipe.demand),
            space="".join(f"  {line}\n" for line in space),
            search=_keys(self._search_keys()) + self._folds(),
        ) + _MICRO_BATCHES * bool(self._budget and not self._budget.has_room(recipe))

    def ablation(self) -> str:
        lines, folds = [], self._as_searched.demand.folds
        for step, own in self._steps.items():
            lines += [f"    {step}:\n"]
            lines += [f"      {in_flow(arm)}: {in_flow(keys)}\n" for arm, keys in own.items()]
        trial = time = ""
        if budget := self._budget:
            needed = budget.time_for(self._ablated)
            remark = f"   # it needs about {_rounded(needed)}: raise this, or run it again"
            time = _keys({"time": budget.time + remark * (needed > budget.seconds)})
            if cheaper := self.cheaper_keys():
                whole = _rounded(budget.time_for(self._as_searched))
                trial = _CHEAPER.format(time=whole, trial=_keys(cheaper))
        return _ABLATION.format(
            trial=trial,
            search=time + _ABLATION_FOLDS.format(folds=folds) * (folds > 1),
            steps="".join(lines),
        )

    def cheaper_keys(self) -> dict[str, Any]:
        """The ablation's own trial keys. Another encoder brings its rate."""
        if self._ablated is self._as_searched:
            return {}
        own, base = self._trial(self._ablated), self._trial(self.recipe)
        return {key: value for key, value in own.items() if value != base[key]}

    @functools.cached_property
    def _as_searched(self) -> Recipe:
        """The ablation with the search's trials. Folds cost it few more, so it takes any it can."""
        add_rows = any(len(t.dev) < PLENTY for each in self._tasks.values() for t in each.tasks)
        folds = self._first_possible([_MANY_FOLDS, _FEW_FOLDS] if add_rows else ())
        demand = Demand(self._all, folds, seeds=math.ceil(_TRIALS_OF_AN_ARM / folds))
        count = arms.count_configurations(self._steps)
        return replace(self.recipe, demand=demand, configurations=count)

    @functools.cached_property
    def _ablated(self) -> Recipe:
        """It overruns rather than give verdicts on a model that has hardly been trained."""
        budget, whole = self._budget, self._as_searched
        if not budget or budget.time_for(whole) <= budget.seconds:
            return whole
        count = whole.configurations
        own = budget.fit([whole.demand], range(count, count + 1))
        own = budget.cheapest(whole.demand, count) if own.is_cut_short else own
        return min(whole, own, key=budget.seconds_of)

    def _trial(self, recipe: Recipe) -> dict[str, Any]:
        encoder = recipe.encoder
        cap = recipe.steps if recipe.cap or recipe.has_large_corpus else "null"
        keys = {
            "encoder": encoder.name,
            "lr": _rate(encoder.lr),
            "head_lr": _rate(_HEAD_LR),
            "epochs": recipe.epochs,
            "steps_per_epoch": cap,
            "max_length": recipe.demand.max_length,
        }
        if self._corpora:
            passes = math.ceil(
                recipe.demand.corpus_rows / recipe.demand.corpus_batch / recipe.steps
            )
            keys |= {
                "pretrain_tasks": f"{in_flow(self._corpora)}   # masked LM, and not in the score",
                "pretrain_epochs": min(passes, recipe.epochs),
                "pretrain_lr": _rate(encoder.lr),
            }
        return keys

    def _shares(self, demand: Demand) -> str:
        if size := demand.common_batch_size:
            return _keys({"batch_size": size})
        sizes, remark = demand.batch_sizes, "a larger task has more of each step"
        return f"  per_task:   # {remark}. These beat a `batch_size` above\n" + "".join(
            f"    {in_flow(name)}: {in_flow({'batch_size': sizes[name], 'weight': weight})}\n"
            for name, weight in demand.weights.items()
        )

    def _search_keys(self) -> dict[str, Any]:
        recipe = self.recipe
        keys: dict[str, Any] = {"method": "tpe", "trials": recipe.configurations}
        if self._budget:
            keys["time"] = f"{self._budget.time}   # raise it if you add work above"
        if recipe.demand.folds > 1 and self._is_tiny:
            keys["pruner"] = "none   # ASHA would judge a configuration by one fold's few rows"
        elif recipe.configurations < _FEWEST_TO_PRUNE:
            keys["pruner"] = "none   # ASHA needs more configurations to compare"
        elif recipe.demand.tags:
            keys["grace"] = f"{recipe.epochs // 2}   # before that, a tagger may find no span yet"
        return keys

    def _folds(self) -> str:
        if (folds := self.recipe.demand.folds) > 1:
            return _FOLDS.format(name=self._small, folds=folds)
        why = "`init` could not cut every task into folds"
        why = "they would leave too little time for each trial" if self._possible_folds > 1 else why
        return _NO_FOLDS.format(name=self._small, why=why) if self._small else ""

    def _first_possible(self, counts: Iterable[int]) -> int:
        return next(filter(self._take_folds, counts), 1)


def _keys(values: Mapping[str, Any]) -> str:
    return "".join(f"  {key}: {value}\n" for key, value in values.items())


def _rate(value: float) -> str:
    return f"{value:.1e}".replace(".0e", "e").replace("e-0", "e-")


def _rounded(seconds: float) -> str:
    return duration(seconds if seconds < 90 else 60 * round(seconds / 60)).removesuffix("00s")
