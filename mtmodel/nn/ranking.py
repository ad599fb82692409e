"""Losses that compare a query's candidates with each other, and the head that feeds them."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from mtmodel.common.registry import Settings
from mtmodel.nn.heads import Head
from mtmodel.nn.labels import Labels
from mtmodel.nn.losses import LOSSES, Loss


class ListwiseSettings(Settings):
    negatives: Annotated[int, Field(ge=1, le=1024)] = 7
    scale: Annotated[float, Field(gt=0, le=1e4)] = 20.0  # of a cosine


class InBatchSettings(ListwiseSettings):
    negatives: Annotated[int, Field(ge=0, le=1024)] = 1


@LOSSES.register("listwise", settings=ListwiseSettings)
class Listwise(Loss):
    """A softmax over a candidate and worse ones for its query, as in MT-DNN (Liu et al. 2019)."""

    def __init__(self, labels: Labels, settings: ListwiseSettings) -> None:
        super().__init__(labels)
        self.negatives, self._scale = settings.negatives, settings.scale

    def validation_error(self) -> str | None:
        return None if self.labels.is_ranked else "it is for `kind: ranking`"

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Both are [lists, candidates]. A target is 1 for the best, and -1 for one left out."""
        scores = outputs.masked_fill(targets < 0, -torch.inf)
        return scores.logsumexp(dim=1) - (outputs * (targets > 0)).sum(dim=1)

    def from_similarity(self, similarity: Tensor) -> Tensor:
        return self._scale * similarity

    def _expected(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)


@LOSSES.register("in_batch", settings=InBatchSettings)
class InBatchNegatives(Listwise):
    """The other queries' candidates are negatives too (Henderson et al. 2017)."""


class RankingHead(Head):
    def outputs_for(self, pooled: Tensor, targets: Tensor) -> Tensor:
        if not isinstance(self.loss, Listwise):
            return super().outputs_for(pooled, targets)
        if not isinstance(self.loss, InBatchNegatives):
            return self(pooled).view(-1, targets.shape[1])
        vectors = functional.normalize(self.layers(pooled), dim=1)
        passes = vectors.view(-1, sum(targets.shape), vectors.shape[1])
        queries, candidates = passes.split(list(targets.shape), dim=1)
        return self.loss.from_similarity((queries @ candidates.mT).flatten(0, 1))
