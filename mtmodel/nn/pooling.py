"""From a sequence's hidden states to one vector."""

import torch
from torch import Tensor, nn

from mtmodel.common.registry import Registry
from mtmodel.nn.encoders.base import Encoder


class Pooling(nn.Module):
    """Its parameters, if it has any, belong to the task's head."""

    needs_pooler = False  # the checkpoint's own
    reads_first_only = False  # then the last layer need not compute the other tokens
    is_fixed = False  # it learns nothing and draws nothing, so a frozen phase keeps its vectors

    def __init__(self, width: int) -> None:
        super().__init__()

    def __init_subclass__(cls) -> None:
        """`reads_first_only` and `is_fixed` are not inherited: a subclass may compute anything."""
        super().__init_subclass__()
        for promise in ("reads_first_only", "is_fixed"):
            setattr(cls, promise, vars(cls).get(promise, False))

    def forward(self, hidden: Tensor, lengths: Tensor, encoder: Encoder) -> Tensor:
        """[tokens, width] of sequences laid end to end, to [sequences, width]."""
        raise NotImplementedError


class Unpooled(Pooling):
    """Of a head that reads single tokens."""

    is_fixed = True


POOLINGS: Registry[type[Pooling]] = Registry()


@POOLINGS.register("cls")
class Cls(Pooling):
    reads_first_only = is_fixed = True

    def forward(self, hidden: Tensor, lengths: Tensor, encoder: Encoder) -> Tensor:
        return hidden.index_select(0, lengths.cumsum(0) - lengths)


@POOLINGS.register("pooler")
class BertPooler(Cls):
    needs_pooler = reads_first_only = is_fixed = True

    def forward(self, hidden: Tensor, lengths: Tensor, encoder: Encoder) -> Tensor:
        return encoder.pool(super().forward(hidden, lengths, encoder))


@POOLINGS.register("mean")
class Mean(Pooling):
    """Over every token, CLS and SEP too, as in Sentence-BERT."""

    is_fixed = True

    def forward(self, hidden: Tensor, lengths: Tensor, encoder: Encoder) -> Tensor:
        sums = hidden.new_zeros(len(lengths), hidden.shape[1])
        return sums.index_add(0, _sequence_of_token(hidden, lengths), hidden) / lengths[:, None]


@POOLINGS.register("max")
class Max(Pooling):
    is_fixed = True

    def forward(self, hidden: Tensor, lengths: Tensor, encoder: Encoder) -> Tensor:
        owners, states = _sequence_of_token(hidden, lengths), hidden.detach()
        zeros = hidden.new_zeros(len(lengths), hidden.shape[1])
        places = owners[:, None].expand_as(hidden)
        largest = zeros.scatter_reduce(0, places, states, "amax", include_self=False)
        # A mean over the entries that equal the maximum: its backward pass needs no scatter-add.
        is_largest = (states == largest[owners]).to(hidden.dtype)
        return zeros.index_add(0, owners, hidden * is_largest) / zeros.index_add(
            0, owners, is_largest
        )


def pooling_type(name: str | None) -> type[Pooling]:
    return POOLINGS[name] if name else Unpooled


def _sequence_of_token(hidden: Tensor, lengths: Tensor) -> Tensor:
    return torch.repeat_interleave(lengths, output_size=len(hidden))
