"""From paired differences to an interval that covers the seeds, the dev rows and the looks."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

_HALF_SPENT = 300  # the cube of the number of trials by which half of alpha is spent
_ROW_SHARE = 0.7  # dev rows are the same at every look, so their share is not split among looks
_TRIAL_SHARE = 0.5  # the rest is a reserve for skewed seeds, under which t errs twice as often
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Look:
    """A number of paired trials at which an arm is judged, and the number at the look before."""

    trials: int
    previous: int = 0

    @property
    def share(self) -> float:
        """Of the error rate. The shares of any series of looks add up to less than 1."""
        now, before = (n**3 / (n**3 + _HALF_SPENT) for n in (self.trials, self.previous))
        return now - before


@dataclass(frozen=True)
class Difference:
    delta: float
    trials: int
    between_trials: float  # the variance of one pair's difference, as seen
    between_rows: float  # the variance that other dev rows would bring, the same for every seed
    within_trials: float  # the part of `between_trials` that is due to seed-by-row noise
    row_df: int
    folds: int = 1
    dependence: float = 1.0  # the factor on `between_rows` where rows also train or choose
    resolution: float = 0.0  # how far one dev row can move the metric

    @staticmethod
    def of(differences: np.ndarray, blocks: int, folds: int = 1) -> "Difference":
        """From two measures or more, in whole rounds; `blocks` counts the non-empty ones.

        One round scores each row once, so all the noise of its rows counts as lasting.
        """
        values, trials = differences[:, 0], len(differences)
        moves = differences[:, 1:].reshape(trials // folds, folds, -1)
        within = float(moves.var(axis=0, ddof=1).sum()) / folds if trials > folds else 0.0
        rows = max(float(np.square(moves.mean(axis=0) / folds).sum()) - within / trials, 0.0)
        between, row_df = float(values.var(ddof=1)), max(blocks - 2, 1)
        return Difference(float(values.mean()), trials, between, rows, within, row_df, folds)

    def half_width(self, alpha: float, look: Look) -> float:
        return self._half_width(alpha * _TRIAL_SHARE * look.share, alpha * _ROW_SHARE)

    def _half_width(self, of_trials: float, of_rows: float) -> float:
        """Each variance gets the t quantile of its own degrees of freedom, as in Banerjee's.

        Satterthwaite's pooling is too confident whenever a few seeds happen to agree.
        """
        trials, rows = self.trials, self.between_rows
        # Folds have different rows, so the spread of the trials holds this share of `rows`.
        seen = (self.folds - 1) / (trials - 1)
        spread = max(
            _t(trials - 1, of_trials) ** 2 * self.between_trials,
            _t(self.row_df, of_trials) ** 2 * (self.within_trials + trials * seen * rows),
        )
        width = math.sqrt(
            spread / trials + _t(self.row_df, of_rows) ** 2 * (self.dependence - seen) * rows
        )
        # Two sides that agree on every dev row may still differ on rows too rare to be there.
        return max(width, -math.log(min(of_rows, 1)) * self.resolution)

    def p(self, look: Look | None = None) -> float:
        """The alpha at which the interval touches 0. With no look, as if it were the only one."""

        def gap(log_alpha: float) -> float:
            alpha = math.exp(log_alpha)
            width = self.half_width(alpha, look) if look else self._half_width(alpha, alpha)
            return width - abs(self.delta)

        if abs(self.delta) < 1e-12 or gap(0) >= 0:
            return 1.0
        if gap(math.log(_SMALLEST_P)) <= 0:
            return _SMALLEST_P
        return math.exp(optimize.brentq(gap, math.log(_SMALLEST_P), 0))

    def could_settle(self, alpha: float, margin: float, look: Look) -> bool:
        """At a later look, if the trials vary half as much and their mean moves the right way."""
        rows, within = self.between_rows, self.within_trials
        if self.trials == self.folds:  # the rows' noise may all be the seeds', for all we know
            rows, within = 0.0, self.trials * rows
        hoped = replace(
            self,
            trials=look.trials,
            between_trials=self.between_trials / 2,
            between_rows=rows,
            within_trials=within,
        )
        width = hoped.half_width(alpha, look)
        drift = math.sqrt(self.between_trials * (1 / self.trials - 1 / look.trials))
        return abs(self.delta) + drift > width or max(abs(self.delta) - drift, 0) + width < margin


def _t(df: int, alpha: float) -> float:
    return abs(float(special.stdtrit(df, alpha / 2))) if alpha < 1 else 0.0
