"""A number for each row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from mtmodel.nn.label_scale import fit_scale
from mtmodel.nn.labels import Labels
from mtmodel.tables.cells import LabelCells, as_numbers, find_decimal
from mtmodel.tasks.breakdown import Breakdown
from mtmodel.tasks.keys import TaskKeys
from mtmodel.tasks.kind import KINDS, Kind, Predictions
from mtmodel.tasks.metrics import Metric, by_block, is_constant, mean_of, ratio
from mtmodel.tasks.tokens import TokenSplit

if TYPE_CHECKING:
    from torch import Tensor

    from mtmodel.nn.losses import Loss


def _moments(found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    x, y = (_standardised(each) for each in (found, wanted))
    return by_block([np.ones(len(x)), x, y, x * x, y * y, x * y], blocks, count)


def _standardised(values: np.ndarray) -> np.ndarray:
    if not len(values) or is_constant(values):
        return np.zeros(len(values))
    return np.asarray((values - values.mean()) / values.std())


def _rank_moments(
    found: np.ndarray, wanted: np.ndarray, blocks: np.ndarray, count: int
) -> np.ndarray:
    from scipy.stats import rankdata  # a slow import, which most workers can do without

    return _moments(rankdata(found), rankdata(wanted), blocks, count)


def _correlation(sums: np.ndarray) -> np.ndarray:
    rows, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    spreads = [rows * xx - x * x, rows * yy - y * y]
    is_defined = (spreads[0] > 1e-9) & (spreads[1] > 1e-9)
    return ratio(rows * xy - x * y, np.sqrt(np.where(is_defined, spreads[0] * spreads[1], 0)))


_SQUARED = mean_of(lambda found, wanted: np.square(found - wanted))
_ABSOLUTE = mean_of(lambda found, wanted: np.abs(found - wanted))


class Regression(Kind):
    metrics: ClassVar[Mapping[str, Metric]] = {
        "pearson": Metric(_moments, _correlation, is_correlation=True, is_per_model=True),
        "spearman": Metric(_rank_moments, _correlation, is_correlation=True, is_per_model=True),
        "rmse": Metric(
            _SQUARED.sums,
            lambda sums: np.sqrt(np.maximum(_SQUARED.value(sums), 0)),
            is_error=True,
            guess=np.mean,
        ),
        "mae": Metric(
            _ABSOLUTE.sums,
            _ABSOLUTE.value,
            is_error=True,
            guess=np.median,
        ),
    }
    keys = ("decimal",)

    def train_file_keys(self, spec: TaskKeys, train: LabelCells) -> dict[str, Any]:
        return {"decimal": spec.decimal or find_decimal(train)}

    def find_labels(self, spec: TaskKeys, train: LabelCells) -> Labels:
        values = as_numbers(train, spec.decimal)
        return Labels(low=float(values.min()), high=float(values.max()), scale=fit_scale(values))

    def targets(
        self, spec: TaskKeys, labels: Labels, cells: LabelCells, groups: np.ndarray
    ) -> tuple[np.ndarray, Counter[str]]:
        return as_numbers(cells, spec.decimal), Counter()

    def train_remarks(self, spec: TaskKeys, labels: Labels, train: LabelCells) -> list[str]:
        if not (scale := labels.scale):
            return []
        values = as_numbers(train, spec.decimal)
        remarks = ["its labels have a long tail, so they are learnt on a log scale"] * scale.is_log
        if len(far := np.flatnonzero((values < scale.low) | (values > scale.high))):
            remarks.append(
                f"outliers are learnt as the nearer of {scale.low:g} and {scale.high:g}: "
                f"{len(far):,} of {len(values):,} rows, first {values[far[0]]:g} at "
                f"{Path(train.files[far[0]]).name}:{train.lines[far[0]]}"
            )
        return remarks

    def decode(self, loss: "Loss", outputs: "Tensor", split: TokenSplit) -> Predictions:
        values, scale = loss.predict(outputs).numpy().astype(np.float64), loss.labels.scale
        return Predictions(scale.invert(values) if scale else values)

    def spell(self, classes: Sequence[str], values: np.ndarray) -> list[Any]:
        return list(values.tolist())

    def probabilities(self, loss: "Loss", outputs: "Tensor") -> list[dict[str, float]]:
        return [{} for _ in range(len(outputs))]

    def summary(self, classes: Sequence[str], targets: np.ndarray) -> dict[str, Any]:
        return {"range": [targets.min(), targets.max()], "mean": targets.mean()}

    def error_sizes(self, predictions: Predictions, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(predictions.values - targets))

    def breakdown(
        self, classes: Sequence[str], values: np.ndarray, targets: np.ndarray, blocks: np.ndarray
    ) -> Breakdown:
        return Breakdown(residuals=targets - values)


KINDS.register("regression")(Regression())
