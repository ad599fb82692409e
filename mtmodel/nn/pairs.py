"""How a head sees two texts."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from mtmodel.common.registry import Registry


class Pair:
    """The base class is also how a head sees a single text: one vector for each row."""

    together = False  # both texts go through the encoder as one sequence
    # The result is a cosine between the layers' outputs, not their output itself.
    is_similarity = False

    def input_width(self, width: int) -> int:
        return width

    def __call__(self, pooled: Tensor, layers: nn.Sequential) -> Tensor:
        """Texts encoded apart come as all first texts, then all second ones."""
        return layers(pooled)


PAIRS: Registry[type[Pair]] = Registry()


@PAIRS.register("cross")
class Cross(Pair):
    together = True


@PAIRS.register("concat")
class Concat(Pair):
    def input_width(self, width: int) -> int:
        return 2 * width

    def __call__(self, pooled: Tensor, layers: nn.Sequential) -> Tensor:
        return layers(torch.cat(_halves(pooled), dim=1))


@PAIRS.register("enhanced")
class Enhanced(Pair):
    def input_width(self, width: int) -> int:
        return 4 * width

    def __call__(self, pooled: Tensor, layers: nn.Sequential) -> Tensor:
        u, v = _halves(pooled)
        return layers(torch.cat([u, v, (u - v).abs(), u * v], dim=1))


@PAIRS.register("concat_cosine")
class ConcatCosine(Pair):
    def input_width(self, width: int) -> int:
        return 2 * width + 1

    def __call__(self, pooled: Tensor, layers: nn.Sequential) -> Tensor:
        u, v = _halves(pooled)
        return layers(torch.cat([u, v, cosine_similarity(u, v)[:, None]], dim=1))


@PAIRS.register("cosine")
class Cosine(Pair):
    is_similarity = True

    def __call__(self, pooled: Tensor, layers: nn.Sequential) -> Tensor:
        u, v = _halves(pooled)
        for layer in layers:
            if isinstance(layer, nn.Dropout):
                # One mask for both. Two would lower the cosine in training alone, and on dev
                # nearly every pair would then look similar.
                mask = layer(torch.ones_like(u))
                u, v = u * mask, v * mask
            else:
                u, v = layer(u), layer(v)
        return cosine_similarity(u, v)[:, None]


def pair_type(name: str | None) -> type[Pair]:
    return PAIRS[name] if name else Pair


def _halves(pooled: Tensor) -> tuple[Tensor, ...]:
    """Not `chunk`, which the ONNX exporter fails on."""
    return pooled.unflatten(0, (2, pooled.shape[0] // 2)).unbind()
