"""A loss, with the outputs that it wants from a head and the decision that follows from them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mtmodel.data.labels import Labels
from mtmodel.registry import Registry


class Loss:
    def __init__(self, labels: Labels) -> None:
        self.labels = labels

    @property
    def outputs(self) -> int:
        return 1

    def objection(self) -> str | None:
        """Why these labels cannot be learnt with this loss, if they cannot."""
        classes = len(self.labels.classes)
        return f"it has {classes} classes; use ce" if classes > 2 else None

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each row."""
        raise NotImplementedError

    def predict(self, outputs: Tensor) -> Tensor:
        """A class's number, or a value within the range of the train labels."""
        raise NotImplementedError

    def from_similarity(self, similarity: Tensor) -> Tensor:
        """The output that says 'this far from the lowest label to the highest'."""
        raise NotImplementedError

    def _on_label_scale(self, share: Tensor) -> Tensor:
        return self.labels.low + share * (self.labels.high - self.labels.low)


LOSSES: Registry[Callable[[Labels], Loss]] = Registry()


@LOSSES.register("ce")
class CrossEntropy(Loss):
    @property
    def outputs(self) -> int:
        return len(self.labels.classes)

    def objection(self) -> str | None:
        return "it is a regression; use bce or mse" if self.labels.is_regression else None

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets.long(), reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=1)


@LOSSES.register("bce")
class BinaryCrossEntropy(Loss):
    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        shares = (targets - self.labels.low) / (self.labels.high - self.labels.low)
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], shares, reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        if self.labels.is_regression:
            return self._on_label_scale(outputs[:, 0].sigmoid())
        return (outputs[:, 0] > 0).long()

    def from_similarity(self, similarity: Tensor) -> Tensor:
        return torch.logit(similarity, eps=1e-6)  # two equal texts have a similarity of 1


@LOSSES.register("mse")
class SquaredError(Loss):
    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0] - targets).square()

    def predict(self, outputs: Tensor) -> Tensor:
        if self.labels.is_regression:
            return outputs[:, 0].clamp(self.labels.low, self.labels.high)
        return (outputs[:, 0] > 0.5).long()

    def from_similarity(self, similarity: Tensor) -> Tensor:
        return self._on_label_scale(similarity)


def default_loss(labels: Labels, is_similarity: bool) -> str:
    if len(labels.classes) > 2:
        return "ce"
    return "mse" if is_similarity else "bce"
