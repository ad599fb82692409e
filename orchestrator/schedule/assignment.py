"""What a worker is told of its trial. It stands alone, so that workers do not import the search."""

from dataclasses import dataclass

from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.training.checkpoints import Checkpoints


@dataclass(frozen=True)
class Assignment:
    trial: str
    encoder: str
    config: TrialConfig
    checkpoints: Checkpoints
    features: Location
    epochs_done: int
    manifest: Location  # a worker that cannot see it would save where no one looks
