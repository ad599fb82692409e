"""Trains a trial again with no dev rows, up to the epoch that its own dev rows chose."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from mtmodel.common.storage import Location
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.pretraining import KeepsLast, epochs_done, start_pretrained
from mtmodel.training.reports import Observer

_COMPUTING = ("pooling", "pair", "layers")  # a head's parts that training itself fits


@dataclass(frozen=True)
class Refitting:
    config: TrialConfig  # with all its epochs, which give the schedule its shape
    last_epoch: int
    folder: Location  # for its checkpoints

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    @property
    def _of_phase(self) -> Checkpoints:
        return Checkpoints(self.folder / "phase")

    @property
    def weights_file(self) -> Location:
        """It is there once the training has ended."""
        return self.checkpoints.weights_file(self.last_epoch)

    def train(
        self, inputs: TrialInputs, worker: Worker, observer: Observer, of_phase: Observer
    ) -> list[str]:
        """Goes on from its checkpoint. Returns the names of the buffers that need dev rows."""
        checkpoints = self.checkpoints
        keeper = KeepsLast(checkpoints, observer, self.last_epoch)
        training = Training(self.config.unscored(), inputs, worker, checkpoints, keeper)
        if (done := epochs_done(checkpoints, self.last_epoch)) < self.last_epoch:
            if self.config.pretraining and not done:
                start_pretrained(training, inputs, self._of_phase, of_phase)
            training.run(done)
        return _fitted_buffers(training.model)

    def delete(self) -> None:
        for checkpoints in (self._of_phase, self.checkpoints):
            checkpoints.folder.discard_partial_files()
            checkpoints.delete()


def buffers_of_heads(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With any parameters beside them: all of a trial's heads but what computes their outputs."""
    return {name: tensor for name, tensor in weights.items() if _is_beside_outputs(name)}


def _fitted_buffers(model: MultiTaskModel) -> list[str]:
    return [name for name, _ in model.named_buffers() if _is_beside_outputs(name)]


def _is_beside_outputs(name: str) -> bool:
    return name.startswith("heads.") and name.split(".")[2] not in _COMPUTING
