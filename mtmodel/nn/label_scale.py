"""The scale on which a regression is learnt, whatever its labels' range, skew and outliers."""

import math
from dataclasses import dataclass, replace

import numpy as np

_MOST_SPREADS = 16  # in the range of even labels; a million normal ones span 15
_OUTLIER_SHARE = 0.01  # of the rows, at each end
_LARGEST_RATING = 5.0


@dataclass(frozen=True)
class LabelScale:
    """It keeps the labels' order, and gives them a mean of 0 and a deviation of 1."""

    low: float  # a label beyond these two is an outlier, and counts as the nearer one
    high: float
    centre: float
    unit: float
    is_log: bool = False  # beyond a unit from the centre, on both sides
    mean: float = 0.0
    deviation: float = 1.0

    def apply(self, labels: np.ndarray) -> np.ndarray:
        units = (np.clip(labels, self.low, self.high) - self.centre) / self.unit
        return np.asarray(
            ((np.arcsinh(units) if self.is_log else units) - self.mean) / self.deviation
        )

    def invert(self, values: np.ndarray) -> np.ndarray:
        units = values * self.deviation + self.mean
        labels = self.centre + self.unit * (np.sinh(units) if self.is_log else units)
        return np.asarray(np.clip(labels, self.low, self.high))


def fit_scale(labels: np.ndarray) -> LabelScale | None:
    """None for labels that every loss learns as they are, such as ratings from 0 to 5."""
    labels = np.sort(labels)
    low, high = float(labels[0]), float(labels[-1])
    if low == high:
        return None
    scale = LabelScale(low, high, float(np.median(labels)), _distance(labels, np.median(labels)))
    if not _are_even(labels):
        scale = _for_uneven(labels, scale)
    elif high - low >= 1 and max(-low, high) <= min(_LARGEST_RATING, 1.5 * (high - low)):
        return None
    values = scale.apply(labels)
    # Rounded, as the last digits differ between machines and would change the trials' ids.
    mean, deviation = round(float(values.mean()), 4), float(f"{values.std():.4g}")
    return replace(scale, mean=mean, deviation=deviation)


def _for_uneven(labels: np.ndarray, linear: LabelScale) -> LabelScale:
    """A few far labels are outliers. More of them are a tail, which is learnt by its logarithm."""
    ends = min(max(math.ceil(_OUTLIER_SHARE * len(labels)), 2), len(labels) // 4)
    bulk = labels[ends : len(labels) - ends]
    bulk = labels if bulk[0] == bulk[-1] else bulk
    scale = linear
    if not _are_even(bulk):
        centres = float(bulk[0]), linear.centre, float(bulk[-1])
        ranks = np.searchsorted(bulk, bulk, "left") + np.searchsorted(bulk, bulk, "right")
        scale = max(
            (
                replace(linear, centre=at, unit=_distance(bulk, at, 0.25), is_log=True)
                for at in centres
            ),
            key=lambda each: round(np.corrcoef(each.apply(bulk), ranks)[0, 1], 6),
        )
    values, (first, last) = scale.apply(labels), scale.apply(bulk[[0, -1]])
    kept = labels[np.abs(values - (first + last) / 2) <= last - first]
    return replace(scale, low=float(kept[0]), high=float(kept[-1]))


def _are_even(labels: np.ndarray) -> bool:
    return bool(np.ptp(labels) <= _MOST_SPREADS * _distance(labels, np.median(labels)))


def _distance(labels: np.ndarray, centre: float, quantile: float = 0.5) -> float:
    """Of the labels that are not the centre itself, which most of them may be."""
    return float(np.quantile(np.abs(labels[labels != centre] - centre), quantile, method="lower"))
