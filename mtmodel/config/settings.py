"""The trial keys as users write them, each checked on its own."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from mtmodel.common.registry import Registry, Settings
from mtmodel.config.label_keys import OF_TASK, ThresholdSetting, WeightsSetting
from mtmodel.nn import masked_lm, ranking  # noqa: F401  (they register losses)
from mtmodel.nn.heads import ACTIVATIONS
from mtmodel.nn.losses import LOSSES
from mtmodel.nn.pairs import PAIRS
from mtmodel.nn.pooling import POOLINGS
from mtmodel.optim.balancers import BALANCERS
from mtmodel.optim.optimizers import OPTIMIZERS
from mtmodel.optim.schedules import SCHEDULES
from mtmodel.tasks.sampling import SAMPLERS

VARIANTS: dict[str, Registry[Any]] = {  # by the key that chooses one
    "pooling": POOLINGS,
    "pair": PAIRS,
    "head_activation": ACTIVATIONS,
    "loss": LOSSES,
    "sampling": SAMPLERS,
    "balancing": BALANCERS,
    "optimizer": OPTIMIZERS,
    "schedule": SCHEDULES,
}


def variant_settings() -> dict[str, type[Settings]]:
    """By the variant's name, which is the first part of their keys."""
    found: dict[str, type[Settings]] = {}
    for registry in VARIANTS.values():
        if clashes := registry.settings.keys() & {*found, "per_task"}:
            raise ValueError(f"the name '{min(clashes)}' is taken by another variant with settings")
        found |= registry.settings
    return found


Positive = Annotated[float, Field(gt=0, le=1e30)]  # the bound keeps it within fp32
Share = Annotated[float, Field(ge=0, lt=1)]
Epochs = Annotated[int, Field(ge=0, le=1000)]


class _SharedKeys(Settings):
    """Keys that can be set for all tasks, and again for one."""

    pooling: Annotated[str, AfterValidator(POOLINGS.check)] = "mean"
    pair: Annotated[str, AfterValidator(PAIRS.check)] = "cross"
    head_layers: Annotated[int, Field(ge=1, le=16)] = 1
    head_width: Annotated[int, Field(ge=1, le=16384)] | None = None  # the encoder's width
    head_activation: Annotated[str, AfterValidator(ACTIVATIONS.check)] = "gelu"
    dropout: Share = 0.1
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 16
    swap_pairs: bool = False
    rdrop: Annotated[float, Field(ge=0, le=1e30)] = 0.0
    class_weights: WeightsSetting = OF_TASK
    threshold: ThresholdSetting = OF_TASK


class TaskSettings(_SharedKeys):
    weight: Positive = 1.0
    loss: Annotated[str, AfterValidator(LOSSES.check)] | None = None  # by the task's labels


class TrialSettings(_SharedKeys):
    encoder: Annotated[str, Field(min_length=1)] = "google-bert/bert-base-uncased"
    norm: Literal["post", "pre"] = "post"
    train_tasks: Annotated[list[str], Field(min_length=1)] | None = None  # all
    paced_by: Annotated[list[str], Field(min_length=1)] | None = None  # the trained tasks
    pretrain_tasks: Annotated[list[str], Field(min_length=1)] | None = None
    pretrain_epochs: Epochs = 1
    pretrain_lr: Positive = 6e-5  # not `lr`, so that a search over that shares the phase
    sampling: Annotated[str, AfterValidator(SAMPLERS.check)] = "joint"
    balancing: Annotated[str, AfterValidator(BALANCERS.check)] = "sum"
    optimizer: Annotated[str, AfterValidator(OPTIMIZERS.check)] = "adamw"
    lr: Positive = 6e-5
    head_lr: Positive | None = None  # lr
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    frozen_layers: Annotated[int, Field(ge=0)] = 0
    lora_rank: Annotated[int, Field(ge=0)] | None = None  # as 0: all weights are trained
    lora_alpha: Positive = 256.0  # high, so that adapters learn at the default lr
    averaging: Share = 0.0
    weight_decay: Annotated[float, Field(ge=0, le=1e30)] = 0.01
    schedule: Annotated[str, AfterValidator(SCHEDULES.check)] = "linear"
    warmup: Share = 0.08
    clip: Positive | None = 1.0
    frozen_epochs: Epochs = 0
    frozen_lr: Positive = 1e-3
    epochs: Epochs = 3
    steps_per_epoch: Annotated[int, Field(ge=1)] | None = None
    encoder_dropout: Share = 0.1
    max_length: Annotated[int, Field(ge=8)] = 128
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: Annotated[int, Field(ge=0, lt=2**62)] = 0
    dropout_seed: Annotated[int, Field(ge=0, lt=2**62)] = 0
    per_task: dict[str, TaskSettings] = Field(default_factory=dict)
    variants: dict[str, Any] = Field(default_factory=dict)  # written as VARIANT.SETTING

    def of_task(self, name: str) -> TaskSettings:
        general = self.model_dump(include=set(_SharedKeys.model_fields))
        own = self.per_task[name].model_dump(exclude_unset=True) if name in self.per_task else {}
        return TaskSettings(**general | own)
