"""The training loop: the same for every technique and any number of workers."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mtmodel.checkpoints import Checkpoints
from mtmodel.config import Phase, TrialConfig
from mtmodel.data.tokens import TaskTokens
from mtmodel.encoder.minbert import BertShape
from mtmodel.encoder.pretrained import Weights
from mtmodel.hashing import seed_from
from mtmodel.metrics import METRICS, is_constant, metric_of
from mtmodel.model import MultiTaskModel
from mtmodel.objective import Batch, Batches, Objective
from mtmodel.reports import Diverged, EpochReport, Observer
from mtmodel.sampling import Curriculum
from mtmodel.schedules import rate_factor
from mtmodel.scoring import predict
from mtmodel.workers import Worker
from mtmodel.workers.base import OptimizerState


@dataclass(frozen=True)
class Materials:
    """What all the trials of one encoder start from."""

    shape: BertShape
    weights: Weights
    tokens: dict[str, TaskTokens]


class Training:
    def __init__(
        self,
        config: TrialConfig,
        materials: Materials,
        worker: Worker,
        checkpoints: Checkpoints,
        observer: Observer,
    ) -> None:
        self.config, self.tokens = config, materials.tokens
        self.worker, self.checkpoints, self.observer = worker, checkpoints, observer
        model = MultiTaskModel(config, materials.shape)
        model.load_encoder(materials.weights)
        self.objective = Objective(model).to(worker.device)
        self.curriculum = Curriculum(
            config.sampling,
            rows={task: len(self.tokens[task].train) for task in config.tasks},
            batch_sizes=[task.batch_size for task in config.tasks.values()],
            phases=[phase.epochs for phase in config.phases],
            steps_per_epoch=config.steps_per_epoch,
            seed=config.seed,
        )

    @property
    def model(self) -> MultiTaskModel:
        return self.objective.model

    def run(self, epochs_done: int = 0) -> None:
        """Train from the checkpoint of `epochs_done` to the end, or until the observer says no."""
        optimizer_state: OptimizerState = {}
        if epochs_done:
            weights, optimizer_state = self.checkpoints.load(epochs_done)
            self.objective.load_state_dict(weights)
        epochs, goes_on = range(1, 1), True
        for phase in self.config.phases:
            epochs = range(epochs.stop, epochs.stop + phase.epochs)
            if epochs_done >= epochs[-1] or not goes_on:
                continue
            self.model.encoder.requires_grad_(not phase.is_frozen)
            samples = {task: (np.arange(1), 1.0) for task in self._learning(phase)}
            self.worker.begin_phase(self.objective, self._batches(samples))
            if epochs_done in epochs:  # else the phase starts afresh
                self.worker.load_optimizer_state(optimizer_state)
            optimizer_state.clear()
            goes_on = all(
                self._hand_in(self._epoch(epoch, phase, self.curriculum.steps(epochs)))
                for epoch in epochs
                if epoch > epochs_done
            )
            self.objective = self.worker.end_phase()

    def _learning(self, phase: Phase) -> list[str]:
        """With the encoder frozen, a head without layers has nothing to learn."""
        heads = self.model.head_of
        return [task for task in heads if len(heads[task].layers) or not phase.is_frozen]

    def _epoch(self, epoch: int, phase: Phase, phase_steps: range) -> EpochReport:
        self.objective.train()
        self.model.encoder.train(not phase.is_frozen)
        learning = self._learning(phase)
        steps = self.curriculum.steps(range(epoch, epoch + 1))
        examples: Counter[str] = Counter()
        loss_sums: dict[str, Tensor | float] = defaultdict(float)
        started = time.perf_counter()
        for done, step in enumerate(steps, start=1):
            rows = {
                task: own for task, own in self.curriculum.rows(step).items() if task in learning
            }
            share = rate_factor(
                phase.schedule, phase.warmup, step - phase_steps[0], len(phase_steps)
            )
            for task, loss in self._step(step, rows, phase.lr * share).items():
                examples[task] += len(rows[task])
                loss_sums[task] += loss * len(rows[task])
            if self.worker.rank == 0:
                self.observer.progress(epoch - 1 + done / len(steps))
        seconds = time.perf_counter() - started
        parts = self.worker.gather({task: float(total) for task, total in loss_sums.items()})
        losses = {
            task: sum(part[task] for part in parts) / len(parts) / count
            for task, count in examples.items()
        }
        if not all(map(math.isfinite, losses.values())):
            raise Diverged(f"a loss was not finite in epoch {epoch}")
        dev, constant = self._score(epoch)
        return EpochReport(epoch, dev, losses, dict(examples), seconds, constant)

    def _step(self, step: int, rows: Mapping[str, np.ndarray], lr: float) -> dict[str, Tensor]:
        if not rows:
            return {}
        self._seed_dropout(step)
        micro_batches = [self._batches(share) for share in self.worker.shares(rows)]
        seed = seed_from(self.config.seed, "balancing", step)
        losses = self.objective.balancer.fill_gradients(self.worker, micro_batches, seed)
        if not self.worker.step(lr, list(rows)):
            raise Diverged(f"the gradient was not finite at step {step + 1}")
        return losses

    def _seed_dropout(self, step: int) -> None:
        seed = seed_from(self.config.seed, "dropout", step, self.worker.rank)
        if self.worker.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _batches(self, share: Mapping[str, tuple[np.ndarray, float]]) -> Batches:
        batches = {}
        for task, (rows, row_weight) in share.items():
            split, device = self.tokens[task].train, self.worker.device
            targets = torch.tensor(split.targets[rows], dtype=torch.float32, device=device)
            batches[task] = Batch(self.model.inputs(task, split, rows), targets, row_weight)
        return batches

    def _score(self, epoch: int) -> tuple[dict[str, float], list[str]]:
        dev, constant = {}, []
        for name, task in self.config.tasks.items():
            split = self.tokens[name].dev
            predictions = predict(self.model, name, split, self.worker)
            if np.isnan(predictions).any():
                raise Diverged(f"an output for {name} was not finite after epoch {epoch}")
            dev[name] = METRICS[metric_of(task.labels)](predictions, split.targets)
            if is_constant(predictions):
                constant.append(name)
        return dev, constant

    def _hand_in(self, report: EpochReport) -> bool:
        weights, is_last = self.worker.weights(), report.epoch == self.config.epochs
        optimizer_state = None if is_last else self.worker.optimizer_state()
        goes_on = False
        if self.worker.rank == 0:
            self.checkpoints.save(report.epoch, weights, optimizer_state)
            goes_on = self.observer.epoch_ended(report)
        return self.worker.gather(goes_on)[0]
