"""One phase of a trial, set up to take steps: its engine, batches, average and runner."""

from collections.abc import Mapping
from functools import partial

from torch import Tensor

from mtmodel.common.hashing import seed_from
from mtmodel.common.transfer import to_device
from mtmodel.config.resolved import Phase
from mtmodel.distributed import GroupWorker, Worker
from mtmodel.distributed.ddp import DdpEngine
from mtmodel.distributed.engine import Engine, EngineSetup
from mtmodel.optim.averaging import Average, average_share
from mtmodel.optim.optimizers import make_optimizer
from mtmodel.optim.schedules import SCHEDULES, rate_factor
from mtmodel.tasks.tokens import TaskTokens
from mtmodel.training.batches import Batch, BatchBuilder, Rows
from mtmodel.training.capture import runner_for
from mtmodel.training.checkpoints import State
from mtmodel.training.features import Features
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Objective
from mtmodel.training.rates import rate_multiples
from mtmodel.training.step import Step


class PhaseTrainer:
    def __init__(
        self,
        phase: Phase,
        steps: range,
        objective: Objective,
        tokens: Mapping[str, TaskTokens],
        features: Mapping[str, Features],
        worker: Worker,
    ) -> None:
        self.phase, self._steps, self._worker = phase, steps, worker
        model, config = objective.model, objective.model.config
        self._model, multiples = model, rate_multiples(objective, phase)
        self._schedule = SCHEDULES.configured(phase.schedule, config.variants)
        self.average = Average(model, multiples) if phase.averaging else None
        # With the encoder frozen, a head without parameters has nothing to learn.
        self.tasks = [
            task
            for task, head in model.head_of.items()
            if not phase.is_frozen or list(head.parameters())
        ]
        self.batches = batches = BatchBuilder(objective, tokens, features, worker)
        self._mean_tokens = {
            task: 0.0 if phase.is_frozen else float(own.tokens().mean()) * own.settings.passes
            for task, own in batches.examples.items()
        }
        tasks = self.tasks
        setup = EngineSetup(
            objective,
            model.encoder,
            multiples,
            partial(
                make_optimizer,
                config.optimizer,
                weight_decay=config.weight_decay,
                variants=config.variants,
            ),
            config.clip,
            lambda: {task: to_device(batches.sample(task), worker.device) for task in tasks},
            has_one_pass=not (
                worker.execution.micro_batch_size or objective.balancer.compares_gradients
            ),
        )
        self.engine = _engine_type(worker)(setup, worker)
        self.runner = runner_for(Step(objective, self.engine, self.average, worker), model, worker)

    def batch(self, step: int, rows: Rows) -> Batch:
        phase, done = self.phase, step - self._steps.start
        rate = phase.lr * rate_factor(self._schedule, phase.warmup, done, len(self._steps))
        return self.batches.batch(step, rows, rate, average_share(phase.averaging, done + 1))

    def step(self, step: int, rows: Rows) -> Tensor:
        self._worker.pulses += 1
        config = self._model.config
        purpose = f"dropout{config.dropout_seed or ''}"
        seed = seed_from(config.seed, purpose, step, self._worker.rank)
        return self.runner(self.batch(step, rows), seed)

    def tokens_in(self, rows: Rows) -> float:
        """About how many a step on these rows trains the encoder on."""
        return sum(len(own) * self._mean_tokens[task] for task, own in rows.items())

    def scored_model(self) -> MultiTaskModel:
        if not self.average:
            return self._model
        self.average.model.refresh_copies()
        return self.average.model

    def state(self, with_optimizer: bool = True) -> State:
        weights = self.engine.weights()
        weights = self.average.in_place_of(weights) if self.average else weights
        base = self._model.base_weights("model.")
        weights = {name: each for name, each in weights.items() if name not in base}
        return State(weights, self.engine.optimizer_state() if with_optimizer else {})

    def load(self, saved: State) -> None:
        """The objective has its weights already."""
        self.engine.load_optimizer_state(saved.optimizer)
        if self.average:
            self.average.load(saved.weights)


def _engine_type(worker: Worker) -> type[Engine]:
    if not isinstance(worker, GroupWorker):
        return Engine
    if worker.execution.zero_stage is None:
        return DdpEngine
    from mtmodel.distributed.zero import ZeroEngine  # DeepSpeed is an extra

    return ZeroEngine
