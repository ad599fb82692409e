"""Whether labelled pairs are queries with their candidates."""

import re
from collections import defaultdict
from collections.abc import Sequence

from mtmodel.tables.cells import class_key
from orchestrator.cli.draft import names
from orchestrator.cli.draft.columns import Profile
from orchestrator.cli.draft.keys import Draft, in_flow

_FEWEST_CANDIDATES = 4  # SNLI has three rows for a premise
_FEWEST_QUERIES = 10  # fewer are prompts, or the targets of a stance
_IN_LISTS = 0.7  # of the rows
_VARIED = 0.25  # of the lists; many a question has no right answer among its candidates
_BINARY = re.compile(r"-?1|0|true|false|yes|no", re.IGNORECASE)


def consider_ranking(
    draft: Draft, pair: Sequence[Profile], label: Profile, columns: Sequence[Profile]
) -> None:
    """Turns the pairs' `draft` into a ranking, or adds a comment where the names leave doubt."""
    is_binary = all(_BINARY.fullmatch(class_key(cell)) for cell in label.sample)
    if draft.keys["kind"] == "multilabel" or not (is_binary or label.is_numbers):
        return
    if any(each.is_called(names.NO_RANKING) for each in (*pair, label)):
        return
    query, candidate = sorted(pair, key=lambda each: len(each.counts))
    ids = [each for each in columns if _is_id_of(each, query)]
    # Ids part the lists only where the texts cannot, as a text must stay on one side of a split.
    group = next((each for each in ids if len(each.counts) >= 2 * len(query.counts)), query)
    if not _has_lists(group, label):
        return
    keys: dict[str, object] = {"kind": "ranking", "text": [query.name, candidate.name]}
    keys |= {} if group is query else {"group": group.name}
    lists = f"The rows are {len(group.counts):,} lists of candidates"
    is_query = query.is_called(names.QUERY) and not candidate.is_called(names.QUERY)
    is_relevance = label.is_called(names.RELEVANCE) or query.is_called(names.SEARCH)
    # Named classes have no order, and an answer's grade may be an exam's.
    is_ordered = all(map(str.isdecimal, label.class_names))
    dropped = [key for key in ("metric", "class_weights") if key in draft.keys]
    if is_ordered and (is_relevance or (is_binary and (is_query or ids))):
        draft.keys = {key: own for key, own in draft.keys.items() if key not in dropped} | keys
        if "metric" in dropped:
            draft.notes.pop()  # the last one gives the reason for the metric
        draft.notes.append(f"{lists}. To judge each pair alone, change `kind`.")
        return
    draft.notes.append(
        f"{lists}. If a higher label is better and only their order matters, use "
        f"`{in_flow(keys)[1:-1]}`" + f", without {' and '.join(dropped)}" * bool(dropped) + "."
    )


def _is_id_of(column: Profile, query: Profile) -> bool:
    if not column.is_called(names.QUERY_ID) or column.filled < 1 or column.variety > 0.5:
        return False
    return len({*zip(column.cells, query.cells, strict=True)}) == len(column.counts)


def _has_lists(group: Profile, label: Profile) -> bool:
    long = {cell for cell, count in group.counts.items() if count >= _FEWEST_CANDIDATES}
    rows = sum(map(group.counts.__getitem__, long))
    if len(long) < _FEWEST_QUERIES or rows < _IN_LISTS * len(group.cells):
        return False
    labels = defaultdict(set)
    for cell, own in zip(group.cells, label.cells, strict=True):
        if own and cell in long:
            labels[cell].add(class_key(own))
    return sum(len(own) > 1 for own in labels.values()) >= _VARIED * len(long)
