"""The largest encoder, the longest trials and then the most of them that a time budget allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mtmodel.nn.masked_lm import MaskingSettings
from orchestrator.cli.starters.demand import Demand
from orchestrator.cli.starters.encoders import Candidate, candidates
from orchestrator.cli.starters.machine import Machine
from orchestrator.plan.estimate import reserve_for
from orchestrator.plan.resources import Allocation, allocate, worker_memory
from orchestrator.plan.workload import BYTES_WRITTEN_IN_A_SECOND, STATE
from orchestrator.spec.options import Workers, as_seconds

_USED = 0.85  # of the budget, as the estimate is rough
_SECONDS_OUTSIDE_TRIALS = 25.0
_MODELS_WRITTEN_ONCE = 10  # the download, loading and `best/`, counted at that speed
_MODELS_ON_DISK, _MODELS_ON_DISK_FOR_A_TRIAL = 8, 11
_SECONDS_OF_A_STEP = {False: 2e-3, True: 5e-4}  # and of each layer in it on a GPU, for any batch
_THREAD_POWER = 0.7  # so many threads are as fast as this power of their number
_ACTIVATION_BYTES = 100  # of a token, for each layer and unit of width, in fp32
_MODELS_OF_ACTIVATIONS = 3  # which `worker_memory` has room for
_MASKED_SHARE = MaskingSettings().mask_share
_FEWEST_STEPS = 10  # in an epoch


@dataclass(frozen=True)
class Recipe:
    demand: Demand
    encoder: Candidate
    epochs: int
    cap: int | None  # of an epoch's steps
    configurations: int

    @property
    def steps(self) -> int:
        """Of an epoch."""
        return self.cap or math.ceil(self.demand.rows / self.demand.batch)

    @property
    def trials(self) -> int:
        return self.configurations * self.demand.folds * self.demand.seeds

    @property
    def examples(self) -> int:
        return self.epochs * self.steps * self.demand.batch

    @property
    def has_large_corpus(self) -> bool:
        """Masked LM then gets a trial's steps, and not a whole pass."""
        return self.demand.corpus_rows > self.steps * self.demand.corpus_batch

    @property
    def is_cut_short(self) -> bool:
        return self.examples < self.demand.fewest_examples


class Budget:
    def __init__(self, time: str, machine: Machine) -> None:
        self.time, self.seconds, self.machine = time, as_seconds(time), machine

    def fit(self, demands: Sequence[Demand], configurations: range) -> Recipe:
        """A later demand, with no folds, is taken only if it saves a trial from being poor."""
        recipes = [self._fit(each, configurations) for each in demands]
        return min(recipes, key=lambda each: (each.is_cut_short, self._is_smallest(each)))

    def next_larger(self, recipe: Recipe, configurations: int) -> tuple[Candidate, float] | None:
        """The next encoder that this machine has room for, and the budget that would choose it."""
        encoders = _candidates(recipe.demand)
        if recipe.encoder == encoders[-1]:
            return None
        encoder = encoders[encoders.index(recipe.encoder) + 1]
        shortest = _adequate(recipe.demand, encoder, configurations)[-1]
        return (encoder, self.time_for(shortest)) if self.has_room(shortest) else None

    def cheapest(self, demand: Demand, configurations: int) -> Recipe:
        """Of those whose trials are worth running, whether it fits or not."""
        return _adequate(demand, _candidates(demand)[0], configurations)[-1]

    def time_for(self, recipe: Recipe) -> float:
        """The `search.time` that it needs, which stops the trials before its end."""
        seconds = self.seconds_of(recipe)
        return max(seconds / _USED, seconds + reserve_for(recipe.encoder.size))

    def seconds_of(self, recipe: Recipe) -> float:
        """As if no trial were stopped early."""
        demand, encoder, allocation = recipe.demand, recipe.encoder, self._allocation(recipe)
        is_on_gpu = bool(allocation.gpus)
        speed = 1 if is_on_gpu else allocation.cpus**_THREAD_POWER
        length = min(demand.row_tokens, demand.max_length)
        pace = self.machine.pace(encoder.width, round(length))
        fixed = _SECONDS_OF_A_STEP[is_on_gpu] * (1 + encoder.layers * is_on_gpu)
        writing = encoder.size / BYTES_WRITTEN_IN_A_SECOND

        def step(tokens: float, layers: float) -> float:
            work = tokens * layers * pace.training + encoder.parameters * pace.update
            return fixed + work / speed

        epoch = recipe.steps * step(demand.step_tokens(recipe.steps), encoder.layers)
        epoch += demand.dev_tokens * encoder.layers * pace.scoring / speed + STATE * writing
        rounds = math.ceil(recipe.trials / allocation.concurrent)
        seconds = rounds * (recipe.epochs * epoch + STATE * writing)
        if demand.corpus_rows:
            steps = demand.corpus_rows / demand.corpus_batch
            steps = min(steps, recipe.steps * recipe.epochs)
            head = _MASKED_SHARE * encoder.words / (12 * encoder.width)  # in layers
            phases = max(demand.folds, demand.folds * demand.seeds / allocation.concurrent)
            seconds += phases * steps * step(demand.corpus_step_tokens, encoder.layers + head)
        return _SECONDS_OUTSIDE_TRIALS + _MODELS_WRITTEN_ONCE * writing + seconds

    def _fit(self, demand: Demand, configurations: range) -> Recipe:
        smallest, *larger = _candidates(demand)
        fewest = configurations.start
        shortened = [*_shortened(demand, smallest, fewest)]
        best = next(filter(self._fits, shortened), shortened[-1])
        for encoder in larger * (not best.is_cut_short):
            if not (found := next(filter(self._fits, _adequate(demand, encoder, fewest)), None)):
                break
            best = found
        more = (replace(best, configurations=count) for count in reversed(configurations))
        return next(filter(self._fits, more), best)

    def _fits(self, recipe: Recipe) -> bool:
        is_possible = self._is_smallest(recipe) or self.has_room(recipe)
        return is_possible and self.time_for(recipe) <= self.seconds

    def has_room(self, recipe: Recipe) -> bool:
        encoder, machine = recipe.encoder, self.machine
        model = encoder.size
        tokens = 2 * recipe.demand.most_step_tokens  # of a step with long texts
        activations = _ACTIVATION_BYTES * tokens * encoder.layers * encoder.width
        concurrent = self._allocation(recipe).concurrent
        running = _MODELS_ON_DISK_FOR_A_TRIAL * concurrent
        more = 0 if machine.gpu_memory else max(activations - _MODELS_OF_ACTIVATIONS * model, 0)
        return (
            concurrent * (worker_memory(model, model) + more) <= machine.node.memory
            and 6 * model + activations <= (machine.gpu_memory or math.inf)
            and model * (_MODELS_ON_DISK + running) <= machine.disk
        )

    def _allocation(self, recipe: Recipe) -> Allocation:
        model = recipe.encoder.size
        return allocate(Workers(), [self.machine.node], recipe.trials, worker_memory(model, model))

    @staticmethod
    def _is_smallest(recipe: Recipe) -> bool:
        return recipe.encoder == _candidates(recipe.demand)[0]


def _candidates(demand: Demand) -> list[Candidate]:
    return candidates(not demand.foreign_language, needs_lm_head=bool(demand.corpus_rows))


def _shortened(demand: Demand, encoder: Candidate, configurations: int) -> Iterator[Recipe]:
    """Ever shorter trials: fewer passes, and then two epochs of ever fewer steps."""
    recipe = Recipe(demand, encoder, demand.enough_epochs, None, configurations)
    for epochs in range(recipe.epochs, 1, -1):
        yield (recipe := replace(recipe, epochs=epochs))
    while (cap := recipe.steps * 9 // 10) >= _FEWEST_STEPS:
        yield (recipe := replace(recipe, cap=cap))


def _adequate(demand: Demand, encoder: Candidate, configurations: int) -> list[Recipe]:
    return [each for each in _shortened(demand, encoder, configurations) if not each.is_cut_short]
