"""A loss, with the outputs that it wants from a head and the decision that follows from them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mtmodel.common.registry import Registry
from mtmodel.nn.calibration import Calibration
from mtmodel.nn.labels import Labels
from mtmodel.nn.thresholds import Thresholds


class Loss:
    thresholds: Thresholds | None = None  # the head's; they take the place of `predict`
    calibration: Calibration  # the head's, if `is_calibrated`
    log_odds_line = 1.0, 0.0  # a single output's log-odds: their slope, and where they are 0

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self._class_weights: Tensor | None = None

    @property
    def outputs(self) -> int:
        return 1

    @property
    def scales_labels(self) -> bool:
        """Whether a regression's targets are to come on their `scale`, where they have one."""
        return False

    @property
    def is_calibrated(self) -> bool:
        """Not if a plug-in reads the outputs in its own way, which scaling them might upset."""
        own = type(self)
        return bool(self.labels.classes) and any(
            (own.predict, own.probabilities) == (known.predict, known.probabilities)
            for known in (CrossEntropy, BinaryCrossEntropy, SquaredError)
        )

    def validation_error(self) -> str | None:
        """Why this loss does not suit these labels; None if it does."""
        classes = len(self.labels.classes)
        if self.labels.is_multilabel:
            return "a row can have several labels; use bce"
        return f"it has {classes} classes; use ce" if classes > 2 else None

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each row."""
        raise NotImplementedError

    def weighted(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each row, with the task's class weights."""
        losses = self(outputs, targets)
        if not self.labels.weights or self.labels.is_multilabel:
            return losses
        return losses * self._weights_on(outputs.device)[targets.long()]

    def disagreement(self, first: Tensor, second: Tensor) -> Tensor:
        """For each row, the mean of both Kullback-Leibler divergences between two passes.

        That is R-Drop's penalty (Liang et al. 2021). For logits it takes this short form.
        """
        return ((self._expected(first) - self._expected(second)) * (first - second)).sum(dim=1) / 2

    def predict(self, outputs: Tensor) -> Tensor:
        """A class's number, a 0 or 1 for each label, or a value within the train labels' range."""
        raise NotImplementedError

    def probabilities(self, outputs: Tensor) -> Tensor:
        """[rows, classes], as trained. It is never asked of a regression."""
        raise NotImplementedError

    def calibrated_probabilities(self, outputs: Tensor) -> Tensor:
        """Those that users get, and that thresholds apply to."""
        return self.probabilities(self.calibration(outputs) if self.is_calibrated else outputs)

    def outputs_at(self, chances: Tensor) -> Tensor:
        """The inverse of `probabilities`, from those of each label or of the second class."""
        return chances.logit()

    def from_similarity(self, similarity: Tensor) -> Tensor:
        """The output that stands for a cosine."""
        raise NotImplementedError

    def _expected(self, outputs: Tensor) -> Tensor:
        """The targets that the outputs expect. R-Drop compares these."""
        return outputs

    def _weights_on(self, device: torch.device) -> Tensor:
        """Kept there, as a captured step can copy nothing from the host."""
        if self._class_weights is None or self._class_weights.device != device:
            self._class_weights = torch.tensor(self.labels.weights, device=device)
        return self._class_weights

    def _share_of(self, cosine: Tensor) -> Tensor:
        """How far from the lowest label to the highest.

        For two classes it is the cosine itself. Texts of one domain seldom get below 0, so with
        -1 as the target of the negative ones, every pair would be called positive.
        """
        return (cosine + 1) / 2 if self.labels.is_regression else cosine

    def _on_label_scale(self, share: Tensor) -> Tensor:
        return self.labels.low + share * (self.labels.high - self.labels.low)


LOSSES: Registry[Callable[..., Loss]] = Registry()  # each takes the task's labels


@LOSSES.register("ce")
class CrossEntropy(Loss):
    @property
    def outputs(self) -> int:
        return len(self.labels.classes)

    def validation_error(self) -> str | None:
        if self.labels.is_multilabel:
            return super().validation_error()
        return "it is a regression; use bce or mse" if self.labels.is_regression else None

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, targets.long(), reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)

    def outputs_at(self, chances: Tensor) -> Tensor:
        return torch.hstack([1 - chances, chances]).log()

    def _expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)


@LOSSES.register("ordinal")
class Ordinal(CrossEntropy):
    """The log loss of "is it above this class?", summed over the classes: a far miss costs more.

    The answers come from one softmax, so they never contradict each other.
    """

    def validation_error(self) -> str | None:
        if validation_error := super().validation_error():
            return validation_error
        return None if self.labels.are_ordered else "its labels are not all numbers; use ce"

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        logs = outputs.log_softmax(dim=1)
        up_to, above = logs.logcumsumexp(1)[:, :-1], logs.flip(1).logcumsumexp(1).flip(1)[:, 1:]
        is_above = targets[:, None] > torch.arange(self.outputs - 1, device=targets.device)
        return -torch.where(is_above, above, up_to).sum(dim=1)


@LOSSES.register("bce")
class BinaryCrossEntropy(Loss):
    @property
    def outputs(self) -> int:
        return len(self.labels.classes) if self.labels.is_multilabel else 1

    @property
    def scales_labels(self) -> bool:
        """It takes shares of the range itself, which is enough for even labels that fp32 holds."""
        low, high, scale = self.labels.low, self.labels.high, self.labels.scale
        is_even = scale is None or (scale.low, scale.high, scale.is_log) == (low, high, False)
        return not (is_even and 1e-30 < max(-low, high) < min(1e4 * (high - low), 1e30))

    def validation_error(self) -> str | None:
        return None if self.labels.is_multilabel else super().validation_error()

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.labels.is_multilabel:  # summed: the row's log-likelihood, as cross-entropy is
            weights = self._weights_on(outputs.device) if self.labels.weights else None
            return functional.binary_cross_entropy_with_logits(
                outputs, targets, reduction="none", pos_weight=weights
            ).sum(dim=1)
        shares = (targets - self.labels.low) / (self.labels.high - self.labels.low)
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], shares, reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        if self.labels.is_regression:
            return self._on_label_scale(outputs[:, 0].sigmoid())
        return ((outputs if self.labels.is_multilabel else outputs[:, 0]) > 0).long()

    def probabilities(self, outputs: Tensor) -> Tensor:
        chances = outputs.sigmoid()
        return chances if self.labels.is_multilabel else torch.hstack([1 - chances, chances])

    def from_similarity(self, similarity: Tensor) -> Tensor:
        # Two equal texts have a similarity of 1, whose logit would be infinite.
        return torch.logit(self._share_of(similarity), eps=1e-6)

    def _expected(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()


@LOSSES.register("mse")
class SquaredError(Loss):
    log_odds_line = 4.0, 0.5  # their tangent at a probability of 0.5

    @property
    def scales_labels(self) -> bool:
        return True

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0] - targets).square()

    def predict(self, outputs: Tensor) -> Tensor:
        if self.labels.is_regression:
            return outputs[:, 0].clamp(self.labels.low, self.labels.high)
        return (outputs[:, 0] > 0.5).long()

    def probabilities(self, outputs: Tensor) -> Tensor:
        return torch.hstack([1 - outputs, outputs]).clamp(0, 1)

    def calibrated_probabilities(self, outputs: Tensor) -> Tensor:
        """Once fitted, the calibration gives a logit, as clipping would claim certainty."""
        if not self.is_calibrated:
            return self.probabilities(outputs)
        is_fitted = self.calibration.rows.to(outputs) > 0
        return self.probabilities(
            torch.where(is_fitted, self.calibration(outputs).sigmoid(), outputs)
        )

    def outputs_at(self, chances: Tensor) -> Tensor:
        return chances

    def from_similarity(self, similarity: Tensor) -> Tensor:
        return self._on_label_scale(self._share_of(similarity))
