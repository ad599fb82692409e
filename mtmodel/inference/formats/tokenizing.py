"""An export's tokenizer, and texts put through it as its users would."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from mtmodel.inference.formats.source import Source
from mtmodel.tasks.tokens import Frame

Inputs = Mapping[str, np.ndarray]  # padded, by transformers' names

_ROWS_IN_A_BATCH = 32
_MASKED_ROWS_IN_A_BATCH = 4  # each of their tokens has an output for the whole vocabulary


def input_names(source: Source, joins_pairs: bool = False) -> list[str]:
    architecture = source.model.architecture
    has_segments = getattr(architecture, "takes_segments", architecture.takes_pairs)
    return ["input_ids", "attention_mask", *["token_type_ids"] * (has_segments or joins_pairs)]


def write_tokenizer(source: Source, folder: Path, joins_pairs: bool = False) -> None:
    """With `joins_pairs`, a pair is two whole sequences in one row, told apart by their type."""
    saved = json.loads(source.tokenizer.backend_tokenizer.to_str())
    splitter = saved["pre_tokenizer"] or {}
    for step in splitter.get("pretokenizers", [splitter]):
        if step.get("type") == "ByteLevel" and source.reads_tokens and source.labels.classes:
            step["add_prefix_space"] = True  # every word was learnt as after a space
    backend, length = Tokenizer.from_str(json.dumps(saved)), source.max_length * (1 + joins_pairs)
    if joins_pairs:
        backend.post_processor = _two_sequences(source)
    special: dict[str, Any] = dict(source.tokenizer.special_tokens_map)
    padding = special.setdefault("pad_token", backend.id_to_token(backend.encode("").ids[0]))
    # For those who use tokenizer.json without transformers.
    backend.enable_truncation(length)
    backend.enable_padding(pad_id=backend.token_to_id(padding), pad_token=padding)
    # No family's own class, as that would build its steps anew, and perhaps otherwise.
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=length,
        model_input_names=input_names(source, joins_pairs),
        **special,
    ).save_pretrained(folder)
    file = folder / "tokenizer_config.json"
    known_everywhere = {"tokenizer_class": "PreTrainedTokenizerFast"}  # to transformers 4 too
    file.write_text(json.dumps(json.loads(file.read_bytes()) | known_everywhere, indent=2))


def _two_sequences(source: Source) -> TemplateProcessing:
    frame, backend = Frame.of(source.tokenizer, 1), source.tokenizer.backend_tokenizer
    ids, place = frame.ids.tolist(), int(frame.places[0])
    names = [backend.id_to_token(each) for each in ids]
    first, second = (
        [f"{text if at == place else name}:{number}" for at, name in enumerate(names)]
        for number, text in enumerate(("$A", "$B"))
    )
    special = [pair for at, pair in enumerate(zip(names, ids, strict=True)) if at != place]
    return TemplateProcessing(first, first + second, special_tokens=special)


def _batches(
    source: Source, folder: Path, rows: Sequence[Any]
) -> Iterator[tuple[Inputs, np.ndarray | slice]]:
    """The inputs of a few rows at a time, and where the outputs are that `predict` reads."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    size = _MASKED_ROWS_IN_A_BATCH if source.labels.is_vocabulary else _ROWS_IN_A_BATCH
    # The first row goes alone, as a traced graph may be wrong for a batch of one.
    for start, end in itertools.pairwise([0, *range(1, len(rows), size), len(rows)]):
        own = rows[start:end]
        columns = [*map(list, zip(*own, strict=True))] if source.config.pair else [own]
        are_words = isinstance(own[0], list)
        encoded = tokenizer(
            *columns,
            padding=True,
            truncation=True,
            is_split_into_words=are_words,
            return_tensors="np",
        )
        read: np.ndarray | slice = slice(None)
        if are_words:
            words = np.array([each.word_ids for each in encoded.encodings], float)
            read = ~np.isnan(words) & (words != np.roll(words, 1, axis=1))
        elif source.labels.is_vocabulary:
            read = encoded["input_ids"] == tokenizer.mask_token_id
        yield dict(encoded), read


def read_outputs(
    source: Source, folder: Path, rows: Sequence[Any], run: Callable[[Inputs], np.ndarray]
) -> np.ndarray:
    return np.concatenate([run(inputs)[read] for inputs, read in _batches(source, folder, rows)])
