"""From files to drafted tasks that have been tried out."""

import os
from collections.abc import Mapping, Sequence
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
from orchestrator.cli.draft.loading import Loaded, load_draft
from orchestrator.cli.draft.roles import Label, find_id, find_labels, find_split, find_texts

Part = tuple[Any, list[Profile]]  # a split as the task set names it, and its columns


def draft_tasks(
    files: Sequence[str], folder: Path, reading: Mapping[str, Any]
) -> tuple[dict[str, Draft], dict[str, Loaded], list[str]]:
    """The tasks of a task set in `folder`, as drafted and as loaded, and notes on the files."""
    tasks: dict[str, Draft] = {}
    loaded: dict[str, Loaded] = {}
    notes: list[str] = []
    failures = []
    for group in group_files(files, notes):
        try:
            task, rows = _draft_task(group, folder.resolve(), reading)
        except NoTask as error:
            failures.append(str(error))
        else:
            name = f"{group.name}_{len(tasks) + 1}" if group.name in tasks else group.name
            tasks[name], loaded[name] = task, load_draft(task, folder.resolve(), rows)
    if not tasks:
        raise InputError(
            "\n".join(failures or ["No data file was found."]) + " Run `mtsweep init` without "
            "files, and name the files and columns in its tasks.yaml."
        )
    return tasks, loaded, notes + [f"Left out {failure}" for failure in failures]


def _draft_task(group: TaskFiles, folder: Path, reading: Mapping[str, Any]) -> tuple[Draft, int]:
    """With the rows of its train files."""
    address = group.splits["train"][0][0]
    if ending_of(address).startswith(".conll"):
        raise NoTask(f"{address}: it has a word on each line, and a task needs a text in each row.")
    parts = _read_splits(group, folder, reading)
    ((train, columns),) = parts.pop("train")
    labels, is_label_settled = find_labels(columns)
    taken = [each for each in labels if is_label_settled or not each[0].is_prose]
    texts, is_text_settled = find_texts(columns, taken)
    if not texts or not labels:
        raise NoTask(f"{address}: no column looks like {'a label' if texts else 'text'}.")

    draft = Draft({"kind": None})
    spelt = [[_one_or_all([each.name for each in own]) for own in text] for text in texts]
    draft.choose("text", spelt, is_text_settled)
    spelt = [_one_or_all([each.name for each in label]) for label in labels]
    draft.choose("label", spelt, is_label_settled)
    if sparse := [label[0].name for label in labels if label[0].is_sparse]:
        draft.notes.append(f"More than half empty: {in_flow(sparse)}")
    if key := find_id(columns):
        draft.keys["id"] = key.name
    _add_label_keys(draft, labels, [own for rivals in parts.values() for _, own in rivals])
    first = labels[0][0]
    if isinstance(first.name, int) and is_missing_value(first.cells[0]):
        draft.keys["skip_lines"] = 0  # or a sweep would ask whether that NA is a header
    draft.keys |= {**reading, "train": train}
    for split in ("dev", "test"):
        labelled = []
        for files, own in parts.get(split, ()):
            if any(_is_labelled(own, columns, label) for label in labels):
                labelled.append(files)
            else:
                draft.notes.append(f"Left out {in_flow(files)}, which has no labels.")
        if labelled:
            draft.choose(split, labelled, is_settled=len(labelled) == 1)
    if not draft.open_keys:
        used = {*labels[0], *(each for text in texts[0] for each in text), key}
        if unused := [each.name for each in columns if each not in used and each.name != ""]:
            draft.notes.append(f"Columns not used: {in_flow(unused[:20])}")
    return draft, len(columns[0].cells)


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


def _is_labelled(columns: list[Profile], train: list[Profile], label: Label) -> bool:
    if isinstance(label[0].name, int) and len(columns) < len(train):  # the rest has moved up
        return False
    wanted = {str(each.name).casefold() for each in label}
    found = [each for each in columns if str(each.name).casefold() in wanted]
    return len(found) == len(label) and any(map(has_labels, found))
