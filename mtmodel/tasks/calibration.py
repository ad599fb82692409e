"""Fits a head's calibration on dev rows: a temperature, and where it is free to, a bias."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from mtmodel.nn.losses import Loss

_MOST_LOGITS = 2**20  # in a fit, which so stays cheap beside an epoch
_ENOUGH_ROWS = 2000  # however many logits they have
_BIAS_PRECISION = 1 / 4  # of its normal prior
_MOST_STEPS = 100
_SMALLEST_GAIN = 1e-9  # in nats

# For the scale and then the biases: the negative log posterior, and Newton's step with its gain.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, float]]


def calibrate(loss: "Loss", outputs: "Tensor", targets: np.ndarray) -> None:
    """A target is a class's number, or a 1 or a 0 for each label.

    A bias moves the point where a decision turns, so only a head with thresholds gets one.
    """
    if not loss.is_calibrated:
        return
    classes = len(loss.labels.classes)
    is_known = targets < classes if targets.ndim == 1 else np.ones(len(targets), bool)
    rows, most = np.flatnonzero(is_known), max(_MOST_LOGITS // classes, _ENOUGH_ROWS)
    if len(rows) > most:
        rows = np.random.default_rng(0).choice(rows, most, replace=False)
    own, bias = outputs.numpy()[rows], np.zeros(loss.outputs)
    if not len(rows):
        scale = 1.0
    elif classes > 2 and targets.ndim == 1:
        (scale,) = _minimum(partial(_of_softmax, own, targets[rows].astype(int)), _start(own))
    else:
        scale, bias = _fit_labels(loss, own, targets[rows].reshape(len(rows), -1)[:, :classes])
    loss.calibration.assign(scale, bias, len(rows))


def _fit_labels(loss: "Loss", outputs: np.ndarray, wanted: np.ndarray) -> tuple[float, np.ndarray]:
    """Platt scaling, with one slope for all labels. Two classes are one label, the second class."""
    is_softmax = outputs.shape[1] > wanted.shape[1]
    steepness, midpoint = loss.log_odds_line
    logits = np.diff(outputs) if is_softmax else steepness * (outputs - midpoint)
    weights = np.log(loss.labels.weights or np.ones(len(loss.labels.classes)))
    # A weight on a label's rows multiplies its odds, which this bias undoes.
    expected = -(weights if loss.labels.is_multilabel else np.diff(weights))
    has_bias = loss.thresholds is not None
    start = np.append(_start(logits), expected * has_bias)
    smoothed = wanted + (1 - 2.0 * wanted) / (wanted.size + 2)
    found = _minimum(partial(_of_sigmoids, logits, smoothed, expected if has_bias else None), start)
    scale, bias = steepness * found[0], found[1:]
    return scale, np.append(0, bias) if is_softmax else bias - scale * midpoint


# Both objectives give the scale a gamma prior whose mode is 1 and which is 0 at 0, so the order of
# the rows is never inverted. Their targets are smoothed as by the rule of succession, so n rows
# that are all right give probabilities of about (n + 1) / (n + 2), not 1.


def _of_softmax(
    logits: np.ndarray, targets: np.ndarray, at: np.ndarray
) -> tuple[float, np.ndarray, float]:
    scale, (rows, classes) = at[0], logits.shape
    logits = logits - logits.max(axis=1, keepdims=True)
    own = logits[np.arange(rows), targets].sum()
    wanted = own + ((logits.sum() - own) / (classes - 1) - own) / (rows + 2)
    chances = np.exp(scale * logits)
    totals = chances.sum(axis=1)
    means, squares = ((chances * each).sum(axis=1) / totals for each in (logits, logits**2))
    value = np.log(totals).sum() - scale * wanted + scale - np.log(scale)
    slope = means.sum() - wanted + 1 - 1 / scale
    step = slope / ((squares - means**2).sum() + scale**-2)
    return value, np.array([step]), step * slope


def _of_sigmoids(
    logits: np.ndarray, wanted: np.ndarray, expected: np.ndarray | None, at: np.ndarray
) -> tuple[float, np.ndarray, float]:
    """`expected` has the means of the biases' priors. Without it they stay as they are."""
    scale, bias = at[0], at[1:]
    scaled = scale * logits + bias
    softplus = np.logaddexp(0, scaled)
    chances = np.exp(scaled - softplus)
    errors, spreads = chances - wanted, chances * (1 - chances)
    value = (softplus - wanted * scaled).sum() + scale - np.log(scale)
    slope = (errors * logits).sum() + 1 - 1 / scale
    curvature = (spreads * logits**2).sum() + scale**-2
    if expected is None:
        return value, np.append(slope / curvature, 0 * bias), slope**2 / curvature
    value += _BIAS_PRECISION * np.square(bias - expected).sum() / 2
    slopes = errors.sum(axis=0) + _BIAS_PRECISION * (bias - expected)
    own, shared = spreads.sum(axis=0) + _BIAS_PRECISION, (spreads * logits).sum(axis=0)
    # The biases meet only through the scale, so no matrix has to be inverted.
    first = (slope - shared @ (slopes / own)) / (curvature - shared @ (shared / own))
    step = np.append(first, (slopes - shared * first) / own)
    return value, step, step @ np.append(slope, slopes)


def _start(logits: np.ndarray) -> np.ndarray:
    """A scale at which no probability is flat at 0 or 1."""
    return np.array([1 / max(np.abs(logits).max() / 8, 1)])


def _minimum(objective: Objective, at: np.ndarray) -> np.ndarray:
    """Newton's method, which halves a step that does not gain. The objective is convex."""
    value, step, gain = objective(at)
    for _ in range(_MOST_STEPS):
        if not gain > _SMALLEST_GAIN:
            break
        if at[0] > step[0] and (found := objective(at - step))[0] < value:
            at, (value, step, gain) = at - step, found
        else:
            step, gain = step / 2, gain / 2
    return at
