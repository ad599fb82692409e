"""The task that is exported, and what every format says of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, PreTrainedConfig

from mtmodel.inference.predictor import Predictor
from mtmodel.nn.losses import SquaredError

_RATING_RANGE = 5.0


@dataclass(frozen=True)
class DevSplit:
    """The dev rows that the model did not train on."""

    texts: list[list[str]]  # one column, or two
    targets: np.ndarray


class Source:
    def __init__(self, predictor: Predictor, task: str, dev: DevSplit | None = None) -> None:
        self.predictor, self.task, self.dev = predictor, task, dev
        self.config, self.model = predictor.config_of(task), predictor.network
        self.head, self.labels = self.model.head_of[task], self.config.labels
        self.tokenizer = predictor.reader(task).tokenizer
        self.max_length = self.model.config.max_length

    @property
    def reads_tokens(self) -> bool:
        return self.config.pooling is None

    @property
    def is_apart(self) -> bool:
        """Whether a pair's texts go through the encoder as two sequences."""
        return self.config.pair is not None and not self.head.pair.together

    @property
    def gives_value(self) -> bool:
        """As a regression or a ranking does, in place of probabilities."""
        return self.labels.is_regression and not self.labels.is_vocabulary

    @property
    def unit(self) -> float:
        """By which an output's rounding is judged, as labels may have any size."""
        span = self.labels.high - self.labels.low
        if not self.gives_value or self.labels.is_ranked or not span:
            return 1.0
        return max(min(span, 1.0), span / _RATING_RANGE)

    @property
    def thresholds(self) -> dict[str, float]:
        return self.predictor.thresholds(self.task)

    @property
    def is_calibrated(self) -> bool:
        return self.head.loss.is_calibrated and bool(self.head.calibration.rows)

    @property
    def is_clipped(self) -> bool:
        """Whether what `predict` gives is the head's output, cut to the labels' range."""
        return isinstance(self.head.loss, SquaredError) and not self.is_calibrated

    def as_logits(self, last: nn.Linear) -> nn.Linear:
        """The head's last layer with the calibration folded in, and an output for each class."""
        weight, bias = last.weight, last.bias
        if self.is_calibrated:
            own = self.head.calibration
            weight, bias = own.scale * weight.double(), own(bias.double())
        if len(bias) == 1 and len(self.labels.classes) == 2:  # a softmax that is its sigmoid
            return linear(torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias]))
        return linear(weight, bias)

    def dense_layers(self) -> list[tuple[nn.Linear, nn.Module]]:
        """From the pooled states to the head's outputs, each with the activation after it."""
        layers = [each for each in self.head.layers if not isinstance(each, nn.Dropout)]
        if self.config.pooling == "pooler":
            encoder = self.model.encoder.named_modules()
            pooler = (each for name, each in encoder if "pooler" in name)
            layers[:0] = next(each for each in pooler if isinstance(each, nn.Linear)), nn.Tanh()
        dense = [each for each in layers if isinstance(each, nn.Linear)]
        return list(zip(dense, [*layers[1::2], nn.Identity()], strict=False))

    def encoder_weights(self) -> dict[str, torch.Tensor]:
        """In transformers' names."""
        return self.model.architecture.to_checkpoint(self.model.encoder.state_dict())

    def transformers_config(self, **more: Any) -> PreTrainedConfig:
        """The encoder's, with the names of the outputs and our notes under `mtsweep`."""
        origin, names = self.predictor.description.origin, self.labels.classes or [self.task]
        notes = {"task": self.task, "kind": self.config.kind, "trial": origin.get("trial")}
        notes |= {"thresholds": self.thresholds, "scheme": self.labels.scheme}
        if self.is_calibrated and self.head.pair.is_similarity:  # no layer follows a cosine
            own = self.head.calibration
            notes["calibration"] = {"scale": own.scale.item(), "bias": own.bias.item()}
        keys: dict[str, Any] = self.model.architecture.checkpoint_config() | {
            "architectures": None,
            "dtype": "float32",
            "id2label": dict(enumerate(names)),
            "label2id": {name: at for at, name in enumerate(names)},
            "problem_type": None,
            "mtsweep": {key: value for key, value in notes.items() if value},
        }
        return AutoConfig.for_model(**keys | more)


def linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight, layer.bias = (nn.Parameter(each.detach().float()) for each in (weight, bias))
    return layer
