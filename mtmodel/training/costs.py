"""What a trial's exported model costs to use: its size, and its time for a row of each task.

Scoring the dev rows is a prediction, so it is timed. Where it is another computation than the
exported model's, a sample of the dev rows is timed before the trial trains.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.common.hardware import hardware_name
from mtmodel.common.hashing import digest
from mtmodel.distributed import Worker
from mtmodel.nn.lora import is_adapter, without_adapters
from mtmodel.tasks.tokens import TaskTokens, TokenSplit
from mtmodel.training.encoding import tokens_in_a_batch
from mtmodel.training.features import settings_of
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.reports import Costs
from mtmodel.training.scoring import outputs_of

_SMALL_HEAD = 0.05  # of the encoder's matrices, and so at most about that share of the time
_BATCHES_IN_A_SAMPLE = 4
_SHORT_SECONDS = 2.0  # warming up can be much of a pass that is shorter
_MOST_PASSES = 8

# By hardware and computation. A process runs many trials, and pays for extra passes only once.
_warm: set[tuple[str, str]] = set()
_sampled: dict[tuple[str, str], list[float]] = {}


class CostMeter:
    def __init__(
        self,
        model: MultiTaskModel,
        tokens: Mapping[str, TaskTokens],
        tokenizer_bytes: int,
        worker: Worker,
    ) -> None:
        """The model must still be whole. `tokens` has the rows of all folds."""
        config, self._tokens, self._worker = model.config, tokens, worker
        weights = [each for name, each in model.state_dict().items() if not is_adapter(name)]
        self._bytes = sum(each.nbytes for each in weights) + tokenizer_bytes
        self._parameters = sum(e.numel() for n, e in model.named_parameters() if not is_adapter(n))
        self._hardware = hardware_name(worker.device)
        self._computations = {
            name: _computation(model, name, tokens[name].dev)
            for name, task in config.tasks.items()
            if task.metric
        }
        self._scores_as_exported = (
            worker.size == 1
            and worker.execution.zero_stage != 3
            and not config.lora_rank  # each pass merges the adapters anew
            and config.frozen_epochs < config.epochs
        )
        self._seconds: dict[str, float] = {}

    def costs(self) -> Costs:
        return Costs(
            parameters=self._parameters,
            bytes=self._bytes,
            hardware=self._hardware,
            computations=self._computations,
            row_seconds=dict(self._seconds),
        )

    def dev_outputs(self, model: MultiTaskModel, task: str, dev: TokenSplit) -> Tensor:
        score = partial(outputs_of, model, task, dev, self._worker)
        if not self._scores_as_exported:
            return score()
        key = self._hardware, self._computations[task]
        outputs, seconds = _timed(score, model.device)
        if key not in _warm and seconds < _SHORT_SECONDS:
            seconds = min(seconds, _timed(score, model.device)[1])
        _warm.add(key)
        self._seconds[task] = seconds / len(dev)
        return outputs

    def time_samples(self, model: MultiTaskModel) -> None:
        """On every worker, before an engine has the model."""
        for task in () if self._scores_as_exported else self._computations:
            if self._worker.rank == 0:
                self._seconds[task] = self._time_sample(model, task)
            self._worker.gather(None)  # the others wait, and the trial shows progress

    def _time_sample(self, model: MultiTaskModel, task: str) -> float:
        """Later trials add a short pass each, as the machine may have been busy at first."""
        sample, stands_for = _sample(model, self._tokens[task])
        predict = partial(outputs_of, model, task, sample, Worker(model.device))
        passes = _sampled.setdefault((self._hardware, self._computations[task]), [])
        if not passes or (len(passes) < _MOST_PASSES and min(passes) < _SHORT_SECONDS):
            with _as_exported(model):
                passes += [_timed(predict, model.device)[1] for _ in range(1 if passes else 2)]
        return min(passes) / stands_for


def _computation(model: MultiTaskModel, task: str, dev: TokenSplit) -> str:
    """A hash of what decides the time. The weights' values and how they were learnt do not."""
    head, config = model.head_of[task], model.config
    matrices = (each.weight for each in model.encoder.modules() if isinstance(each, nn.Linear))
    own = sum(each.numel() for each in head.parameters())
    is_small = own < _SMALL_HEAD * sum(each.numel() for each in matrices)
    cut_at = config.max_length if _may_be_cut(dev, config.max_length) else None
    rows = config.tasks[task].kind, len(dev), int(dev.row_lengths.sum()), cut_at
    network = repr(model.architecture), settings_of(config, task), head.pair.together
    return digest([rows, network, 0 if is_small else own])[:12]


def _may_be_cut(split: TokenSplit, max_length: int) -> bool:
    return bool(split.row_lengths.max() > split.pair.room(max_length))


@contextmanager
def _as_exported(model: MultiTaskModel) -> Iterator[None]:
    packing = model.packing
    model.place(model.device)
    model.refresh_copies()
    try:
        with without_adapters(model.encoder):
            yield
    finally:
        model.packing = packing
        for layer in model.encoder.matrix_layers():
            layer.copy = None  # under ZeRO-3 nothing would keep it up to date


def _sample(model: MultiTaskModel, tokens: TaskTokens) -> tuple[TokenSplit, float]:
    """Some dev rows, and how many rows of the mean length have as many tokens."""
    lengths = tokens.dev.sequence_tokens(model.config.max_length)
    stride = -(-int(lengths.sum()) // (_BATCHES_IN_A_SAMPLE * tokens_in_a_batch(model)))
    # Whole blocks, as a text that several rows share is encoded once.
    is_taken = np.isin(tokens.dev_blocks, np.unique(tokens.dev_blocks)[::stride])
    return tokens.dev.where(is_taken), float(lengths[is_taken].sum() / lengths.mean())


def _timed(predict: Callable[[], Tensor], device: torch.device) -> tuple[Tensor, float]:
    """The outputs come on the host, so a GPU has finished by then."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    began, used = time.perf_counter(), time.process_time()
    outputs = predict()
    seconds, used = time.perf_counter() - began, time.process_time() - used
    # If a process got less than one core, the rest of the time went to other programs.
    return outputs, min(used, seconds) if device.type == "cpu" and _has_fine_clock() else seconds


def _has_fine_clock() -> bool:
    """Some systems count a process's time in ticks of 10 ms, which a pass may fall between."""
    return len({time.process_time() for _ in range(3)}) == 3
