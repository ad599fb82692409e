"""Whether a model beats the best constant guess on the dev rows. docs/sweeps.md has the method."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mtmodel.inference.standing import Shortfall
from mtmodel.tasks.metrics import most_common
from orchestrator.stats.dev_set import DevSet, score_measure
from orchestrator.stats.score import ScoreFormula
from orchestrator.stats.verdict import ALPHA


@dataclass(frozen=True)
class _Pair:
    """The measures of a model and of the guess, and the blocks that are evidence either way."""

    model: np.ndarray
    guess: np.ndarray
    is_error: bool
    varied: set[int]  # where the model departs from its own usual answer
    differing: set[int]  # where it departs from the guess

    @staticmethod
    def of(predictions: np.ndarray, dev: DevSet) -> "_Pair":
        def blocks_unlike(answer: np.ndarray) -> set[int]:
            differs = (predictions != answer).reshape(len(predictions), -1).any(axis=1)
            return set(dev.blocks[differs].tolist())

        guess = dev.metric.constant(dev.targets)
        # The targets have a column more for each label that the train rows lack.
        known = guess[tuple(map(slice, predictions.shape))]
        return _Pair(
            dev.whole_measure(predictions),
            dev.whole_measure(guess),
            dev.metric.is_error,
            blocks_unlike(most_common(predictions)),
            blocks_unlike(known),
        )

    def shortfall(self, task: str | None, level: float) -> Shortfall | None:
        gain = self.guess - self.model if self.is_error else self.model - self.guess
        if _p_of_gain(gain, len(self.varied)) < level:
            return None
        is_worse = _p_of_gain(-gain, len(self.differing)) < ALPHA / 2
        return Shortfall(task, float(self.model[0]), float(self.guess[0]), is_worse)


def shortfalls(
    predictions: Mapping[str, np.ndarray],
    dev: Mapping[str, DevSet],
    formula: ScoreFormula,
    candidates: int,
) -> list[Shortfall]:
    """The score's first, then the tasks'. The model was picked as the best of `candidates`."""
    tasks = {task: _Pair.of(values, dev[task]) for task, values in predictions.items()}
    pairs: list[tuple[str | None, _Pair]] = [*tasks.items()]
    if len(tasks) > 1:  # else the one task is the score
        pairs.insert(0, (None, _score_pair(tasks, formula.over(tasks))))
    return [found for task, pair in pairs if (found := pair.shortfall(task, ALPHA / candidates))]


def _score_pair(tasks: Mapping[str, _Pair], formula: ScoreFormula) -> _Pair:
    return _Pair(
        score_measure({task: pair.model for task, pair in tasks.items()}, formula),
        score_measure({task: pair.guess for task, pair in tasks.items()}, formula),
        False,
        {block for task in formula.terms for block in tasks[task].varied},
        {block for task in formula.terms for block in tasks[task].differing},
    )


def _p_of_gain(gain: np.ndarray, blocks: int) -> float:
    """A one-sided t test on a measure, but never surer than a sign test on so many blocks."""
    from scipy import special  # a slow import, which reading a run's tables can do without

    if gain[0] < 1e-12 or blocks < 2:
        return 1.0
    t = gain[0] / max(float(np.linalg.norm(gain[1:])), 1e-12)
    return max(float(special.stdtr(blocks - 1, -t)), 0.5**blocks)
