"""The part of the model that belongs to one task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from mtmodel.common.registry import Registry, VariantValues
from mtmodel.nn.calibration import Calibration
from mtmodel.nn.encoders.base import Encoder
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import LOSSES, Loss
from mtmodel.nn.pairs import PAIRS, Pair, pair_type
from mtmodel.nn.pooling import POOLINGS, Pooling, Unpooled
from mtmodel.nn.thresholds import Thresholds

ACTIVATIONS: Registry[Callable[[], nn.Module]] = Registry(gelu=nn.GELU, relu=nn.ReLU, tanh=nn.Tanh)


@dataclass(frozen=True)
class HeadConfig:
    labels: Labels
    pooling: str | None  # None for a head that reads single tokens
    pair: str | None
    loss: str
    head_layers: int
    head_width: int | None
    head_activation: str | None
    dropout: float | None

    @property
    def has_layers(self) -> bool:
        """With `head_layers: 1`, a similarity is taken between the pooled vectors themselves."""
        return self.head_layers > 1 or not pair_type(self.pair).is_similarity

    @property
    def is_yes_or_no(self) -> bool:
        """Whether each label, or the second of two classes, applies to a whole row or does not."""
        return bool(self.pooling) and (self.labels.is_multilabel or len(self.labels.classes) == 2)


class Head(nn.Module):
    is_costly = False  # beside the encoder, for each vector that it gets

    def __init__(self, config: HeadConfig, width: int, variants: VariantValues) -> None:
        super().__init__()
        pooling = POOLINGS.configured(config.pooling, variants) if config.pooling else Unpooled
        self.pooling: Pooling = pooling(width)
        self.pair: Pair = PAIRS.configured(config.pair, variants)() if config.pair else Pair()
        self.loss: Loss = LOSSES.configured(config.loss, variants)(config.labels.as_learnt())
        if self.loss.is_calibrated:
            self.calibration = self.loss.calibration = Calibration(self.loss.outputs)
            self.register_load_state_dict_pre_hook(_allow_no_calibration)
        # Calibration undoes class weights. A threshold then keeps the decisions that they led to.
        is_weighted = any(weight != 1 for weight in config.labels.weights)
        is_moved = is_weighted and config.is_yes_or_no and self.loss.is_calibrated
        if config.labels.threshold is not None or is_moved:
            self.thresholds = self.loss.thresholds = Thresholds(config.labels)
        self.layers = nn.Sequential()
        if config.has_layers:
            self._add_layers(config, width, variants)

    def _add_layers(self, config: HeadConfig, width: int, variants: VariantValues) -> None:
        width, dropout = self.pair.input_width(width), config.dropout or 0.0
        for _ in range(config.head_layers - 1):
            assert config.head_width and config.head_activation
            self.layers.extend([nn.Dropout(dropout), nn.Linear(width, config.head_width)])
            self.layers.append(ACTIVATIONS.configured(config.head_activation, variants)())
            width = config.head_width
        # A cosine straight after an activation could hardly be negative, so it keeps a last layer.
        outputs = width if self.pair.is_similarity else self.loss.outputs
        self.layers.extend([nn.Dropout(dropout), nn.Linear(width, outputs)])

    def attach(self, encoder: Encoder, checkpoint: dict[str, Any], is_bf16: bool) -> None:
        """For a head that builds on its encoder. `checkpoint` is that one's config.json."""

    def outputs_for(self, pooled: Tensor, targets: Tensor) -> Tensor:
        """In training, where they have to match the targets' shape."""
        return self(pooled)

    def forward(self, pooled: Tensor) -> Tensor:
        outputs = self.pair(pooled, self.layers)
        return self.loss.from_similarity(outputs) if self.pair.is_similarity else outputs


def _allow_no_calibration(head: Head, saved: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Format 1 has none, and its heads give their probabilities as trained."""
    if f"{prefix}calibration.rows" not in saved:
        for name, tensor in head.state_dict().items():
            if name.startswith(("calibration.", "thresholds.")):
                saved.setdefault(prefix + name, tensor)
