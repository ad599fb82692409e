"""An ablation's findings in sentences, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

from orchestrator.run.history import History
from orchestrator.run.records import Effect
from orchestrator.stats.verdict import Word
from orchestrator.views import arms
from orchestrator.views.formats import counted, short_key, signed

_DIGITS = range(3, 7)


@dataclass(frozen=True)
class Conclusion:
    verdict: Word
    sentence: str
    remarks: str  # what stands beside it; may be empty


def conclusions(history: History) -> list[Conclusion]:
    found = []
    for row in arms.score_effects(history):
        remarks = [*_on_tasks(row, history), *arms.caveats(row, history), *_notes(row)]
        remarks += ["later steps build on it"] * _is_built_on(row, history)
        found.append(Conclusion(row.verdict, _sentence(row), "; ".join(remarks)))
    return found


def tally(history: History) -> str:
    counts = Counter(row.verdict for row in arms.score_effects(history))
    parts = ", ".join(f"{counts[word]} {word}" for word in get_args(Word) if counts[word])
    return f"{counted(counts.total(), 'arm')}, each against its base in the score: {parts}."


def method(history: History) -> str:
    """How to read the effects. It goes with every table of them."""
    rows = arms.score_effects(history)
    text = "Each arm minus its base, on the same seeds. "
    if any(map(arms.is_format_1, rows)):
        return text + (
            "Each interval holds with 95% by itself. p and the verdict also allow for the number "
            "of arms (Holm), so an interval can exclude 0 while the verdict is unclear."
        )
    text += "All intervals hold together with 95%, and p allows for that."
    for margin in [row.margin for row in rows if row.margin is not None][:1]:
        text += (
            f" An arm is the same within a margin of {margin:g} in the score. The worst trial is "
            "the least that the arm gained in any one trial: no method sees a collapse that no "
            "seed has shown."
        )
    return text


def _sentence(row: Effect) -> str:
    own, other = _sides(row)
    if row.delta is None:
        return f"{own} has no result."
    if row.low is None or row.high is None:
        return f"{own} against {other} is unclear at {signed(row.delta, 3)}."
    if row.verdict in ("better", "worse"):
        return f"{own} {'beats' if row.verdict == 'better' else 'loses to'} {other} {_by(row)}."
    digits = _digits(row)
    delta, low, high = (signed(each, digits) for each in (row.delta, row.low, row.high))
    if row.verdict == "same":
        return f"{own} is the same as {other}, within {row.margin:g}: {delta}, {low} to {high}."
    if arms.is_format_1(row):
        return f"{own} against {other} is unclear: {delta}, {low} to {high}."
    if min(-row.low, row.high) >= 1:  # a whole score
        return f"{own} against {other} is unclear at {delta}: nothing is ruled out."
    return (
        f"{own} against {other} is unclear at {delta}: a gain above {high[1:]} and a loss beyond "
        f"{low[1:]} are ruled out."
    )


def _sides(row: Effect) -> tuple[str, str]:
    changes = arms.changes(row)
    if len(changes) == 1:
        ((key, (own, other)),) = changes.items()
        name = short_key(key)
        if key == "train_tasks":
            return f"training on {own}", f"training on {other}"
        if all(isinstance(each[key], str) for each in (row.settings, row.base_settings)):
            return f"{own} {name}", other
        return f"{name} {own}", f"{name} {other}"
    if not changes:
        return arms.arm_name(row), "its base"
    own, other = (
        ", ".join(f"{short_key(key)} {values[side]}" for key, values in changes.items())
        for side in (0, 1)
    )
    return f"{arms.arm_name(row)} ({own})", f"its base ({other})"


def _by(row: Effect) -> str:
    """Of an interval that lies on one side of 0."""
    delta, *ends = (abs(each or 0) for each in (row.delta, row.low, row.high))
    digits = _digits(row)
    return f"by {delta:.{digits}f}, {min(ends):.{digits}f} to {max(ends):.{digits}f}"


def _digits(row: Effect) -> int:
    """Enough of them that no end of the interval is rounded onto 0 or the margin."""
    limits = (0, row.margin) if row.verdict in ("same", "unclear") else (0,)
    ends = [abs(each) for each in (row.low, row.high) if each]
    clear = (n for n in _DIGITS if all(round(each, n) not in limits for each in ends))
    return next(clear, _DIGITS[-1])


def _on_tasks(row: Effect, history: History) -> Iterator[str]:
    own = arms.task_effects(row, history)
    for task, each in own.items():
        if len(own) > 1 and each.verdict in ("better", "worse"):
            yield f"{each.verdict} on {task} {_by(each)}"


def _notes(row: Effect) -> list[str]:
    """Less what the sentence says, and less format 1's numbers of seeds, which did not hold."""
    left_out = "settle" if arms.is_format_1(row) else "rules out"
    return [part for part in (row.note or "").split("; ") if part and left_out not in part]


def _is_built_on(row: Effect, history: History) -> bool:
    return row.is_carried and history.effects[-1].step != row.step
