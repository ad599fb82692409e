"""The training loop: the same for every technique and any number of workers."""

import dataclasses
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from mtmodel.common.hardware import can_compile
from mtmodel.common.storage import Location
from mtmodel.config.resolved import Phase, TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.encoders.pretrained import Weights
from mtmodel.optim.averaging import trained_weights
from mtmodel.tasks.kind import Predictions
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.sampling import SAMPLERS, BatchSampler
from mtmodel.tasks.tokens import TaskTokens
from mtmodel.training.checkpoints import CheckpointClock, Checkpoints, State
from mtmodel.training.costs import CostMeter
from mtmodel.training.epoch_end import EpochEnd, Stopped
from mtmodel.training.features import Features, kept_features
from mtmodel.training.kept_heads import TrainedHeads
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.objective import Objective
from mtmodel.training.phase import PhaseTrainer
from mtmodel.training.reports import Diverged, EpochReport, EpochTotals, Observer
from mtmodel.training.scoring import outputs_from
from mtmodel.training.totals import TotalsKeeper


@dataclass(frozen=True)
class TrialInputs:
    """What all the trials of one encoder start from."""

    architecture: Architecture
    weights: Weights
    tokens: dict[str, TaskTokens]
    heads: TrainedHeads | None = None  # if the encoder is an exported model
    lm_head: Weights = field(default_factory=dict)
    tokenizer_bytes: int = 0

    def tokens_for(self, config: TrialConfig) -> dict[str, TaskTokens]:
        return {task: self.tokens[task].of_fold(config.fold) for task in config.tasks}


def batch_sampler_of(config: TrialConfig) -> BatchSampler:
    return BatchSampler(
        SAMPLERS.configured(config.sampling, config.variants)(),
        rows={task: draw.rows_in(config.fold) for task, draw in config.draws.items()},
        batch_sizes=[draw.batch_size for draw in config.draws.values()],
        phases=[phase.epochs for phase in config.phases],
        steps_per_epoch=config.steps_per_epoch,
        seed=config.seed,
    )


class Training:
    trainer: PhaseTrainer  # of the current phase

    def __init__(
        self,
        config: TrialConfig,
        inputs: TrialInputs,
        worker: Worker,
        checkpoints: Checkpoints,
        observer: Observer,
        feature_store: Location | None = None,
    ) -> None:
        self.config, self._feature_store = config, feature_store
        self.tokens = inputs.tokens_for(config)
        self.worker, self.checkpoints, self.observer = worker, checkpoints, observer
        if worker.execution.compile and not can_compile(worker.device):
            worker.execution = dataclasses.replace(worker.execution, compile=False)
        model = MultiTaskModel(config, inputs.architecture)
        model.load_encoder(inputs.weights, worker.device)
        model.load_lm_head(inputs.lm_head)
        if inputs.heads:
            inputs.heads.load_into(model)
        self._meter = CostMeter(model, inputs.tokens, inputs.tokenizer_bytes, worker)
        self._adopt(model)
        self.sampler = batch_sampler_of(config)
        self._epoch_end = EpochEnd(worker)

    @property
    def model(self) -> MultiTaskModel:
        return self.objective.model

    def _adopt(self, model: MultiTaskModel) -> None:
        # ZeRO-3 gathers weights at each call, so every worker has to make the same calls.
        model.place(self.worker.device, has_fixed_calls=self.worker.execution.zero_stage == 3)
        self.objective = Objective(model).to(self.worker.device)

    def run(self, epochs_done: int = 0) -> None:
        """Train from the latest checkpoint to the end, or until the observer says to stop."""
        self._meter.time_samples(self.model)
        saved = self.checkpoints.latest(epochs_done)
        if len(set(self.worker.gather(saved and saved.totals and saved.totals.steps))) > 1:
            raise OSError(f"the workers see different checkpoints in {self.checkpoints.folder}")
        if saved:
            saved = saved.named_for(self.model.architecture)
            base = self.model.base_weights("model.")
            self.objective.load_state_dict(base | trained_weights(saved.weights))
        totals = (saved and saved.totals) or EpochTotals(epochs_done + 1)
        with suppress(Stopped):
            for phase, epochs in self.config.phase_epochs():
                if totals.epoch in epochs:
                    self.begin(phase, epochs, keeps_features=phase.is_frozen)
                    if saved and (totals.steps or epochs_done in epochs):  # else it starts afresh
                        self.trainer.load(saved)
                    saved = None
                    self._train_phase(totals, epochs)
                    totals = EpochTotals(epochs.stop)

    def begin(self, phase: Phase, epochs: range, keeps_features: bool = False) -> None:
        model, execution = self.model, self.worker.execution
        has_whole_matrices = execution.zero_stage != 3
        if has_whole_matrices:
            model.refresh_copies()
        train: dict[str, Features] = {}
        self._dev_features: dict[str, Features] = {}
        if keeps_features:
            train, self._dev_features = kept_features(
                model, self.tokens, self.sampler.examples(epochs), self.worker, self._feature_store
            )
        steps = self.sampler.steps(epochs)
        self.trainer = PhaseTrainer(phase, steps, self.objective, self.tokens, train, self.worker)
        # A CPU's dropout is numpy's, which cannot be compiled.
        if execution.compile and has_whole_matrices and self.worker.device.type == "cuda":
            model.encoder.compile_layers()

    def rows_of(self, step: int) -> dict[str, np.ndarray]:
        drawn = self.sampler.rows(step)
        return {task: rows for task, rows in drawn.items() if task in self.trainer.tasks}

    def _train_phase(self, totals: EpochTotals, epochs: range) -> None:
        try:
            for epoch in range(totals.epoch, epochs.stop):
                self.train_epoch(totals)
                self._end_epoch(totals)
                totals = EpochTotals(epoch + 1)
            self._epoch_end.wait()
        except (Stopped, Diverged):  # on every worker at the same step
            self._end_phase()
            self._epoch_end.wait()  # if the trial was pruned before this epoch, that wins
            raise
        except BaseException:
            self.trainer.runner.close()
            self._epoch_end.abandon()
            raise
        self._end_phase()

    def _end_phase(self) -> None:
        self.trainer.runner.close()
        weights = self.trainer.engine.close()
        del self.trainer  # with its optimizer's state
        if weights is not None:
            self._adopt(MultiTaskModel(self.config, self.model.architecture))
            self.objective.load_state_dict(weights)

    def train_epoch(self, totals: EpochTotals) -> None:
        self.objective.train()
        self.model.encoder.train(not self.trainer.phase.is_frozen)
        steps = self.sampler.steps(range(totals.epoch, totals.epoch + 1))
        keeper, clock = TotalsKeeper(totals, self.worker), CheckpointClock(self.worker)
        for step in steps[totals.steps :]:
            started, rows = time.perf_counter(), self.rows_of(step)
            keeper.add(step, rows, self.trainer.step(step, rows))
            is_due = clock.is_due()
            if is_due or step == steps[-1]:
                keeper.settle()  # it waits for a GPU, whose time then counts too
            seconds = time.perf_counter() - started
            totals.seconds += seconds
            self.worker.meter.stepped(self.trainer.tokens_in(rows), seconds)
            if self.worker.rank == 0:
                self.observer.progress(totals.epoch - 1 + totals.steps / len(steps))
            self._epoch_end.poll()
            if is_due:
                self._epoch_end.wait()  # the last epoch's record would delete this checkpoint
                state = dataclasses.replace(self.trainer.state(), totals=totals)
                if self.worker.rank == 0:
                    self.checkpoints.save_progress(state)
                clock.restart()

    def _end_epoch(self, totals: EpochTotals) -> None:
        model, is_last = self.trainer.scored_model(), totals.epoch == self.config.epochs
        predictions = {
            name: self._predict(model, name, totals.epoch)
            for name, task in self.config.tasks.items()
            if task.metric
        }
        self._epoch_end.wait()

        def finish(state: State) -> bool:
            fitted = state.fitted() if self.config.folds > 1 else None
            self.checkpoints.save_predictions(totals.epoch, predictions, fitted)
            self.checkpoints.save_epoch(totals.epoch, state, is_last)
            return self.observer.epoch_ended(self._report(totals, predictions))

        self._epoch_end.submit(finish, self.trainer.state(with_optimizer=not is_last))

    def _predict(self, model: MultiTaskModel, task: str, epoch: int) -> Predictions:
        if task in self._dev_features:
            outputs = outputs_from(model, task, self._dev_features[task])
        else:
            outputs = self._meter.dev_outputs(model, task, self.tokens[task].dev)
        if not outputs.isfinite().all():
            raise Diverged(f"an output for {task} was not finite after epoch {epoch}")
        config, tokens = self.config.tasks[task], self.tokens[task]
        return KINDS[config.kind].decode_dev(
            model.head_of[task].loss, outputs, config.metric, tokens.dev, tokens.dev_blocks
        )

    def _report(self, totals: EpochTotals, predictions: Mapping[str, Predictions]) -> EpochReport:
        dev, constant = {}, []
        for name, own in predictions.items():
            task = self.config.tasks[name]
            kind = KINDS[task.kind]
            dev[name] = kind.metrics[task.metric](own.values, self.tokens[name].dev.targets)
            constant += [name] * kind.is_constant(own.values)
        return EpochReport(
            totals.epoch,
            dev,
            loss={task: total / totals.examples[task] for task, total in totals.losses.items()},
            examples=totals.examples,
            train_seconds=totals.seconds,
            constant=constant,
            notes={name: total / count for name, (total, count) in totals.notes.items()},
            costs=self._meter.costs(),
        )
