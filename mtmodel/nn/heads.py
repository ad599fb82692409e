"""The part of the model that belongs to one task."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor, nn

from mtmodel.common.registry import Registry
from mtmodel.nn.losses import LOSSES
from mtmodel.nn.pairs import make_pair
from mtmodel.nn.pooling import POOLINGS

if TYPE_CHECKING:
    from mtmodel.config.resolved import TaskConfig

ACTIVATIONS: Registry[Callable[[], nn.Module]] = Registry(gelu=nn.GELU, relu=nn.ReLU, tanh=nn.Tanh)


class Head(nn.Module):
    def __init__(self, task: "TaskConfig", width: int) -> None:
        super().__init__()
        self.pooling = POOLINGS[task.pooling](width)
        self.pair = make_pair(task.pair)
        self.loss = LOSSES[task.loss](task.labels)
        self.layers = nn.Sequential()
        if task.dropout is None:  # a similarity between the pooled vectors themselves
            return
        width = self.pair.input_width(width)
        for _ in range(task.head_layers - 1):
            assert task.head_width and task.head_activation
            self.layers.extend([nn.Dropout(task.dropout), nn.Linear(width, task.head_width)])
            self.layers.append(ACTIVATIONS[task.head_activation]())
            width = task.head_width
        # A cosine straight after an activation could hardly be negative, so it keeps a last layer.
        outputs = width if self.pair.is_similarity else self.loss.outputs
        self.layers.extend([nn.Dropout(task.dropout), nn.Linear(width, outputs)])

    def forward(self, pooled: Tensor) -> Tensor:
        outputs = self.pair(pooled, self.layers)
        return self.loss.from_similarity(outputs) if self.pair.is_similarity else outputs
