"""A trial's state, in safetensors files that any strategy and worker count can load."""

import dataclasses
import errno
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mtmodel.common.errors import DamagedFile
from mtmodel.common.storage import Location
from mtmodel.distributed import Worker
from mtmodel.distributed.engine import OptimizerState
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.encoders.huggingface import INNER
from mtmodel.training.reports import EpochTotals
from mtmodel.training.trial_folder import FITTED, TrialFolder, load_arrays

_MODEL, _OPTIMIZER = "model.", "optimizer/"


@dataclass(frozen=True)
class State:
    """Data order and dropout follow from the step's number, so they need no saving."""

    weights: dict[str, Tensor]  # an objective's
    optimizer: OptimizerState
    totals: EpochTotals | None = None  # of the epoch that it is in the middle of

    def flat(self) -> dict[str, Tensor]:
        return self.weights | {
            f"{_OPTIMIZER}{name}/{key}": tensor
            for name, own in self.optimizer.items()
            for key, tensor in own.items()
        }

    @staticmethod
    def nested(tensors: dict[str, Tensor], totals: EpochTotals | None = None) -> "State":
        state = State({}, {}, totals)
        for name, tensor in sorted(tensors.items()):
            if name.startswith(_OPTIMIZER):
                _, parameter, key = name.split("/")
                state.optimizer.setdefault(parameter, {})[key] = tensor
            else:
                state.weights[name] = tensor
        return state

    def fitted(self) -> dict[str, np.ndarray]:
        """What the dev rows gave the heads. The state must be on the host."""
        named = ((name.removeprefix(_MODEL), each) for name, each in self.weights.items())
        return {name: each.numpy() for name, each in named if FITTED.fullmatch(name)}

    def named_for(self, architecture: Architecture) -> "State":
        """Run folder format 1 has RoBERTa and its kin under the names of transformers' modules."""
        tensors, sets = {}, defaultdict[tuple[str, str], dict[str, Tensor]](dict)
        for name, tensor in self.flat().items():
            if parts := re.fullmatch(rf"(.*?\.encoder\.){INNER}([^/]+)(.*)", name):
                sets[parts[1], parts[3]][parts[2]] = tensor
            else:
                tensors[name] = tensor
        for (before, after), own in sets.items():
            tensors |= {before + k + after: v for k, v in architecture.from_checkpoint(own).items()}
        return State.nested(tensors, self.totals)


class Checkpoints(TrialFolder):
    def save_epoch(self, epoch: int, state: State, is_last: bool) -> None:
        tensors = state.flat()
        model = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_MODEL)}
        named = {name.removeprefix(_MODEL): tensor for name, tensor in model.items()}
        save_tensors(named, self.weights_file(epoch))
        if not is_last:
            save_tensors(tensors, self.training_file(epoch))

    def save_progress(self, state: State) -> None:
        assert state.totals
        totals = json.dumps(dataclasses.asdict(state.totals))
        save_tensors(state.flat(), self.progress_file, {"tally": totals})

    def has_progress(self, epochs_done: int) -> bool:
        """Whether there is a state from within the next epoch."""
        if not self.progress_file.exists():
            return False
        with _opened(self.progress_file) as content:
            return _totals_in(content.metadata()).epoch == epochs_done + 1

    def discard_damaged_files(self) -> None:
        for file in filter(is_damaged, self.own_files()):
            file.delete()

    def latest(self, epochs_done: int) -> State | None:
        """From within the next epoch if there is one, or else from the end of this one."""
        if self.progress_file.exists():
            tensors, notes = load_tensors(self.progress_file)
            if (totals := _totals_in(notes)).epoch == epochs_done + 1:
                return State.nested(tensors, totals)
        if not epochs_done:
            return None
        model = load_tensors(self.weights_file(epochs_done))[0]
        rest = load_tensors(self.training_file(epochs_done))[0]
        return State.nested({_MODEL + name: tensor for name, tensor in model.items()} | rest, None)


def _totals_in(notes: dict[str, str]) -> EpochTotals:
    return EpochTotals(**json.loads(notes["tally"]))


class CheckpointClock:
    """All workers follow the first one's clock. They check it seldom, as that makes them wait."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.restart()

    def restart(self) -> None:
        self._since, self._steps, self._next_look = time.monotonic(), 0, 1

    def is_due(self) -> bool:
        """Call it after each step."""
        self._steps += 1
        if self._steps < self._next_look:
            return False
        gone = self._worker.gather(time.monotonic() - self._since)[0]
        left = self._worker.execution.checkpoint_every - gone
        steps_left = left * self._steps / max(gone, 1e-9)
        self._next_look += max(1, min(self._steps, int(steps_left / 2)))
        return left <= 0


def save_tensors(
    tensors: dict[str, Tensor], file: Location, notes: dict[str, str] | None = None
) -> None:
    with file.writing() as path:
        try:
            save_file(tensors, path, notes)
        except SafetensorError as error:  # it names the system's error only in its text
            number = next(
                (each for each in errno.errorcode if f"(os error {each})" in str(error)), None
            )
            if number is None:
                raise
            raise OSError(number, os.strerror(number), str(file)) from error


def load_tensors(file: Location) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _opened(file) as content:
        names = content.keys()
        # Copies, as the file that they map is soon deleted.
        return {name: content.get_tensor(name).clone() for name in names}, content.metadata() or {}


def is_whole(file: Location) -> bool:
    return file.exists() and not is_damaged(file)


def is_damaged(file: Location) -> bool:
    """Whether a file of tensors or arrays is there, but cut short or no such file at all."""
    try:
        if file.name.endswith(".npz"):
            load_arrays(file)
        elif file.name.endswith(".safetensors"):
            with _opened(file):  # it compares the header with the file's size
                pass
    except FileNotFoundError:
        return False
    except DamagedFile:
        return True
    return False


@contextmanager
def _opened(file: Location) -> Iterator[Any]:
    try:
        with file.reading() as path, safe_open(path, "pt") as content:
            yield content
    except SafetensorError as error:
        raise DamagedFile(file) from error
