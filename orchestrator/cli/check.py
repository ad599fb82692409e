"""`mtsweep check`: how each file of a task set was read, and what is in it."""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mtmodel.common.errors import InputError, excerpt
from mtmodel.nn.encoders.checkpoint import find_checkpoint
from mtmodel.nn.encoders.tokenizer import load_tokenizer
from mtmodel.tasks.overlap import has_input_in, has_text_in
from mtmodel.tasks.task import Split, Task, require_usable
from orchestrator.cli.output import OutputRedirect
from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set
from orchestrator.spec.trial_keys import DEFAULTS
from orchestrator.views.formats import counted
from orchestrator.views.terminal.reading_view import Encoded, findings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_MOST_LABELS_SHOWN = 30


def run(options: argparse.Namespace) -> int:
    file = shipped.find(options.tasks, Path(), shipped.TASK_SETS, "task set")
    task_set = read_task_set(file, options.data_dir)
    with OutputRedirect() as output:
        with output.waiting("Reading"):
            tasks = task_set.load(task_set.specs)
            encoder = options.encoder or DEFAULTS["encoder"]
            tokenizer = _tokenizer(encoder, is_needed=bool(options.encoder))
            found: dict[str, Any] = {name: {} for name in tasks}
            for name, task in tasks.items():
                for part, split in task.splits.items():
                    encoded = _encoded(split, encoder, tokenizer, options.max_length)
                    found[name][part] = (
                        _facts(task, split)
                        | _lengths(split, encoded, options.max_length)
                        | ({} if part == "train" else _overlap(split, tasks))
                        | {"findings": [*findings(tasks, name, part, [encoded] if encoded else [])]}
                    )
        if options.json:
            output.console.file.write(json.dumps(found, indent=2) + "\n")
        else:
            for name, task in tasks.items():
                output.console.print(
                    f"{name}: {task.spec.kind}, {task.spec.metric_name}", style="bold"
                )
                for part, facts in found[name].items():
                    lines = _lines(facts, options.max_length)
                    output.console.print(f"  {part:6}" + "\n        ".join(lines), soft_wrap=True)
    require_usable(tasks.values())
    return 0


def _tokenizer(name: str, is_needed: bool) -> "PreTrainedTokenizerFast | None":
    """None if the default one is out of reach: the files can be checked all the same."""
    try:
        return load_tokenizer(find_checkpoint(name).folder, name)
    except InputError:
        if is_needed:
            raise
        return None


def _encoded(
    split: Split, encoder: str, tokenizer: "PreTrainedTokenizerFast | None", max_length: int
) -> Encoded | None:
    if tokenizer is None:
        return None
    layout = len(split.texts) == 2, max_length
    tokens = split.kind.tokenise(split.texts, tokenizer, split.targets)
    return Encoded(encoder, tokenizer, tokens, [layout])


def _facts(task: Task, split: Split) -> dict[str, Any]:
    targets, source, classes = split.targets, split.source, [*task.labels.classes, *split.unseen]
    facts = {
        "rows": len(split),
        "skipped": len(source.skipped_lines),
        "skipped_lines": source.skipped_lines,
        "file": source.name,
        "read_as": source.dialect,
        "remarks": source.remarks,
    }
    facts |= task.kind.summary(classes, targets)
    return facts | ({"unseen_labels": dict(split.unseen)} if classes else {})


def _lengths(split: Split, encoded: Encoded | None, max_length: int) -> dict[str, Any]:
    if encoded:
        tokens = encoded.tokens
        frame = tokens.pair if len(split.texts) == 2 else tokens.single
        lengths = tokens.row_lengths + max_length - frame.room(max_length)
    else:
        lengths = np.sum([[len(text.split()) for text in column] for column in split.texts], axis=0)
    median, p95 = np.percentile(lengths, [50, 95], method="higher").tolist()
    spread = {"median": median, "p95": p95, "max": int(lengths.max())}
    return {
        "length": spread | {"unit": "tokens" if encoded else "words"},
        "cut": 0 if "pooling" in split.kind.ignores else int((lengths > max_length).sum()),
        "unknown_share": encoded.unknown_share if encoded else None,
    }


def _overlap(split: Split, tasks: dict[str, Task]) -> dict[str, Any]:
    """For each task: how many rows its train rows hold, whole, or at least one text of."""
    found = {
        name: {
            "rows": int(has_input_in(split.hashes, task.train.hashes).sum()),
            "texts": int(has_text_in(split.hashes, task.train.hashes).sum()),
        }
        for name, task in tasks.items()
    }
    return {"overlap": found}


def _lines(facts: dict[str, Any], max_length: int) -> list[str]:
    lines = [f"{facts['file']}: {counted(facts['rows'], 'row')}; {facts['read_as']}"]
    if "counts" in facts:
        lines.append(", ".join(f"{name}: {count:,}" for name, count in facts["counts"].items()))
    if "range" in facts:
        lines.append("labels from {:g} to {:g}, mean {:.4g}".format(*facts["range"], facts["mean"]))
    if "labels" in facts:
        counts = Counter(facts["labels"]).most_common(_MOST_LABELS_SHOWN)
        more = len(facts["labels"]) - len(counts)
        shown = ", ".join(f"{excerpt(name, 30)} {count:,}" for name, count in counts)
        lines.append(f"labels: {shown}" + f", and {more} more" * bool(more))
    if facts.get("without_label"):
        lines.append(f"no label applies to {counted(facts['without_label'], 'row')}")
    lengths = "{unit}: median {median}, 95% up to {p95}, longest {max}".format(**facts["length"])
    if facts["length"]["unit"] == "words":
        cut = f"max_length {max_length} cuts at least {counted(facts['cut'], 'row')}"
        lengths += f"; {cut} (no tokenizer at hand; see --encoder)"
    return [*lines, lengths, *facts["findings"]]
