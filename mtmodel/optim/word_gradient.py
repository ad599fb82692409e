"""The gradient of the word embeddings, of which a step touches only a few rows."""

import torch
from torch import Tensor, nn


class WordGradient:
    """Autograd gives just those rows, and the optimizer gets them in one lasting table of zeros.

    That saves making, filling and measuring a new table in each step. The optimizer must leave
    the zeros as they are, which the fused ones do.
    """

    def __init__(self, words: nn.Embedding) -> None:
        words.sparse = True
        self._weight, self._table = words.weight, torch.zeros_like(words.weight)
        self._rows = torch.zeros(0, dtype=torch.int64)

    def spread(self) -> Tensor:
        """Make the parameter's gradient dense, and return its rows that are not zero."""
        assert self._weight.grad is not None
        sparse = self._weight.grad.coalesce()
        self._table.index_fill_(0, self._rows, 0)
        self._rows = sparse.indices()[0]
        self._weight.grad = self._table.index_copy_(0, self._rows, sparse.values())
        return sparse.values()
