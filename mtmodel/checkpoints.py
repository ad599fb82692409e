"""A trial's state at the end of an epoch, in safetensors files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from mtmodel.atomic import atomically
from mtmodel.objective import Objective


@dataclass(frozen=True)
class Checkpoints:
    """Data order and dropout follow from the step's number, so they need no saving."""

    folder: Path

    def weights_file(self, epoch: int) -> Path:
        return self.folder / f"epoch-{epoch}.safetensors"

    def training_file(self, epoch: int) -> Path:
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
        objective.model.load_state_dict(load_file(self.weights_file(epoch)))
        balancer: dict[str, Tensor] = {}
        states: dict[int, dict[str, Any]] = {}
        for name, tensor in load_file(self.training_file(epoch)).items():
            owner, *index, key = name.split("/")
            part = balancer if owner == "balancer" else states.setdefault(int(index[0]), {})
            part[key] = tensor.clone()  # off the file's mapping, which is about to be deleted
        objective.balancer.load_state_dict(balancer)
        if optimizer is not None:
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})

    def keep_only(self, files: list[Path]) -> None:
        for path in self.folder.glob("*"):
            if path not in files:
                path.unlink(missing_ok=True)
        if not files and self.folder.is_dir():
            self.folder.rmdir()


def _save(tensors: dict[str, Tensor], path: Path) -> None:
    with atomically(path) as partial:
        save_file(tensors, partial)
