"""A trial's settings, resolved against its tasks and encoder.

A setting that has no effect gets one fixed value, so two trials that compute the same have equal
configs. Give a new field a default: while it has that value it stays out of the trial's id.
"""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mtmodel.common.errors import ImpossibleSettings
from mtmodel.common.registry import VariantValues
from mtmodel.config.label_keys import labels_under
from mtmodel.config.settings import VARIANTS, TaskSettings, TrialSettings
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.heads import HeadConfig
from mtmodel.nn.losses import LOSSES, Loss
from mtmodel.nn.pairs import pair_type
from mtmodel.nn.pooling import pooling_type
from mtmodel.optim.balancers import BALANCERS
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.sampling import SAMPLERS
from mtmodel.tasks.splitting import fold_of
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


@dataclass(frozen=True)
class TaskConfig(HeadConfig):
    kind: str
    metric: str  # empty in the phase of `pretrain_tasks`, which is not scored
    batch_size: int
    weight: float
    swap_pairs: bool
    rdrop: float

    def make_loss(self, variants: VariantValues) -> Loss:
        loss: Loss = LOSSES.configured(self.loss, variants)(self.labels)
        return loss


@dataclass(frozen=True)
class Draw:
    """A task as the sampler sees it."""

    rows: int  # examples, which for most kinds are rows
    batch_size: int
    held_out: tuple[int, ...] = ()  # of those rows, in each fold

    def rows_in(self, fold: int) -> int:
        return self.rows - (self.held_out[fold] if self.held_out else 0)


@dataclass(frozen=True)
class Phase:
    """A run of epochs with an optimizer of its own."""

    is_frozen: bool
    epochs: int
    lr: float
    schedule: str
    warmup: float
    head_lr: float | None  # None if it is `lr`
    layer_decay: float
    frozen_layers: int
    averaging: float


@dataclass(frozen=True)
class TrialConfig:
    tasks: dict[str, TaskConfig]  # by name, so that the order in a file changes nothing
    draws: dict[str, Draw]  # the trained tasks, and those that only set their pace
    phases: tuple[Phase, ...]
    norm: str
    sampling: str
    balancing: str
    optimizer: str
    weight_decay: float
    clip: float | None
    steps_per_epoch: int | None
    encoder_dropout: float | None
    max_length: int
    precision: str
    seed: int
    variants: dict[str, Any] = field(default_factory=dict)  # by VARIANT.SETTING
    folds: int = 1
    dropout_seed: int = 0
    pretraining: "TrialConfig | None" = None  # a trial whose last weights this one starts from
    lora_rank: int = 0
    lora_alpha: float = 0.0

    @property
    def fold(self) -> int:
        return fold_of(self.seed, self.folds)

    @property
    def stages(self) -> list["TrialConfig"]:
        return [self.pretraining, self] if self.pretraining else [self]

    def variants_used(self) -> list[tuple[str, str]]:
        """Each key that chooses a variant, with the name of each one chosen."""
        parts = self, *self.tasks.values(), *self.phases
        used = ((key, vars(part).get(key)) for key in VARIANTS for part in parts)
        return list(dict.fromkeys((key, name) for key, name in used if name))

    def phase_epochs(self) -> list[tuple[Phase, range]]:
        """Each phase with the numbers of its epochs, which count from 1."""
        firsts = itertools.accumulate((phase.epochs for phase in self.phases), initial=1)
        return [(p, range(at, at + p.epochs)) for p, at in zip(self.phases, firsts, strict=False)]

    @property
    def epochs(self) -> int:
        return sum(phase.epochs for phase in self.phases)

    @property
    def frozen_epochs(self) -> int:
        return sum(phase.epochs for phase in self.phases if phase.is_frozen)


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
    unscored = {name: replace(task, metric="") for name, task in phase.tasks.items()}
    return replace(config, pretraining=replace(phase, tasks=unscored))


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
