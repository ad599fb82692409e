"""A trial with every setting decided."""

from dataclasses import dataclass

from mtmodel.config.resolved import TrialConfig


@dataclass(frozen=True)
class Resolved:
    config_id: str  # the same for all its seeds
    trial_id: str
    encoder: str
    config: TrialConfig
    pretraining_id: str | None  # the same for all its seeds
