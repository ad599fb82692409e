"""From files to drafted tasks that have been tried out."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.tables.cells import class_key, is_missing_value
from mtmodel.tables.files import ending_of
from orchestrator.cli.draft import names
from orchestrator.cli.draft.columns import NoTask, Profile, read_columns
from orchestrator.cli.draft.files import TaskFiles, group_files
from orchestrator.cli.draft.keys import Draft, in_flow
from orchestrator.cli.draft.labels import draft_label, has_labels
from orchestrator.cli.draft.layouts import find_layout
from orchestrator.cli.draft.loading import Loaded, load_draft
from orchestrator.cli.draft.ranking import consider_ranking
from orchestrator.cli.draft.roles import Label, Text, find_id, find_labels, find_split, find_texts
from orchestrator.cli.draft.tags import draft_tags, find_tags, has_tags, is_aligned

Part = tuple[Any, list[Profile]]  # a split as the task set names it, and its columns

_FEWEST_TEXTS = 100  # for masked LM; a shorter file is more likely someone's notes
_NO_LABEL = "no column looks like a label."


def draft_tasks(
    files: Sequence[str], folder: Path, reading: Mapping[str, Any]
) -> tuple[dict[str, Draft], dict[str, Loaded], list[str]]:
    """The tasks of a task set in `folder`, as drafted and as loaded, and notes on the files."""
    notes: list[str] = []
    labelled: list[tuple[str, Draft, _Splits]] = []
    corpora: list[tuple[str, Draft, _Splits]] = []
    failures, unlabelled = [], []
    for group in group_files(files, reading, notes):
        try:
            splits = _Splits.of(group, folder.resolve(), reading)
            drafts = _draft_tagging(group.name, splits) or {group.name: _draft_rows(group, splits)}
        except NoTask as error:
            failures.append(str(error))
            continue
        for name, draft in drafts.items():
            is_corpus = draft.keys["kind"] == "mlm"
            (corpora if is_corpus else labelled).append((name, draft, splits))
            unlabelled += [f"{group.train}: {_NO_LABEL}"] * is_corpus
    if not labelled:  # masked LM alone would hide that a label was not found
        raise InputError(
            "\n".join(failures + unlabelled or ["No data file was found."]) + " Run `mtsweep init` "
            "without files, and name the files and columns in its tasks.yaml."
        )
    tasks: dict[str, Draft] = {}
    loaded: dict[str, Loaded] = {}
    for name, draft, splits in labelled + corpora:
        while name in tasks:
            name = f"{name}_{len(tasks) + 1}"
        dev_rows = splits.dev_rows * ("dev" in draft.keys)
        tasks[name] = draft
        loaded[name] = load_draft(draft, folder.resolve(), splits.columns, dev_rows)
    return tasks, loaded, notes + [f"Left out {failure}" for failure in failures]


@dataclass(frozen=True)
class _Splits:
    train: Any
    columns: list[Profile]  # of the train files
    held_out: dict[str, list[Part]]
    reading: Mapping[str, Any]

    @staticmethod
    def of(group: TaskFiles, folder: Path, reading: Mapping[str, Any]) -> "_Splits":
        parts = _read_splits(group, folder, reading)
        ((train, columns),) = parts.pop("train")
        return _Splits(train, columns, parts, reading)

    @property
    def dev_rows(self) -> int:
        return max((len(own[0].cells) for _, own in self.held_out.get("dev", ())), default=0)

    def add_files(self, draft: Draft, is_labelled: Callable[[list[Profile]], bool]) -> None:
        draft.keys |= {**self.reading, "train": self.train}
        for split in ("dev", "test"):
            labelled = []
            for files, own in self.held_out.get(split, ()):
                if is_labelled(own):
                    labelled.append(files)
                else:
                    draft.notes.append(f"Left out {in_flow(files)}, which has no labels.")
            if labelled:
                draft.choose(split, labelled, is_settled=len(labelled) == 1)

    def note_unused(self, draft: Draft, used: Collection[Profile]) -> None:
        left = [each.name for each in self.columns if each not in used]
        if unused := [name for name in left if name not in ("", draft.keys.get("id"))]:
            draft.notes.append(f"Columns not used: {in_flow(unused[:20])}")


def _draft_tagging(name: str, splits: _Splits) -> dict[str, Draft]:
    """A task for each column of tags, and one for a label of the whole sentence."""
    columns = splits.columns
    if not (found := find_tags(columns)):
        return {}
    (words, tags), key = found, find_id(columns)
    drafts = {}
    for column in tags:
        drafts[column] = draft = draft_tags(column)
        keys = {"kind": None, "text": words.name, "label": column.name}
        draft.keys = keys | ({"id": key.name} if key else {}) | draft.keys
        splits.add_files(draft, partial(_is_labelled, train=columns, label=(column,), has=has_tags))
    others = [each for each in columns if each is not words and each not in tags]
    for label in find_labels([each for each in others if each.is_called(names.LABEL)])[0]:
        if len(label) == 1 and not label[0].is_sparse and not is_aligned(label[0], words):
            drafts[label[0]] = _draft_labelled(splits, [((words,),)], True, [label], True)
    if not any(each.open_keys for each in drafts.values()):
        splits.note_unused(drafts[tags[0]], {words, *drafts})
    if len(drafts) == 1:
        return {name: drafts[tags[0]]}
    return {re.sub(r"\W", "_", f"{name}_{each.name}"): own for each, own in drafts.items()}


def _draft_rows(group: TaskFiles, splits: _Splits) -> Draft:
    columns = splits.columns
    if all(each.is_lists for each in columns):
        raise NoTask(f"{group.train}: no two columns look like words and their tags.")
    labels, is_label_settled = find_labels(columns) if len(columns) > 1 else ([], False)
    taken = [each for each in labels if is_label_settled or not each[0].is_prose]
    texts, is_text_settled = find_texts(columns, taken)
    if not texts:
        raise NoTask(f"{group.train}: no column looks like text.")
    used = [each for text in texts[0] for each in text]
    if labels:
        draft = _draft_labelled(splits, texts, is_text_settled, labels, is_label_settled)
    elif is_text_settled and _is_corpus(group, texts[0], splits.reading):
        draft = _draft_mlm(splits, texts[0])
    else:
        raise NoTask(f"{group.train}: {_NO_LABEL}")
    if not draft.open_keys:
        grouped = [each for each in columns if each.name == draft.keys.get("group")]
        splits.note_unused(draft, {*used, *grouped, *(labels[0] if labels else ())})
    return draft


def _draft_labelled(
    splits: _Splits,
    texts: list[Text],
    is_text_settled: bool,
    labels: list[Label],
    is_label_settled: bool,
) -> Draft:
    draft, columns, first = Draft({"kind": None}), splits.columns, labels[0][0]
    draft.choose("text", [*map(_spelt, texts)], is_text_settled)
    spelt = [_one_or_all([each.name for each in label]) for label in labels]
    draft.choose("label", spelt, is_label_settled)
    if sparse := [label[0].name for label in labels if label[0].is_sparse]:
        draft.notes.append(f"More than half empty: {in_flow(sparse)}")
    if key := find_id(columns):
        draft.keys["id"] = key.name
    _add_label_keys(draft, labels, [own for each in splits.held_out.values() for _, own in each])
    if is_text_settled and is_label_settled and [*map(len, texts[0])] == [1, 1]:
        consider_ranking(draft, [own[0] for own in texts[0]], first, columns)
    if isinstance(first.name, int) and is_missing_value(first.cells[0]):
        draft.keys["skip_lines"] = 0  # or a sweep would ask whether that NA is a header
    splits.add_files(draft, lambda own: any(_is_labelled(own, columns, each) for each in labels))
    return draft


def _is_corpus(group: TaskFiles, text: Text, reading: Mapping[str, Any]) -> bool:
    if len(text) > 1 or not group.may_be_corpus:
        return False
    # Masked LM would read such a file's lines whole, with whatever else is on them.
    is_whole = text[0][0].name == 0 and ending_of(group.train) not in (".csv", ".tsv")
    if is_whole and find_layout(group.train, reading) != "lines":
        return False
    return any(each.is_prose and len(each.counts) >= _FEWEST_TEXTS for each in text[0])


def _draft_mlm(splits: _Splits, text: Text) -> Draft:
    draft = Draft({"kind": "mlm", "text": _spelt(text)})
    draft.notes.append("No label was found, so this is text for masked LM, and not in the score.")
    dev = {"dev": splits.held_out.get("dev", [])}
    replace(splits, held_out=dev).add_files(draft, lambda _: True)
    for files, _ in splits.held_out.get("test", ()):
        draft.notes.append(f"Left out {in_flow(files)}, which has no labels.")
    return draft


def _spelt(text: Text) -> list[Any]:
    return [_one_or_all([each.name for each in own]) for own in text]


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _read_splits(
    group: TaskFiles, folder: Path, reading: Mapping[str, Any]
) -> dict[str, list[Part]]:
    def read(shards: list[str]) -> Part:
        files = [each if "://" in each else os.path.relpath(each, folder) for each in shards]
        return _one_or_all(files), read_columns(shards, reading)

    parts = {"train": [read(group.splits["train"][0])]}
    parts |= {split: [*map(read, own)] for split, own in group.splits.items() if split != "train"}
    ((files, columns),) = parts["train"]
    if column := find_split(columns):
        for split in ("train", *sorted({"dev", "test"} - parts.keys())):
            values = [cell for cell in column.counts if names.SPLITS.get(cell.casefold()) == split]
            kept = [cell in values for cell in column.cells]
            own = [each.where(kept) for each in columns if each is not column]
            if values:
                parts[split] = [({"file": files, "where": {column.name: _one_or_all(values)}}, own)]
    return parts


def _add_label_keys(draft: Draft, labels: list[Label], held_out: list[list[Profile]]) -> None:
    def is_blank(label: Label) -> bool:
        same = [each for own in held_out for each in own if each.name == label[0].name]
        return any({*map(class_key, each.counts)} == {"-1"} for each in same)

    drafts = [draft_label(label, is_blank(label)) for label in labels]
    if all(each.keys == drafts[0].keys for each in drafts):
        draft.keys |= drafts[0].keys
        draft.notes += drafts[0].notes if len(drafts) == 1 else []
        return
    kinds = [each.keys["kind"] for each in drafts]
    is_settled = all(kind == kinds[0] for kind in kinds)
    named = sorted({kind for kind in kinds if isinstance(kind, str)})
    draft.choose("kind", kinds if is_settled else named, is_settled)
    for label, own in zip(labels, drafts, strict=True):
        name = in_flow(_one_or_all([each.name for each in label]))
        draft.notes.append(f"With the label {name}: {in_flow(own.keys)[1:-1]}")


def _is_labelled(
    columns: list[Profile],
    train: list[Profile],
    label: Label,
    has: Callable[[Profile], bool] = has_labels,
) -> bool:
    if isinstance(label[0].name, int) and len(columns) < len(train):  # the rest has moved up
        return False
    wanted = {str(each.name).casefold() for each in label}
    found = [each for each in columns if str(each.name).casefold() in wanted]
    return len(found) == len(label) and any(map(has, found))
