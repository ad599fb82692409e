"""A trial's state at the end of an epoch, in safetensors files."""

from dataclasses import dataclass
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from mtmodel.objective import Objective
from mtmodel.storage import Location


@dataclass(frozen=True)
class Checkpoints:
    """Data order and dropout follow from the step's number, so they need no saving."""

    folder: Location

    def weights_file(self, epoch: int) -> Location:
        return self.folder / f"epoch-{epoch}.safetensors"

    def training_file(self, epoch: int) -> Location:
        """What only going on needs: the optimizer's and the balancer's state."""
        return self.folder / f"epoch-{epoch}.training.safetensors"

    def save_weights(self, epoch: int, objective: Objective) -> None:
        _save(objective.model.state_dict(), self.weights_file(epoch))

    def save_training(self, epoch: int, objective: Objective, optimizer: Optimizer) -> None:
        tensors = objective.balancer.state_dict(prefix="balancer/")
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{key}": tensor for key, tensor in state.items()}
        _save(tensors, self.training_file(epoch))

    def load(self, epoch: int, objective: Objective, optimizer: Optimizer | None) -> None:
        """With no optimizer, a phase has just ended and the next one starts afresh."""
        objective.model.load_state_dict(_load(self.weights_file(epoch)))
        balancer: dict[str, Tensor] = {}
        states: dict[int, dict[str, Any]] = {}
        for name, tensor in _load(self.training_file(epoch)).items():
            owner, *index, key = name.split("/")
            part = balancer if owner == "balancer" else states.setdefault(int(index[0]), {})
            part[key] = tensor
        objective.balancer.load_state_dict(balancer)
        if optimizer is not None:
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})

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
