"""From a sequence's hidden states to one vector."""

from collections.abc import Callable

import torch
from torch import Tensor

from mtmodel.encoder.minbert import BertShape, MinBert
from mtmodel.registry import Registry


class Pooling:
    def __call__(self, hidden: Tensor, lengths: Tensor, encoder: MinBert) -> Tensor:
        """[tokens, width] of sequences laid end to end, to [sequences, width]."""
        raise NotImplementedError

    def objection(self, shape: BertShape) -> str | None:
        """Why this encoder cannot be pooled this way, if it cannot."""
        return None


POOLINGS: Registry[Callable[[], Pooling]] = Registry()


@POOLINGS.register("cls")
class Cls(Pooling):
    def __call__(self, hidden: Tensor, lengths: Tensor, encoder: MinBert) -> Tensor:
        return hidden.index_select(0, lengths.cumsum(0) - lengths)


@POOLINGS.register("pooler")
class BertPooler(Cls):
    def __call__(self, hidden: Tensor, lengths: Tensor, encoder: MinBert) -> Tensor:
        assert encoder.pooler is not None
        return torch.tanh(encoder.pooler(super().__call__(hidden, lengths, encoder)))

    def objection(self, shape: BertShape) -> str | None:
        return None if shape.has_pooler else "the checkpoint has no pooler layer; use cls"


@POOLINGS.register("mean")
class Mean(Pooling):
    """Over every token, CLS and SEP too, as in Sentence-BERT."""

    def __call__(self, hidden: Tensor, lengths: Tensor, encoder: MinBert) -> Tensor:
        sums = hidden.new_zeros(len(lengths), hidden.shape[1])
        return sums.index_add(0, _sequence_of_token(hidden, lengths), hidden) / lengths[:, None]


@POOLINGS.register("max")
class Max(Pooling):
    def __call__(self, hidden: Tensor, lengths: Tensor, encoder: MinBert) -> Tensor:
        owners = _sequence_of_token(hidden, lengths)[:, None].expand_as(hidden)
        lowest = hidden.new_full((len(lengths), hidden.shape[1]), -torch.inf)
        return lowest.scatter_reduce(0, owners, hidden, "amax")


def _sequence_of_token(hidden: Tensor, lengths: Tensor) -> Tensor:
    return torch.repeat_interleave(lengths, output_size=len(hidden))
