"""A trial's settings, resolved against its tasks and encoder.

A setting that has no effect gets one fixed value, so two trials that compute the same have equal
configs. Give a new field a default: while it has that value it stays out of the trial's id.
"""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

from mtmodel.common.registry import VariantValues
from mtmodel.config.settings import VARIANTS
from mtmodel.nn.heads import HeadConfig
from mtmodel.nn.losses import LOSSES, Loss
from mtmodel.tasks.splitting import fold_of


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

    def unscored(self) -> "TrialConfig":
        """Training never looks at its dev rows."""
        return replace(self, tasks={name: replace(e, metric="") for name, e in self.tasks.items()})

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
