"""The training loop: the same for every technique and any number of workers."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from mtmodel.checkpoints import Checkpoints
from mtmodel.config import Phase, TrialConfig
from mtmodel.data.tokens import TaskTokens
from mtmodel.encoder.minbert import BertShape
from mtmodel.encoder.pretrained import Weights
from mtmodel.hashing import seed_from
from mtmodel.metrics import METRICS, is_constant, metric_of
from mtmodel.model import MultiTaskModel
from mtmodel.objective import Batch, Objective
from mtmodel.optimizers import make_optimizer
from mtmodel.reports import Diverged, EpochReport, Observer
from mtmodel.sampling import Curriculum
from mtmodel.schedules import rate_factor
from mtmodel.scoring import predict
from mtmodel.workers import Worker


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
        self.model = MultiTaskModel(config, materials.shape)
        self.model.load_encoder(materials.weights)
        self.objective = Objective(self.model).to(worker.device)
        self.curriculum = Curriculum(
            config.sampling,
            rows={task: len(self.tokens[task].train) for task in config.tasks},
            batch_sizes=[task.batch_size for task in config.tasks.values()],
            phases=[phase.epochs for phase in config.phases],
            steps_per_epoch=config.steps_per_epoch,
            seed=config.seed,
        )

    def run(self, epochs_done: int = 0) -> None:
        """Train from the checkpoint of `epochs_done` to the end, or until the observer says no."""
        epochs = range(1, 1)
        for phase in self.config.phases:
            epochs = range(epochs.stop, epochs.stop + phase.epochs)
            if epochs_done >= epochs[-1]:
                continue
            optimizer = self._begin(phase)
            if epochs_done and epochs_done + 1 in epochs:
                self.checkpoints.load(
                    epochs_done, self.objective, optimizer if epochs_done in epochs else None
                )
            for epoch in range(max(epochs.start, epochs_done + 1), epochs.stop):
                report = self._epoch(epoch, phase, self.curriculum.steps(epochs), optimizer)
                if not self._hand_in(report, optimizer):
                    return

    def _begin(self, phase: Phase) -> Optimizer:
        self.model.encoder.requires_grad_(not phase.is_frozen)
        optimizer = make_optimizer(
            self.config.optimizer, self.objective.parameters(), phase.lr, self.config.weight_decay
        )
        self.worker.attach(self.objective, optimizer)
        return optimizer

    def _epoch(
        self, epoch: int, phase: Phase, phase_steps: range, optimizer: Optimizer
    ) -> EpochReport:
        self.objective.train()
        self.model.encoder.train(not phase.is_frozen)
        # With the encoder frozen, a head without layers has nothing to learn.
        learning = [
            task
            for task, head in self.model.head_of.items()
            if len(head.layers) or not phase.is_frozen
        ]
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
            for group in optimizer.param_groups:
                group["lr"] = phase.lr * share
            for task, loss in self._step(step, rows).items():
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

    def _step(self, step: int, rows: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        if not rows:
            return {}
        self._seed_dropout(step)
        batches = {task: self._batch(task, own) for task, own in rows.items()}
        seed = seed_from(self.config.seed, "balancing", step)
        losses = self.objective.balancer.fill_gradients(self.worker, batches, seed)
        if not self.worker.step(self.config.clip):
            raise Diverged(f"the gradient was not finite at step {step + 1}")
        return losses

    def _seed_dropout(self, step: int) -> None:
        seed = seed_from(self.config.seed, "dropout", step, self.worker.rank)
        if self.worker.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)

    def _batch(self, task: str, rows: np.ndarray) -> Batch:
        split = self.tokens[task].train
        mine, row_weight = self.worker.share(rows)
        targets = torch.tensor(split.targets[mine], dtype=torch.float32, device=self.worker.device)
        return Batch(self.model.inputs(task, split, mine), targets, row_weight)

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

    def _hand_in(self, report: EpochReport, optimizer: Optimizer) -> bool:
        goes_on = False
        if self.worker.rank == 0:
            self.checkpoints.save_weights(report.epoch, self.objective)
            if report.epoch < self.config.epochs:
                self.checkpoints.save_training(report.epoch, self.objective, optimizer)
            goes_on = self.observer.epoch_ended(report)
        return self.worker.gather(goes_on)[0]
