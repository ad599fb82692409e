"""Times a few steps and one scoring of a trial, on this machine."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from mtmodel.common.hardware import best_precision
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.distributed.worker import STEPS_TO_CAPTURE
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.encoding import tokens_in_a_batch
from mtmodel.training.features import features_of
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.reports import Unobserved

_SECONDS_OF_TIMING = 1.5


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    setup: float  # to build the model and capture its steps
    training: float  # for each token
    scoring: float


def measure_pace(config: TrialConfig, inputs: TrialInputs, worker: Worker) -> Pace:
    is_on_gpu = worker.device.type == "cuda"
    if config.precision == "auto":
        config = dataclasses.replace(
            config, precision=best_precision(is_on_gpu, worker.device.index)
        )
    if is_on_gpu:  # a process's first trial also loads CUDA's libraries
        _measure(config, inputs, worker, warm_up_steps=1, seconds=0)
    return _measure(
        config, inputs, worker, STEPS_TO_CAPTURE if is_on_gpu else 1, _SECONDS_OF_TIMING
    )


def _measure(
    config: TrialConfig, inputs: TrialInputs, worker: Worker, warm_up_steps: int, seconds: float
) -> Pace:
    def now() -> float:
        if worker.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    started = now()
    training = Training(config, inputs, worker, Checkpoints(Location.of(".")), Unobserved())
    phase, epochs = config.phase_epochs()[-1]
    training.begin(phase, epochs)
    steps = _steps(training, training.sampler.steps(epochs))
    warming_up = sum(itertools.islice(steps, warm_up_steps))
    warm, tokens = now(), 0
    while not tokens or now() < warm + seconds:
        tokens += sum(itertools.islice(steps, -(-warm_up_steps // 5)))
    per_token = (now() - warm) / tokens

    task = max(config.tasks, key=lambda name: len(inputs.tokens[name].dev))
    dev, model = inputs.tokens[task].dev, training.model
    lengths = dev.sequence_tokens(config.max_length)
    rows = np.flatnonzero(lengths.cumsum() - lengths < tokens_in_a_batch(model))
    scored = now()
    features_of(model, task, dev, worker, rows=rows)
    scoring = (now() - scored) / lengths[rows].sum()
    return Pace(max(warm - started - warming_up * per_token, 0), per_token, scoring)


def _steps(training: Training, steps: range) -> Iterator[int]:
    """Takes steps without end, and gives about how many tokens each had."""
    examples = training.trainer.batches.examples
    lengths = {task: own.tokens() * own.settings.passes for task, own in examples.items()}
    for step in itertools.cycle(steps):
        rows = training.rows_of(step)
        training.trainer.step(step, rows)
        yield max(int(sum(lengths[task][own].sum() for task, own in rows.items())), 1)
