"""From a trial's settings as written to its config, refusing what does not go together."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.common.registry import VariantValues
from mtmodel.config.label_keys import labels_under
from mtmodel.config.resolved import Draw, Phase, TaskConfig, TrialConfig
from mtmodel.config.settings import VARIANTS, TaskSettings, TrialSettings
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.losses import LOSSES
from mtmodel.nn.pairs import pair_type
from mtmodel.nn.pooling import pooling_type
from mtmodel.optim.balancers import BALANCERS
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.sampling import SAMPLERS
from mtmodel.tasks.task import Task

# The phase of `pretrain_tasks` leaves these at their defaults, so that more trials share it.
_AFTER_PRETRAINING = {
    "paced_by",
    "frozen_epochs",
    "head_lr",
    "layer_decay",
    "frozen_layers",
    "averaging",
}
_NO_EFFECT = {"pooling": None, "head_layers": 1, "dropout": None, "swap_pairs": False}


def resolve(
    settings: TrialSettings,
    tasks: Mapping[str, Task],
    architecture: Architecture,
    auto_precision: str,
    folds: int = 1,
) -> TrialConfig:
    names = sorted(set(settings.train_tasks or tasks))
    encoder_drops = bool(settings.epochs and settings.encoder_dropout)

    @functools.cache
    def config_of(name: str) -> TaskConfig:
        own = settings.of_task(name)
        return _resolve_task(own, tasks[name], architecture, encoder_drops, settings.variants)

    configs = {name: config_of(name) for name in names}
    for name, task in configs.items():
        _check_task(name, task, architecture, settings.variants)
    _check_trial(settings, configs, architecture)
    phases = (
        Phase(True, settings.frozen_epochs, settings.frozen_lr, "constant", 0.0, None, 1.0, 0, 0.0),
        _fine_tuning(settings, configs, architecture),
    )
    draws = {
        name: _draw(name, tasks[name], config_of(name), settings)
        for name in sorted({*names, *(settings.paced_by or ())})
    }
    drops = encoder_drops or any(task.dropout for task in configs.values())
    is_alone = len(names) == 1  # one task has none to be compared with
    balancer = BALANCERS[settings.balancing]
    compares_tasks = balancer.compares_gradients or balancer.compares_losses
    sampling = "joint" if len(draws) == 1 else settings.sampling
    if compares_tasks and not is_alone and not SAMPLERS[sampling].is_joint:
        raise ImpossibleSettings(f"balancing: {settings.balancing} needs sampling: joint.")
    has_first_phase = settings.pretrain_tasks and settings.pretrain_epochs
    lora_rank = (settings.lora_rank or 0) if settings.epochs or has_first_phase else 0
    config = TrialConfig(
        tasks=configs,
        draws=draws,
        phases=tuple(phase for phase in phases if phase.epochs),
        norm=settings.norm,
        sampling=sampling,
        balancing="sum" if is_alone and compares_tasks else settings.balancing,
        optimizer=settings.optimizer,
        weight_decay=settings.weight_decay,
        clip=settings.clip,
        steps_per_epoch=_effective_cap(settings.steps_per_epoch, sampling, draws),
        encoder_dropout=settings.encoder_dropout if settings.epochs else None,
        max_length=settings.max_length,
        precision=auto_precision if settings.precision == "auto" else settings.precision,
        seed=settings.seed,
        folds=folds,
        dropout_seed=settings.dropout_seed if drops else 0,
        lora_rank=lora_rank,
        lora_alpha=settings.lora_alpha if lora_rank else 0.0,
    )
    config = replace(config, variants=_variant_values(settings.variants, config))
    if not has_first_phase:
        return config
    phase = resolve(_pretraining(settings), tasks, architecture, auto_precision, folds)
    return replace(config, pretraining=phase.unscored())


def _pretraining(settings: TrialSettings) -> TrialSettings:
    own = {key: TrialSettings.model_fields[key].default for key in _AFTER_PRETRAINING}
    own |= {"train_tasks": settings.pretrain_tasks, "pretrain_tasks": None}
    own |= {"epochs": settings.pretrain_epochs, "lr": settings.pretrain_lr}
    return settings.model_copy(update=own)


def _draw(name: str, task: Task, config: TaskConfig, settings: TrialSettings) -> Draw:
    examples = task.kind.examples(config.make_loss(settings.variants))
    rows, held_out = task.examples_in(examples, settings.max_length)
    if rows <= max(held_out, default=0):
        raise ImpossibleSettings(
            f"task {name} cannot have loss: {config.loss}: no query of its train rows has "
            "candidates with different labels."
        )
    return Draw(rows, config.batch_size, held_out)


def _fine_tuning(
    settings: TrialSettings, configs: Mapping[str, TaskConfig], architecture: Architecture
) -> Phase:
    balancer = BALANCERS.configured(settings.balancing, settings.variants)(list(configs))
    heads_learn = (balancer.own_lr is None and list(balancer.parameters())) or any(
        task.has_layers or not pooling_type(task.pooling).is_fixed for task in configs.values()
    )
    is_one_layer = settings.frozen_layers and settings.frozen_layers == architecture.layers - 1
    return Phase(
        is_frozen=False,
        epochs=settings.epochs,
        lr=settings.lr,
        schedule=settings.schedule,
        warmup=settings.warmup,
        head_lr=settings.head_lr if heads_learn and settings.head_lr != settings.lr else None,
        layer_decay=1.0 if is_one_layer else settings.layer_decay,
        frozen_layers=settings.frozen_layers,
        averaging=settings.averaging,
    )


def _resolve_task(
    settings: TaskSettings,
    task: Task,
    architecture: Architecture,
    encoder_drops: bool,
    variants: VariantValues,
) -> TaskConfig:
    ignored = {key: _NO_EFFECT[key] for key in task.kind.ignores}
    settings = settings.model_copy(update=ignored) if ignored else settings
    pair_name = settings.pair if task.is_pair else None
    is_similarity, is_deep = pair_type(pair_name).is_similarity, settings.head_layers > 1
    dropout = settings.dropout if is_deep or not is_similarity else None
    labels = labels_under(task, vars(settings))
    loss = settings.loss or task.kind.default_loss(labels, is_similarity)
    is_scaled = LOSSES.configured(loss, variants)(labels).scales_labels
    return TaskConfig(
        kind=task.spec.kind,
        labels=labels if is_scaled else replace(labels, scale=None),
        metric=task.spec.metric_name,
        pooling=settings.pooling,
        pair=pair_name,
        loss=loss,
        head_layers=settings.head_layers,
        head_width=(settings.head_width or architecture.hidden_size) if is_deep else None,
        head_activation=settings.head_activation if is_deep else None,
        dropout=dropout,
        batch_size=settings.batch_size,
        weight=settings.weight,
        swap_pairs=settings.swap_pairs and task.is_pair and not is_similarity,
        rdrop=settings.rdrop if encoder_drops or dropout else 0.0,
    )


def _check_task(
    name: str, task: TaskConfig, architecture: Architecture, variants: VariantValues
) -> None:
    pair, labels = pair_type(task.pair), task.labels
    loss = task.make_loss(variants)
    problems = KINDS[task.kind].conflicts(loss, pair)
    if pooling_type(task.pooling).needs_pooler and not architecture.has_pooler:
        problems["pooling"] = "the checkpoint has no pooler layer; use cls"
    if pair.is_similarity and loss.outputs > 1:
        problems["pair"] = f"it gives one number, and loss: {task.loss} needs more"
    elif pair.is_similarity and len(labels.classes) == 2 and not labels.has_positive:
        problems["pair"] = "name the label of similar texts as its `positive`"
    if pair.together and not architecture.takes_pairs:
        problems["pair"] = "the encoder has no second segment; use enhanced"
    for key, problem in problems.items():
        if problem:
            raise ImpossibleSettings(
                f"task {name} cannot have {key}: {vars(task)[key]}: {problem}."
            )


def _variant_values(given: VariantValues, config: TrialConfig) -> dict[str, Any]:
    """The given values that belong to a variant in use and differ from their default."""
    defaults = {
        f"{name}.{setting}": value
        for key, name in config.variants_used()
        if name in VARIANTS[key].settings
        for setting, value in VARIANTS[key].settings[name]()
    }
    return {key: value for key, value in sorted(given.items()) if value != defaults.get(key, value)}


def _check_trial(
    settings: TrialSettings, configs: Mapping[str, TaskConfig], architecture: Architecture
) -> None:
    if not settings.epochs and not settings.frozen_epochs:
        raise ImpossibleSettings("epochs and frozen_epochs are both 0. Raise one.")
    if settings.norm == "pre" and not architecture.can_pre_norm:
        raise ImpossibleSettings(
            f"norm: pre is for BERT checkpoints, which {settings.encoder} is not. Leave it out."
        )
    if settings.epochs and (settings.frozen_layers or settings.layer_decay != 1):
        if not architecture.layers:
            raise ImpossibleSettings(
                f"frozen_layers and layer_decay need layers with weights of their own, which "
                f"{settings.encoder} does not have. Leave them out."
            )
        if settings.frozen_layers >= architecture.layers:
            raise ImpossibleSettings(
                f"frozen_layers: {settings.frozen_layers} leaves none of the encoder's "
                f"{architecture.layers} layers to train. Lower it, or use frozen_epochs."
            )
    if (settings.lora_rank or 0) > architecture.hidden_size:
        raise ImpossibleSettings(
            f"lora_rank: {settings.lora_rank} is more than the encoder's width of "
            f"{architecture.hidden_size}. Lower it."
        )
    if settings.max_length > architecture.max_length:
        raise ImpossibleSettings(
            f"max_length: {settings.max_length} is more than the encoder's "
            f"{architecture.max_length} positions. Lower it."
        )
    if settings.frozen_epochs and not any(task.has_layers for task in configs.values()):
        raise ImpossibleSettings(
            "frozen_epochs would train nothing, as no head has a layer. Raise head_layers."
        )


def _effective_cap(cap: int | None, sampling: str, draws: Mapping[str, Draw]) -> int | None:
    """None for a cap that no epoch reaches."""
    rows = sum(draw.rows for draw in draws.values())
    sizes = [draw.batch_size for draw in draws.values()]
    if SAMPLERS[sampling].is_joint:
        most_steps = -(-rows // sum(sizes))
    else:
        most_steps = rows // min(sizes) + len(sizes)
    return cap if cap is not None and cap < most_steps else None
