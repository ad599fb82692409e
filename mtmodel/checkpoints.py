"""A trial's state at the end of an epoch, in safetensors files that any worker count can load."""

from dataclasses import dataclass

from safetensors.torch import load_file, save_file
from torch import Tensor

from mtmodel.storage import Location
from mtmodel.workers.base import OptimizerState

_MODEL, _OPTIMIZER = "model.", "optimizer/"


@dataclass(frozen=True)
class Checkpoints:
    """Data order and dropout follow from the step's number, so they need no saving."""

    folder: Location

    def weights_file(self, epoch: int) -> Location:
        return self.folder / f"epoch-{epoch}.safetensors"

    def training_file(self, epoch: int) -> Location:
        """What only going on needs: the optimizer's and the balancer's state."""
        return self.folder / f"epoch-{epoch}.training.safetensors"

    def save(
        self, epoch: int, weights: dict[str, Tensor], optimizer: OptimizerState | None
    ) -> None:
        """`weights` are an objective's. With no optimizer state, this epoch is the last."""
        model = {name: each for name, each in weights.items() if name.startswith(_MODEL)}
        _save({name.removeprefix(_MODEL): model[name] for name in model}, self.weights_file(epoch))
        if optimizer is not None:
            rest = {name: each for name, each in weights.items() if name not in model}
            for name, state in optimizer.items():
                rest |= {f"{_OPTIMIZER}{name}/{key}": tensor for key, tensor in state.items()}
            _save(rest, self.training_file(epoch))

    def load(self, epoch: int) -> tuple[dict[str, Tensor], OptimizerState]:
        weights = {_MODEL + name: each for name, each in _load(self.weights_file(epoch)).items()}
        optimizer: OptimizerState = {}
        for name, tensor in sorted(_load(self.training_file(epoch)).items()):
            if name.startswith(_OPTIMIZER):
                _, parameter, key = name.split("/")
                optimizer.setdefault(parameter, {})[key] = tensor
            else:
                weights[name] = tensor
        return weights, optimizer

    def keep_only(self, files: list[Location]) -> None:
        unwanted = self.folder.children() if files else [self.folder]
        for file in unwanted:
            if file not in files:
                file.delete()


def _save(tensors: dict[str, Tensor], file: Location) -> None:
    with file.writing() as path:
        save_file(tensors, path)


def _load(file: Location) -> dict[str, Tensor]:
    with file.reading() as path:
        # Copies, as the file that they map is soon deleted.
        return {name: tensor.clone() for name, tensor in load_file(path).items()}
