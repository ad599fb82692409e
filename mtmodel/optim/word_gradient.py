"""The gradient of the word embeddings, of which a step touches only a few rows."""

from collections.abc import Sequence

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


def keep_used_rows(gradients: Sequence[dict[str, Tensor]]) -> dict[str, tuple[Tensor, torch.Size]]:
    """Make the tasks' sparse gradients dense, over just the rows that any of them has.

    It returns those rows and the whole shape, for each parameter that was cut down.
    """
    found = {}
    for name in {name for own in gradients for name, each in own.items() if each.is_sparse}:
        users = [own for own in gradients if name in own]
        if not all(own[name].is_sparse for own in users):  # a head is tied to the embeddings
            for own in users:
                own[name] = own[name].to_dense()
            continue
        parts = [own[name].coalesce() for own in users]
        rows = torch.cat([part.indices()[0] for part in parts]).unique()
        for own, part in zip(users, parts, strict=True):
            table = part.values().new_zeros(len(rows), *part.shape[1:])
            places = torch.searchsorted(rows, part.indices()[0])
            own[name] = table.index_copy_(0, places, part.values())
        found[name] = rows, parts[0].shape
    return found


def with_rows(values: Tensor, rows: Tensor, shape: torch.Size) -> Tensor:
    """The sparse gradient that has these rows."""
    return torch.sparse_coo_tensor(
        rows[None], values, shape, is_coalesced=True, check_invariants=False
    )
