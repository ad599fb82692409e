"""Verdicts, each read off one interval, and whether more seeds could bring one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.stats.effects import Comparison, MetricChange
from orchestrator.stats.intervals import Look
from orchestrator.stats.verdict import ALPHA, Verdict, Word

_TASKS_SHARE = 0.1  # of an arm's error rate; the score has the rest


@dataclass(frozen=True)
class Judge:
    """Every interval of every arm, at every look, holds at once in 95% of studies."""

    arms: int
    margin: float

    def verdicts(self, comparison: Comparison, look: Look) -> list[Verdict]:
        """On the score, and then on each task."""
        return [self._verdict(comparison, each, look) for each in comparison.changes]

    def could_settle(self, comparison: Comparison, looks: Sequence[Look]) -> bool:
        """The verdict on the score, at any of these later looks."""
        score = comparison.changes[0]
        if score.difference is None:
            return bool(looks)
        alpha = ALPHA * self._share(comparison, score)
        is_alive = _has_results(comparison)
        return is_alive and any(score.difference.could_settle(alpha, self.margin, e) for e in looks)

    def _share(self, comparison: Comparison, change: MetricChange) -> float:
        score, *tasks = comparison.changes
        if len(tasks) == 1:  # it is the score, in other units
            return 1 / self.arms
        return (1 - _TASKS_SHARE if change is score else _TASKS_SHARE / len(tasks)) / self.arms

    def _verdict(self, comparison: Comparison, change: MetricChange, look: Look) -> Verdict:
        delta, margin = change.value - change.base, self.margin * change.unit
        sign = -1 if change.is_error else 1
        found = Verdict(
            metric=change.metric,
            delta=delta,
            base=change.base,
            value=change.value,
            seeds=comparison.seeds,
            diverged=comparison.diverged,
            base_diverged=comparison.base_diverged,
            margin=margin,
            by_trial=change.by_trial,
            worst=min(change.by_trial, key=lambda each: sign * each),
        )
        if (difference := change.difference) is None:
            return replace(found, note="one seed gives no interval")
        if not _has_results(comparison):
            return replace(found, note="every seed diverged, on both sides")
        share = self._share(comparison, change)
        width = difference.half_width(ALPHA * share, look)
        p, notes = min(difference.p(look) / share, 1.0), []
        more_diverged = comparison.diverged - comparison.base_diverged
        if abs(delta) > width and more_diverged * sign * delta > 0:
            width, p = abs(delta), ALPHA
            notes.append("the side that is ahead diverges more often, so its interval reaches 0")
        # The least and the most that the arm may gain.
        least, most = sign * delta - width, sign * delta + width
        word = _word(least, most, margin)
        return replace(
            found,
            low=delta - width,
            high=delta + width,
            p=p,
            p_raw=difference.p(),
            verdict=word,
            note="; ".join(_ruled_out(word, least, most, margin, change.unit) + notes) or None,
        )


def _has_results(comparison: Comparison) -> bool:
    trials = len(comparison.changes[0].by_trial)
    return min(comparison.diverged, comparison.base_diverged) < trials


def _word(least: float, most: float, margin: float) -> Word:
    if least > 0 or most < 0:
        return "better" if least > 0 else "worse"
    return "same" if -margin < least and most < margin else "unclear"


def _ruled_out(word: Word, least: float, most: float, margin: float, unit: float) -> list[str]:
    if word == "unclear" and min(-least, most) > unit:
        return ["rules out nothing"]
    if word == "unclear":
        return [f"rules out a gain above {most:.4f} and a loss beyond {abs(least):.4f}"]
    return ["by less than the margin"] * (word != "same" and max(-least, most) < margin)
