"""An ONNX folder with its encoder in 8 bits, and what that does to the dev score."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from mtmodel.inference.formats.onnx_folder import MODEL_FILE, open_session
from mtmodel.inference.formats.source import Source
from mtmodel.inference.formats.tokenizing import Inputs, read_outputs
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.kinds import KINDS

_WINDOWS_IN_A_BATCH = 4  # a masked LM has an output for each word of its vocabulary


@dataclass(frozen=True)
class Int8Scores:
    metric: str
    rows: int
    fp32: float
    int8: float


def quantise(source: Source, folder: Path) -> Int8Scores | None:
    if not source.dev:
        _quantise_file(folder)
        return None
    before = _dev_score(source, folder)
    _quantise_file(folder)
    scores = Int8Scores(
        source.config.metric, len(source.dev.targets), before, _dev_score(source, folder)
    )
    config = json.loads((folder / "config.json").read_bytes())
    config["mtsweep"]["dev"] = asdict(scores)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return scores


def _quantise_file(folder: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(folder / MODEL_FILE)
    # The head is small, and rounding there would go straight into the outputs.
    of_head = [n.name for n in model.graph.node if any(e.startswith("head.") for e in n.input)]
    del model.graph.value_info[:]  # the quantiser transposes matrices, and leaves their old shapes
    for file in folder.glob(f"{MODEL_FILE}*"):  # weights of over 2 GB have a file of their own
        file.unlink()
    quantize_dynamic(
        model,
        folder / MODEL_FILE,
        op_types_to_quantize=["MatMul", "Gather"],
        per_channel=True,
        reduce_range=True,  # or sums overflow on a CPU without VNNI, and its score is another
        nodes_to_exclude=[*of_head, *(f"{name}_MatMul" for name in of_head)],
    )


def _dev_score(source: Source, folder: Path) -> float:
    assert source.dev
    kind, session = KINDS[source.config.kind], open_session(folder)
    texts, targets = source.dev.texts, source.dev.targets

    def run(inputs: Inputs) -> np.ndarray:
        """The last output: a prediction or a value, or what a token's is decoded from."""
        known = {each.name: inputs[each.name] for each in session.get_inputs()}
        return np.asarray(session.run([session.get_outputs()[-1].name], known)[0])

    if source.reads_tokens:
        split, parts = kind.tokenise(texts, source.tokenizer, targets), []
        windows = split.sequences(np.arange(len(split)), False, source.max_length)
        count = len(windows.lengths)
        for start in range(0, count, _WINDOWS_IN_A_BATCH):
            own = windows.take(np.arange(start, min(start + _WINDOWS_IN_A_BATCH, count)))
            inputs = _padded(own)
            found = run(inputs)[inputs["attention_mask"] == 1][own.is_read]
            parts.append(found.argmax(1)[:, None] if source.labels.is_vocabulary else found)
        outputs = torch.from_numpy(np.concatenate(parts)).double()
        values = kind.decode(source.head.loss, outputs, split).values
    else:
        rows = [*zip(*texts, strict=True)] if source.config.pair else texts[0]
        values = read_outputs(source, folder, rows, run)
        values = values.astype(np.uint8) if source.labels.is_multilabel else values[:, 0]
    return kind.metrics[source.config.metric](values, targets)


def _padded(sequences: Sequences) -> Inputs:
    mask = np.arange(sequences.lengths.max()) < sequences.lengths[:, None]
    ids, segments = np.zeros((2, *mask.shape), np.int64)
    ids[mask], segments[mask] = sequences.ids, sequences.segments
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": segments}
