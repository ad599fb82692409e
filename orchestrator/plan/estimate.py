"""What a sweep will cost in disk space and time, before it starts."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass

from mtmodel.common.gpus import choose_device, find_gpus
from mtmodel.common.hardware import threads
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.nn.pairs import pair_type
from mtmodel.training import features
from mtmodel.training.loop import TrialInputs, batch_sampler_of
from orchestrator.plan.pace import Pace, measure_pace
from orchestrator.plan.plan import Plan, Resolved
from orchestrator.plan.resources import Allocation
from orchestrator.plan.sizes import Sizes, sizes_of
from orchestrator.plan.workload import STATE, Workload

_BYTES_OF_A_PREDICTION = _BYTES_OF_A_PROBABILITY = 2
_BYTES_OF_A_TRIALS_RECORDS = 20_000
_BYTES_EXPORTED_IN_A_SECOND = 1e8  # read, renamed and written
_OPERATIONS_OF_A_CPU = 5e10  # in a second
_CONFIGURATIONS_COUNTED = 20
_MOST_TIMED = 4  # configurations of one encoder
_SECONDS_TO_START_RAY = 20.0
_SECONDS_TO_START_WORKERS = 15.0  # on Ray Train, once
_SECONDS_TO_FINISH = 4.0
_RESERVE = 3
# Compiling takes about 40 s, and saves about 0.12 ms for each layer in a step of BERT-base.
_LAYER_STEPS_TO_COMPILE = 400_000
_MOST_COMPILED_FORMS = 4  # torch stops compiling a function after 8


@dataclass(frozen=True)
class DiskNeed:
    least: float  # in bytes, for any one trial to end
    most: float


def largest_sizes(plan: Plan) -> list[Sizes]:
    """For each encoder, those of the configuration that trains the most of it."""
    ordered = sorted(plan.survey.distinct, key=lambda each: each.config.lora_rank or math.inf)
    return [
        sizes_of(config, plan.encoders[name].architecture, plan.encoders[name].weights)
        for name, config in {each.encoder: each.config for each in ordered}.items()
    ]


def disk_need(plan: Plan, concurrent: int) -> DiskNeed:
    search, sizes = plan.sweep.search, largest_sizes(plan)
    model, exported = max(each.trained for each in sizes), max(each.encoder for each in sizes)
    base = sum(each.size for each in plan.lora_encoders.values())
    epochs = max(each.config.epochs for each in plan.survey.distinct)
    state = STATE + any(each.config.phases[-1].averaging for each in plan.survey.distinct)
    # The best models of it and its configuration, the last state, a later one, and one on its way.
    running = model * (1 + search.folds + 3 * state)
    leaders = search.keep + max(search.keep, search.confirm) * bool(search.confirm)
    leaders = plan.survey.compared if plan.sweep.ablation else leaders
    kept = model * min(leaders, plan.configurations)
    kept += base + 2 * exported  # best/, and the next on its way
    kept += model * (2 + 2 * state) * min(search.keep, plan.trials - 1)  # if trials fail
    rows = sum(len(task.dev) for task in plan.tasks.values()) // search.folds
    predictions = rows * _BYTES_OF_A_PREDICTION * (epochs if search.needs_every_epoch else 1)
    with_classes = (task for task in plan.tasks.values() if task.kind.layout == "rows")
    cells = sum(len(task.dev) * len(task.labels.classes) for task in with_classes) // search.folds
    predictions += cells * _BYTES_OF_A_PROBABILITY * (epochs if search.folds > 1 else 1)
    small = plan.most_trials * (predictions + _BYTES_OF_A_TRIALS_RECORDS)
    small += _feature_bytes(plan)
    seeds = search.looks[-1] + len(plan.sweep.confirm_seeds) + len(plan.sweep.tuning_seeds)
    kept += model * min(len(plan.shared_phases) * seeds, plan.most_trials)
    least = base + max(model + exported, model * (1 + state) * (epochs > 1))
    return DiskNeed(least, concurrent * running + kept + small)


def _feature_bytes(plan: Plan) -> int:
    sizes = {}
    for each in (each for each in plan.survey.distinct if each.config.frozen_epochs):
        config, trial_inputs = each.config, plan.trial_inputs[each.encoder]
        for task, own in config.tasks.items():
            inputs = config.max_length, pair_type(own.pair).together, own.swap_pairs
            splits = trial_inputs.tokens[task].train, trial_inputs.tokens[task].dev
            sizes[
                each.encoder, each.pretraining_id, task, inputs, features.settings_of(config, task)
            ] = sum(
                features.size_of(config, task, split, trial_inputs.architecture.hidden_size) or 0
                for split in splits
            )
    return sum(sizes.values()) * plan.sweep.search.folds


def seconds_needed(plan: Plan, allocation: Allocation) -> tuple[float, float]:
    """With the fewest trials and the most. From a few steps here, as if none were pruned."""
    worker = Worker(choose_device("cuda" if allocation.gpus else "cpu"), plan.sweep.execution)
    paces: dict[str, dict[object, Pace]] = defaultdict(dict)  # for each encoder
    trials, tests = [], []
    for each in some_configurations(plan):
        inputs, known = plan.trial_inputs[each.encoder], paces[each.encoder]
        key = pace_key(each.config, allocation)
        if key not in known and len(known) < _MOST_TIMED:
            with threads(allocation.cpus):
                known[key] = measure_pace(each.config, inputs, worker)
        pace = known.get(key) or next(iter(known.values()))
        trials.append(trial_seconds(each.config, inputs, pace, allocation))
        tests.append(seconds_to_test(plan, each, allocation, pace.scoring))
        if phase := each.config.pretraining:
            if phase.tasks.keys() - each.config.tasks.keys():  # their tokens may cost far more
                own = key, *phase.tasks
                with threads(allocation.cpus):
                    pace = known[own] = known.get(own) or measure_pace(phase, inputs, worker)
            trials[-1] += trial_seconds(phase, inputs, pace, allocation) / sharers(plan, each)
    needs_train = allocation.needs_train(plan.sweep.execution)
    start = _SECONDS_TO_START_RAY + _SECONDS_TO_START_WORKERS * needs_train
    ends = start + finishing_seconds(plan) + statistics.fmean(tests)
    least, most = (
        ends + statistics.fmean(trials) * -(-count // allocation.concurrent)
        for count in (plan.trials, plan.most_trials)
    )
    return least, most


def sharers(plan: Plan, trial: Resolved) -> float:
    """About how many of the configurations that are tried have this trial's first phase."""
    distinct = plan.survey.distinct
    share = sum(each.pretraining_id == trial.pretraining_id for each in distinct) / len(distinct)
    return max(share * plan.configurations, 1)


def repays_compiling(plan: Plan, allocation: Allocation) -> bool:
    """Whether each worker process has enough steps ahead of it."""
    work = []
    for each in some_configurations(plan):
        phase, epochs = each.config.phase_epochs()[-1]
        steps = len(batch_sampler_of(each.config).steps(epochs)) * (not phase.is_frozen)
        work.append(steps * plan.encoders[each.encoder].architecture.layers)
    share = 1 / plan.sweep.search.reduction if plan.sweep.search.prunes else 1
    trials = max(plan.trials * share / allocation.concurrent, 1)
    configs = ((each.encoder, each.config) for each in plan.survey.distinct)
    forms = len({(name, *_compiled_form(own)) for name, own in configs})
    is_long = statistics.fmean(work) * trials >= forms * _LAYER_STEPS_TO_COMPILE
    return allocation.gpus > 0 and is_long and forms <= _MOST_COMPILED_FORMS


def _compiled_form(config: TrialConfig) -> tuple[object, ...]:
    lora = config.lora_rank, config.lora_alpha
    return config.encoder_dropout, config.norm, config.precision, lora


def some_configurations(plan: Plan) -> list[Resolved]:
    distinct = plan.survey.distinct
    return distinct[:: -(-len(distinct) // _CONFIGURATIONS_COUNTED)]


def pace_key(config: TrialConfig, allocation: Allocation) -> object:
    """What changes an encoder's pace. On a CPU, time goes by the tokens and by what is trained."""
    sizes = tuple(task.batch_size for task in config.tasks.values())
    on_a_gpu = sizes, config.sampling, config.balancing, config.optimizer, config.precision
    return bool(config.lora_rank), on_a_gpu if allocation.gpus else None


def trial_seconds(
    config: TrialConfig, inputs: TrialInputs, pace: Pace, allocation: Allocation
) -> float:
    return Workload.of(config, inputs).seconds(pace, allocation)


def operations_per_token(plan: Plan, encoder: str) -> float:
    """In a forward pass."""
    architecture = plan.encoders[encoder].architecture
    return 24.0 * architecture.layers * architecture.hidden_size**2


def finishing_seconds(plan: Plan) -> float:
    """To stop Ray, and to write best/ and the report. Without the test files."""
    return _finishing(max(each.size for each in plan.encoders.values()))


def _finishing(encoder_bytes: float) -> float:
    return _SECONDS_TO_FINISH + encoder_bytes / _BYTES_EXPORTED_IN_A_SECOND


def reserved_seconds(plan: Plan) -> float:
    """What `search.time` keeps for those, with room for a slow disk or a busy machine."""
    return reserve_for(max(each.size for each in plan.encoders.values()))


def reserve_for(encoder_bytes: float) -> float:
    return _RESERVE * _finishing(encoder_bytes)


def seconds_to_test(
    plan: Plan, trial: Resolved, allocation: Allocation, per_token: float | None
) -> float:
    """For one model, on the driver. `per_token` is a worker's pace in scoring, if that is known."""
    config, tokens = trial.config, plan.trial_inputs[trial.encoder].tokens
    count = sum(
        len(test) * float(tokens[name].dev.sequence_tokens(config.max_length).mean())
        for name in config.tasks
        if (test := plan.tasks[name].test)
    )
    if not count:
        return 0.0
    if per_token is None or (allocation.gpus and not find_gpus().usable):  # a cluster's head
        per_token = operations_per_token(plan, trial.encoder) / _OPERATIONS_OF_A_CPU
    # The model is loaded again.
    return count * per_token + plan.encoders[trial.encoder].size / _BYTES_EXPORTED_IN_A_SECOND
