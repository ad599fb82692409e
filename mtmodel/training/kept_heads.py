"""The heads of an exported model that serves as an encoder: which a trial keeps, and why not."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from mtmodel.config.resolved import TaskConfig, TrialConfig
from mtmodel.nn.encoders.pretrained import Weights
from mtmodel.nn.losses import LOSSES
from mtmodel.tables.cells import class_key
from mtmodel.tasks.kinds import KINDS
from mtmodel.training.model import MultiTaskModel

_STRUCTURE = ("pooling", "pair", "head_layers", "head_width", "head_activation")


@dataclass(frozen=True)
class TrainedHeads:
    config: TrialConfig  # that they were trained with
    width: int  # the encoder's
    weights: Weights  # in the model's names, with a pre-norm encoder's last norm
    learnt_dev: tuple[str, ...] = ()  # a hash of each dev split that a refit has trained it on

    def why_not_kept(self, task: str, config: TrialConfig) -> str | None:
        if task not in self.config.tasks:
            return "the model has no task of this name"
        old, new = self.config.tasks[task], config.tasks[task]
        if old.kind != new.kind or sorted(_classes(old)) != sorted(_classes(new)):
            return "the model's has other labels"
        if (old.labels.scale is None) != (new.labels.scale is None):
            return "the model's learnt its labels on another scale"
        values = {key: (vars(old)[key], vars(new)[key]) for key in _STRUCTURE}
        values["norm"] = self.config.norm, config.norm
        if not _reads_outputs_alike(old.loss, new.loss):
            values["loss"] = old.loss, new.loss
        variants = new.pooling, new.pair, new.head_activation
        for key in sorted({*self.config.variants, *config.variants}):
            if key.partition(".")[0] in variants:
                values[key] = self.config.variants.get(key), config.variants.get(key)
        for key, (was, now) in values.items():
            if was != now:
                was, now = ("unset" if each is None else each for each in (was, now))
                return f"the model's has {key}: {was}, not {now}"
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            head = KINDS[new.kind].head()(new, self.width, config.variants)
        if _classes(old) != _classes(new) and head.loss.outputs != len(_classes(new)):
            return "the model's has its labels in another order"
        saved = {name: array.shape for name, array in self._of(task).items()}
        if any(saved.get(name) != each.shape for name, each in head.named_parameters()):
            return "the model's has weights of other shapes"
        return None

    def kept(self, config: TrialConfig) -> list[str]:
        return [task for task in config.tasks if not self.why_not_kept(task, config)]

    def identity(self, config: TrialConfig) -> dict[str, str]:
        """A hash of each part that the trial starts from; empty if it takes no weights."""
        used = {f"head {task}" for task in self.kept(config)} | {"encoder"}
        return {part: content for part, content in self._hashes.items() if part in used}

    def load_into(self, model: MultiTaskModel) -> None:
        model.encoder.load_state_dict(_tensors(self._under("encoder.")), strict=False)
        for task in self.kept(model.config):
            head, weights = model.head_of[task], self._of(task)
            old, new = _classes(self.config.tasks[task]), _classes(model.config.tasks[task])
            if old != new:  # the last layer has a row for each class
                last, rows = f"layers.{len(head.layers) - 1}.", [*map(old.index, new)]
                weights = {k: v[rows] if k.startswith(last) else v for k, v in weights.items()}
            head.load_state_dict(_tensors(weights), strict=False)

    @cached_property
    def _hashes(self) -> dict[str, str]:
        parts = {
            f"head {task}": (self._of(task), _classes(own))
            for task, own in self.config.tasks.items()
        }
        parts["encoder"] = self._under("encoder."), []
        return {
            part: _hash(weights, classes) for part, (weights, classes) in parts.items() if weights
        }

    def _of(self, task: str) -> Weights:
        """What computes its outputs. How they are read is the new trial's own."""
        head = self._under(f"heads.{list(self.config.tasks).index(task)}.")
        return {k: v for k, v in head.items() if k.startswith(("pooling.", "layers."))}

    def _under(self, prefix: str) -> Weights:
        return {k.removeprefix(prefix): v for k, v in self.weights.items() if k.startswith(prefix)}


def _classes(task: TaskConfig) -> list[str]:
    return [*map(class_key, task.labels.classes)]


def _reads_outputs_alike(first: str, second: str) -> bool:
    """As `ce` and `ordinal` do. The first may come from a plug-in that is not loaded."""
    rules = [getattr(LOSSES[name], "predict", name) for name in (first, second) if name in LOSSES]
    return len(rules) == 2 and rules[0] == rules[1]


def _tensors(weights: Weights) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


def _hash(weights: Weights, classes: list[str]) -> str:
    content = hashlib.sha256(repr(classes).encode())
    for name in sorted(weights):
        content.update(np.ascontiguousarray(weights[name]).data)
    return content.hexdigest()
