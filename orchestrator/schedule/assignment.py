"""A trial as a worker gets it. In a file of its own, so that workers do not import Optuna."""

from dataclasses import dataclass

from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.pretraining import start_pretrained
from mtmodel.training.reports import Observer


@dataclass(frozen=True)
class Assignment:
    trial: str
    encoder: str
    config: TrialConfig
    checkpoints: Checkpoints
    features: Location
    epochs_done: int
    manifest: Location  # run.json: a worker that cannot see it does not share the run folder
    pretraining: Checkpoints | None = None

    def train(self, inputs: TrialInputs, worker: Worker, observer: Observer) -> None:
        training = Training(self.config, inputs, worker, self.checkpoints, observer, self.features)
        if self.pretraining and not self.epochs_done:
            start_pretrained(training, inputs, self.pretraining)
        training.run(self.epochs_done)
