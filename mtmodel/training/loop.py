"""The training loop: the same for every technique and any number of workers."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtmodel.common.hashing import seed_from
from mtmodel.common.storage import Location
from mtmodel.config.resolved import Phase, TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.pretrained import Architecture, Weights
from mtmodel.optim.averaging import Average, trained_weights
from mtmodel.optim.schedules import rate_factor
from mtmodel.tasks.kind import Predictions
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.metrics import is_constant
from mtmodel.tasks.sampling import SAMPLERS, BatchSampler
from mtmodel.tasks.tokens import TaskTokens
from mtmodel.training.checkpoints import CheckpointClock, Checkpoints, State
from mtmodel.training.feed import Feed
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Objective
from mtmodel.training.rates import rate_multiples
from mtmodel.training.reports import Diverged, EpochReport, EpochTotals, Observer

_STEPS_BETWEEN_WAITS = 64  # on a GPU, where a look at any result stalls the queue of work


@dataclass(frozen=True)
class TrialInputs:
    """What all the trials of one encoder start from."""

    architecture: Architecture
    weights: Weights
    tokens: dict[str, TaskTokens]


def batch_sampler_of(config: TrialConfig) -> BatchSampler:
    return BatchSampler(
        SAMPLERS.configured(config.sampling, config.variants)(),
        rows={task: draw.rows for task, draw in config.draws.items()},
        batch_sizes=[draw.batch_size for draw in config.draws.values()],
        phases=[phase.epochs for phase in config.phases],
        steps_per_epoch=config.steps_per_epoch,
        seed=config.seed,
    )


class Training:
    def __init__(
        self,
        config: TrialConfig,
        trial_inputs: TrialInputs,
        worker: Worker,
        checkpoints: Checkpoints,
        observer: Observer,
        feature_store: Location | None = None,
    ) -> None:
        self.config, self.tokens = config, trial_inputs.tokens
        self.worker, self.checkpoints, self.observer = worker, checkpoints, observer
        model = MultiTaskModel(config, trial_inputs.architecture)
        model.load_encoder(trial_inputs.weights)
        self.objective = Objective(model).to(worker.device)
        self.sampler = batch_sampler_of(config)
        self.feed = Feed(config, trial_inputs.tokens, worker, feature_store)
        self.average: Average | None = None
        self._unchecked: dict[int, Tensor] = {}  # by step, whether its gradient was finite

    @property
    def model(self) -> MultiTaskModel:
        return self.objective.model

    def run(self, epochs_done: int = 0) -> None:
        """Train from the latest checkpoint to the end, or until the observer says no."""
        saved = self.checkpoints.latest(epochs_done)
        if len(set(self.worker.gather(saved and saved.tally and saved.tally.steps))) > 1:
            raise OSError(f"the workers see different checkpoints in {self.checkpoints.folder}")
        if saved:
            self.objective.load_state_dict(trained_weights(saved.weights))
        tally = (saved and saved.tally) or EpochTotals(epochs_done + 1)
        epochs, goes_on = range(1, 1), True
        for phase in self.config.phases:
            epochs = range(epochs.stop, epochs.stop + phase.epochs)
            if tally.epoch not in epochs or not goes_on:
                continue
            self.feed.forget_features()
            if phase.is_frozen:
                self.feed.keep_features(self.model, self.sampler.examples(epochs))
            self.begin(phase)
            if saved and (tally.steps or epochs_done in epochs):  # else the phase starts afresh
                self.worker.load_optimizer_state(saved.optimizer)
                if self.average:
                    self.average.load(saved.weights)
            saved = None
            while goes_on and tally.epoch in epochs:
                self._train_epoch(tally, phase, self.sampler.steps(epochs))
                goes_on, tally = self._hand_in(tally), EpochTotals(tally.epoch + 1)
            self.objective = self.worker.end_phase()

    def begin(self, phase: Phase) -> None:
        multiples = rate_multiples(self.objective, phase)
        self.average = None
        if phase.averaging:
            self.average = Average(self.model, multiples, phase.averaging, self.worker.device)
        # With the encoder frozen, a head without parameters has nothing to learn.
        self._learning = [
            task
            for task, head in self.model.head_of.items()
            if not phase.is_frozen or list(head.parameters())
        ]
        samples = {task: (np.arange(1), 1.0) for task in self._learning}
        self.worker.begin_phase(
            self.objective, multiples, self.feed.batches(self.model, samples, {})
        )

    def rows_of(self, step: int) -> dict[str, np.ndarray]:
        drawn = self.sampler.rows(step)
        return {task: rows for task, rows in drawn.items() if task in self._learning}

    def _train_epoch(self, tally: EpochTotals, phase: Phase, phase_steps: range) -> None:
        self.objective.train()
        self.model.encoder.train(not phase.is_frozen)
        steps = self.sampler.steps(range(tally.epoch, tally.epoch + 1))
        losses: dict[str, Tensor | float] = defaultdict(float)  # this worker's; not yet tallied
        clock = CheckpointClock(self.worker)
        for step in steps[tally.steps :]:
            started, rows = time.perf_counter(), self.rows_of(step)
            share = rate_factor(
                phase.schedule, phase.warmup, step - phase_steps[0], len(phase_steps)
            )
            for task, loss in self.step(step, rows, phase.lr * share).items():
                tally.examples[task] = tally.examples.get(task, 0) + len(rows[task])
                losses[task] += loss.double() * len(rows[task])
            for name, value in self.objective.balancer.notes.items() if rows else ():
                total, count = tally.notes.get(name, (0, 0))
                tally.notes[name] = [total + value, count + 1]
            if self.average:  # at a paced task's idle steps too, as they count in the shares
                self.average.update(self.worker.weights(), step - phase_steps[0] + 1)
            if step == steps[-1]:
                self._check_steps()  # so that the time counts all that a GPU was asked for
            tally.steps += 1
            tally.seconds += time.perf_counter() - started
            if self.worker.rank == 0:
                self.observer.progress(tally.epoch - 1 + tally.steps / len(steps))
            if clock.is_due():
                self._tally_losses(losses, tally)
                state = State(self._weights(), self.worker.optimizer_state(), tally)
                if self.worker.rank == 0:
                    self.checkpoints.save_progress(state)
                clock.restart()
        self._tally_losses(losses, tally)

    def _tally_losses(self, losses: dict[str, Tensor | float], tally: EpochTotals) -> None:
        self._check_steps()
        parts = self.worker.gather({task: float(total) for task, total in losses.items()})
        for task in losses:
            mean = sum(part[task] for part in parts) / len(parts)
            tally.losses[task] = tally.losses.get(task, 0.0) + mean
        losses.clear()
        if not all(map(math.isfinite, tally.losses.values())):
            raise Diverged(f"a loss was not finite in epoch {tally.epoch}")

    def step(self, step: int, rows: Mapping[str, np.ndarray], lr: float) -> dict[str, Tensor]:
        if not rows:
            return {}
        self._seed_dropout(step)
        micro_batches = self.feed.micro_batches(self.model, step, rows)
        seed = seed_from(self.config.seed, "balancing", step)
        losses = self.objective.balancer.fill_gradients(self.worker, micro_batches, seed)
        self._unchecked[step] = self.worker.step(lr, list(rows))
        if self._unchecked[step].is_cpu or len(self._unchecked) == _STEPS_BETWEEN_WAITS:
            self._check_steps()
        return losses

    def _check_steps(self) -> None:
        unchecked, self._unchecked = self._unchecked, {}
        for step, was_finite in unchecked.items():
            if not was_finite:
                raise Diverged(f"the gradient was not finite at step {step + 1}")

    def _weights(self) -> dict[str, Tensor]:
        weights = self.worker.weights()
        return self.average.in_place_of(weights) if self.average else weights

    def _seed_dropout(self, step: int) -> None:
        seed = seed_from(self.config.seed, "dropout", step, self.worker.rank)
        if self.worker.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _predict(self, task: str, epoch: int) -> Predictions:
        model = self.average.model if self.average else self.model
        outputs = self.feed.dev_outputs(model, task)
        if not outputs.isfinite().all():
            raise Diverged(f"an output for {task} was not finite after epoch {epoch}")
        return KINDS[self.config.tasks[task].kind].decode(self.model.head_of[task].loss, outputs)

    def _hand_in(self, tally: EpochTotals) -> bool:
        epoch, is_last = tally.epoch, tally.epoch == self.config.epochs
        predictions = {task: self._predict(task, epoch) for task in self.config.tasks}
        state = State(self._weights(), {} if is_last else self.worker.optimizer_state())
        goes_on = False
        if self.worker.rank == 0:
            self.checkpoints.save_predictions(epoch, predictions)
            self.checkpoints.save_epoch(epoch, state, is_last)
            goes_on = self.observer.epoch_ended(self._report(tally, predictions))
        return self.worker.gather(goes_on)[0]

    def _report(self, tally: EpochTotals, predictions: Mapping[str, Predictions]) -> EpochReport:
        dev = {}
        for name, task in self.config.tasks.items():
            metric = KINDS[task.kind].metrics[task.metric]
            dev[name] = metric(predictions[name].values, self.tokens[name].dev.targets)
        return EpochReport(
            tally.epoch,
            dev,
            loss={task: total / tally.examples[task] for task, total in tally.losses.items()},
            examples=tally.examples,
            train_seconds=tally.seconds,
            constant=[task for task, each in predictions.items() if is_constant(each.values)],
            notes={name: total / count for name, (total, count) in tally.notes.items()},
        )
