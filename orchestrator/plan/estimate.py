"""What a sweep will cost in disk space and time, before it starts."""

import dataclasses
import statistics
import time
from dataclasses import dataclass

import numpy as np
import torch

from mtmodel.common.hardware import best_precision
from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.pairs import pair_type
from mtmodel.training import features
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, batch_sampler_of
from mtmodel.training.reports import Diverged, EpochReport
from orchestrator.plan.plan import Plan
from orchestrator.plan.resources import Allocation

_STATE = 3  # in models: the weights and the optimizer's two moments
_BYTES_OF_A_PREDICTION = 2
_BYTES_OF_A_TRIALS_RECORDS = 20_000
_SECONDS_OF_TIMING = 2.0
_ROWS_TIMED = 32
_CONFIGURATIONS_COUNTED = 20
_SECONDS_TO_START_RAY = 20.0
_SECONDS_TO_START_A_TRIAL = {False: 0.3, True: 15.0}  # by whether it needs Ray Train


@dataclass(frozen=True)
class DiskNeed:
    least: float  # in bytes, for any one trial to end
    most: float


def disk_need(plan: Plan, concurrent: int) -> DiskNeed:
    search, model = plan.sweep.search, max(each.size for each in plan.encoders.values())
    epochs = max(each.config.epochs for each in plan.survey.distinct)
    state = _STATE + any(each.config.phases[-1].averaging for each in plan.survey.distinct)
    # Its best model, its configuration's, the last epoch's state, a later one, and one on its way.
    running = model * (2 + 3 * state)
    leaders = search.keep + max(search.keep, search.confirm) * bool(search.confirm)
    kept = model * (min(leaders, plan.configurations) + 2)  # best/, and the next on its way
    kept += model * (2 + 2 * state) * min(search.keep, plan.trials - 1)  # if trials fail
    rows = sum(len(task.dev) for task in plan.tasks.values())
    predictions = rows * _BYTES_OF_A_PREDICTION * (epochs if plan.sweep.ablation else 1)
    small = plan.trials * (predictions + _BYTES_OF_A_TRIALS_RECORDS)
    small += _feature_bytes(plan)
    least = model * (2 if epochs == 1 else 1 + state)
    return DiskNeed(least, concurrent * running + kept + small)


def _feature_bytes(plan: Plan) -> int:
    sizes = {}
    for each in (each for each in plan.survey.distinct if each.config.frozen_epochs):
        config, trial_inputs = each.config, plan.trial_inputs[each.encoder]
        for task, own in config.tasks.items():
            inputs = config.max_length, pair_type(own.pair).together, own.swap_pairs
            splits = trial_inputs.tokens[task].train, trial_inputs.tokens[task].dev
            sizes[each.encoder, task, inputs, features.settings_of(config, task)] = sum(
                features.size_of(config, task, split, trial_inputs.architecture.hidden_size) or 0
                for split in splits
            )
    return sum(sizes.values())


def seconds_needed(plan: Plan, allocation: Allocation) -> float:
    """From a few steps on this machine, as if no trial were pruned."""
    torch.set_num_threads(allocation.cpus)
    device = torch.device("cuda" if allocation.gpus else "cpu")
    distinct = plan.survey.distinct
    counted = distinct[:: -(-len(distinct) // _CONFIGURATIONS_COUNTED)]
    paces: dict[str, tuple[float, float]] = {}
    trials = []
    for each in counted:
        if each.encoder not in paces:
            paces[each.encoder] = _pace(plan, each.encoder, each.config, device)
        trials.append(_trial_seconds(plan, each.encoder, each.config, *paces[each.encoder]))
    needs_train = allocation.needs_train(plan.sweep.execution)
    trial = statistics.fmean(trials) / allocation.per_trial + _SECONDS_TO_START_A_TRIAL[needs_train]
    return _SECONDS_TO_START_RAY + trial * -(-plan.trials // allocation.concurrent)


def _trial_seconds(
    plan: Plan, encoder: str, config: TrialConfig, training: float, scoring: float
) -> float:
    trial_inputs = plan.trial_inputs[encoder]
    tokens, sampler = trial_inputs.tokens, batch_sampler_of(config)
    seconds, epochs = 0.0, range(1, 1)
    for phase in config.phases:
        epochs = range(epochs.stop, epochs.stop + phase.epochs)
        for task, examples in sampler.examples(epochs).items():
            if task in config.tasks:
                train, dev = (
                    np.minimum(split.row_lengths + 3, config.max_length)
                    for split in (tokens[task].train, tokens[task].dev)
                )
                drawn, scorings, width = (
                    examples,
                    phase.epochs,
                    trial_inputs.architecture.hidden_size,
                )
                if phase.is_frozen and features.size_of(config, task, tokens[task].train, width):
                    drawn = min(drawn, len(train))
                if phase.is_frozen and features.size_of(config, task, tokens[task].dev, width):
                    scorings = 1
                seconds += drawn * train.mean() * (scoring if phase.is_frozen else training)
                seconds += scorings * dev.sum() * scoring
    return seconds


class _Unobserved:
    def progress(self, epochs_done: float) -> None:
        pass

    def epoch_ended(self, report: EpochReport) -> bool:
        return False


def _pace(
    plan: Plan, encoder: str, config: TrialConfig, device: torch.device
) -> tuple[float, float]:
    """Seconds for a token, in training and in scoring."""
    if config.precision == "auto":
        config = dataclasses.replace(config, precision=best_precision(device.type == "cuda"))
    worker, nowhere = Worker(device, plan.sweep.execution), Checkpoints(Location.of("."))
    training = Training(config, plan.trial_inputs[encoder], worker, nowhere, _Unobserved())
    training.begin(config.phases[-1])
    model, tokens = training.model, training.tokens
    samples = {
        task: model.inputs(task, split, np.arange(min(_ROWS_TIMED, len(split))))
        for task in config.tasks
        for split in [tokens[task].dev]
    }
    with torch.no_grad():
        started = time.perf_counter()
        float(sum(each.sum() for each in model.eval()(samples).values()))  # waits for a GPU
        scoring = (time.perf_counter() - started) / sum(len(s.ids) for s in samples.values())
    model.train()
    paces, deadline = [], time.perf_counter() + _SECONDS_OF_TIMING
    for step in training.sampler.steps(range(1, config.epochs + 1)):
        started, rows = time.perf_counter(), training.rows_of(step)
        try:
            training.step(step, rows, lr=0.0)
        except Diverged:  # the trial itself will report it
            break
        count = sum(len(model.inputs(task, tokens[task].train, rows[task]).ids) for task in rows)
        paces += [(time.perf_counter() - started) / count] if count else []
        if len(paces) > 1 and time.perf_counter() > deadline:
            break
    return statistics.median_low(paces or [3 * scoring]), scoring
