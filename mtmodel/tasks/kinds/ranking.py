"""Candidates for a query, in order. A target is a label and its list, and a prediction a score."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.common.errors import InputError
from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells, as_numbers, find_decimal
from mtmodel.tasks.examples import Examples
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Kind, Predictions
from mtmodel.tasks.metrics import Metric
from mtmodel.tasks.rank_examples import InBatch, Lists, Pointwise
from mtmodel.tasks.rank_metrics import MAP, MRR, NDCG, Ranked
from mtmodel.tasks.tokens import TokenSplit

if TYPE_CHECKING:
    from torch import Tensor

    from mtmodel.nn.heads import Head
    from mtmodel.nn.losses import Loss
    from mtmodel.nn.pairs import Pair

_BINARY = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Ranking(Kind):
    metrics: ClassVar[Mapping[str, Metric]] = {"map": MAP, "mrr": MRR, "ndcg": NDCG}
    keys = ("decimal",)
    texts = range(2, 3)
    ignores = ("swap_pairs",)
    scores_groups = True

    def default_keys(self, given: Mapping[str, Any]) -> dict[str, Any]:
        text = given.get("text")
        query = text[0] if isinstance(text, list) and text else None
        return {"group": query[0] if isinstance(query, list) and query else query}

    def train_file_keys(self, spec: TaskKeys, train: LabelCells) -> dict[str, Any]:
        decimal = spec.decimal or find_decimal(train)
        grades = np.unique(_grades(train, decimal))
        is_graded = len(grades) > 2 or (len(grades) == 2 and grades[0] > 0)
        if is_graded and grades[0] > 0 and spec.metric in ("map", "mrr"):
            raise InputError(
                f"{train.file}: every label is above 0, so {spec.metric} would take every "
                "candidate as relevant. Give those that are not a 0, or use `metric: ndcg`."
            )
        return {"decimal": decimal, "metric": spec.metric or ("ndcg" if is_graded else "map")}

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        grades = _grades(train, spec.decimal)
        if not grades.any():
            raise InputError(
                f"{train.file}: no label is above 0, so nothing is relevant. Check it."
            )
        return Labels(low=float(grades.min()), high=float(grades.max()), is_ranked=True)

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        lists = groups >> np.uint64(12)  # what a float holds exactly
        return np.column_stack([_grades(cells, spec.decimal), lists]), Counter()

    def why_unscorable(self, targets: np.ndarray) -> str | None:
        is_scored = _varied(targets).any()
        return None if is_scored else "no query has candidates with different labels"

    def scoring_remarks(self, targets: np.ndarray) -> list[str]:
        is_scored = _varied(targets)
        remark = (
            f"{is_scored.sum():,} of its {len(is_scored):,} queries are scored; the others' "
            "candidates all have one label"
        )
        return [] if is_scored.all() else [remark]

    def head(self) -> type["Head"]:
        from mtmodel.nn.ranking import RankingHead

        return RankingHead

    def default_loss(self, labels: Labels, is_similarity: bool) -> str:
        return "in_batch" if is_similarity else "bce"

    def conflicts(self, loss: "Loss", pair: type["Pair"]) -> dict[str, str | None]:
        examples, problem = self.examples(loss), loss.validation_error()
        if examples is InBatch and not pair.is_similarity:
            problem = "it needs pair: cosine"
        elif examples is not InBatch and loss.labels.low == loss.labels.high:
            problem = "every train row is relevant; use pair: cosine with loss: in_batch"
        elif loss.outputs > 1:
            problem = problem or "a candidate needs one score"
        return {"loss": problem}

    def examples(self, loss: "Loss") -> type[Examples]:
        from mtmodel.nn.ranking import InBatchNegatives, Listwise

        if isinstance(loss, InBatchNegatives):
            return InBatch
        return Lists if isinstance(loss, Listwise) else Pointwise

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        """The output itself, as a loss's bounds would tie the best candidates."""
        return Predictions(outputs[:, 0].numpy())

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        return list((values if values.ndim == 1 else values[:, 0]).tolist())

    def probabilities(self, loss: "Loss", outputs: "Tensor") -> list[dict[str, float]]:
        return [{} for _ in range(len(outputs))]

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        grades = targets[:, 0]
        counts = {"queries": len(_varied(targets)), "relevant rows": int((grades > 0).sum())}
        return {"range": [grades.min(), grades.max()], "mean": grades.mean(), "counts": counts}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        """For a list's best candidates, how many worse ones have as high a score."""
        rows = Ranked.of(predictions.values, targets)
        highest = np.zeros(rows.lists[-1] + 1)
        np.maximum.at(highest, rows.lists, rows.labels)
        is_worse = 1.0 * (rows.labels < highest[rows.lists])
        sizes = (1 - is_worse) * (rows.above(is_worse) + rows.in_tie(is_worse))
        return np.asarray(sizes[np.argsort(rows.order)])


def _grades(labels: LabelCells, decimal: str | None) -> np.ndarray:
    """A label below 0, such as TREC's for spam, counts as 0."""
    cells = [cell and (_BINARY.get(cell[0].lower(), cell[0]),) for cell in labels.cells]
    return np.maximum(as_numbers(replace(labels, cells=cells), decimal), 0)


def _varied(targets: np.ndarray) -> np.ndarray:
    rows = Ranked.of(targets[:, 0], targets)
    return rows.varies(rows.labels)


KINDS.register("ranking")(Ranking())
