"""Tags, the spans that they mark, and the likeliest tags that mark valid spans.

A tag's *code* holds its type and its prefix, so spans can be found from the codes alone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

NO_WORD, UNLABELLED, OUTSIDE = -1, -2, 0  # codes; a row is padded with the first

_PREFIXES = "BIESMLU"  # and last, none. M is I, L is E and U is S in other schemes
_SLOTS = len(_PREFIXES) + 1
_OPENS, _CLOSES = (np.array([*(p in own for p in _PREFIXES), False]) for own in ("BSU", "ESLU"))
_PREFIXED = re.compile(rf"([{_PREFIXES}])([-_].+)?", re.IGNORECASE | re.DOTALL)
_FORBIDDEN = -1e9  # finite, so that some path always wins


@dataclass(frozen=True)
class TagSet:
    tags: Sequence[str]
    codes: np.ndarray  # of each tag; more tags at the end change none of them
    types: list[str]

    @staticmethod
    def of(tags: Sequence[str]) -> "TagSet":
        types: dict[str, int] = {}
        codes = []
        for tag in tags:
            found = _PREFIXED.fullmatch(tag)
            name, slot = (found[2] or "", _PREFIXES.index(found[1].upper())) if found else (tag, -1)
            is_outside = tag.upper() == "O"
            number = 0 if is_outside else 1 + types.setdefault(name, len(types))
            codes.append(number * _SLOTS + slot % _SLOTS * (not is_outside))
        names = [name[1:] if name[1:] and name[0] in "-_" else name or "span" for name in types]
        return TagSet(tags, np.array(codes, np.int16), names)

    @property
    def strays(self) -> list[str]:
        """The tags that are neither O nor have a prefix."""
        pairs = zip(self.tags, self.codes.tolist(), strict=True)
        return [tag for tag, code in pairs if code % _SLOTS == _SLOTS - 1]

    @property
    def marks_spans(self) -> bool:
        typed = [tag for tag in self.tags if re.match("[BI][-_].", tag, re.IGNORECASE)]
        is_bare = not self.strays and not {"B", "I"}.isdisjoint(map(str.upper, self.tags))
        return is_bare or len(typed) > len(self.strays)

    def numbers(self, codes: np.ndarray) -> np.ndarray:
        """Each code's place among the tags."""
        order = np.argsort(self.codes)
        return np.asarray(order[np.searchsorted(self.codes, codes, sorter=order)])


@dataclass(frozen=True)
class Spans:
    """Over the words of many sentences, laid end to end."""

    firsts: np.ndarray
    lasts: np.ndarray
    types: np.ndarray  # from 0

    @staticmethod
    def of(codes: np.ndarray, lengths: np.ndarray) -> "Spans":
        """As seqeval and conlleval find them: a tag that continues nothing starts a span."""
        types, slots = np.divmod(np.maximum(codes, OUTSIDE).astype(np.int64), _SLOTS)
        is_cut = np.ones(len(codes) + 1, dtype=bool)  # before each word, and after the last
        is_cut[1:-1] = (types[1:] != types[:-1]) | _OPENS[slots[1:]] | _CLOSES[slots[:-1]]
        is_cut[lengths.cumsum()] = True
        firsts, lasts = (np.flatnonzero(cuts & (types > 0)) for cuts in (is_cut[:-1], is_cut[1:]))
        return Spans(firsts, lasts, types[firsts] - 1)

    def partners(self, other: "Spans") -> np.ndarray:
        """For each span, the type of the other's span with the same words, or else -1."""
        if not len(other.firsts):
            return np.full(len(self.firsts), -1)
        at = np.minimum(np.searchsorted(other.firsts, self.firsts), len(other.firsts) - 1)
        is_same = (other.firsts[at] == self.firsts) & (other.lasts[at] == self.lasts)
        return np.where(is_same, other.types[at], -1)


def find_scheme(codes: np.ndarray, lengths: np.ndarray) -> str:
    """By how most spans start and end, as a few may be ill-formed."""
    spans = Spans.of(codes, lengths)
    is_long = spans.lasts > spans.firsts
    opens = 2 * _OPENS[codes[spans.firsts] % _SLOTS].sum() > len(is_long)
    closes = 2 * _CLOSES[codes[spans.lasts[is_long]] % _SLOTS].sum() > is_long.sum()
    return ("BIOES" if closes else "BIO") if opens else ("IOE" if closes else "IOB1")


def _may_follow(before: np.ndarray, after: np.ndarray, scheme: str) -> np.ndarray:
    """The edges of a sentence count as O."""
    is_open = (before != OUTSIDE) & ~_CLOSES[before % _SLOTS]
    is_inner = (after != OUTSIDE) & ~_OPENS[after % _SLOTS]
    is_same_type = before // _SLOTS == after // _SLOTS
    continues = is_open & is_inner & is_same_type
    if scheme in ("BIO", "BIOES"):
        allowed = continues | ~is_inner
    else:  # a B only parts two spans of one type
        allowed = is_inner | (after == OUTSIDE) | is_same_type
    return np.asarray(allowed & (continues | ~is_open) if scheme in ("BIOES", "IOE") else allowed)


def best_tags(
    logs: np.ndarray, lengths: np.ndarray, tags: TagSet, scheme: str | None
) -> np.ndarray:
    """From each word's log-probabilities, the numbers of the likeliest tags that are valid."""
    best = np.asarray(logs.argmax(axis=1))
    if scheme is None or not len(best):
        return best
    codes = np.append(tags.codes, OUTSIDE)  # and a sentence's edge
    allowed = _may_follow(codes[:, None], codes[None], scheme)
    ends, rows = lengths.cumsum(), np.arange(len(lengths)).repeat(lengths)
    before, after = np.roll(best, 1), np.roll(best, -1)
    before[(ends - lengths)[lengths > 0]] = after[ends[lengths > 0] - 1] = -1
    # Most sentences need no search, as their likeliest tags are valid already.
    for row in np.unique(rows[~(allowed[before, best] & allowed[best, after])]).tolist():
        own = slice(ends[row] - lengths[row], ends[row])
        best[own] = _viterbi(logs[own], np.where(allowed, 0, _FORBIDDEN))
    return best


def _viterbi(logs: np.ndarray, costs: np.ndarray) -> list[int]:
    """`costs` is [before, after], with the edge of the sentence as its last tag."""
    scores, inner, steps = costs[-1, :-1] + logs[0], costs[:-1, :-1], []
    for word in logs[1:]:
        paths = scores[:, None] + inner
        steps.append(paths.argmax(axis=0))
        scores = paths.max(axis=0) + word
    path = [int((scores + costs[:-1, -1]).argmax())]
    for step in reversed(steps):
        path.append(int(step[path[-1]]))
    return path[::-1]
