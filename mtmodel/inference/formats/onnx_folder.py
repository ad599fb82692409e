"""model.onnx, with its tokenizer and config.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.inference.formats.format import Format
from mtmodel.inference.formats.onnx_graph import PLUGIN_DOMAIN, Graph, OneSequence
from mtmodel.inference.formats.source import Source
from mtmodel.inference.formats.tokenizing import input_names, read_outputs, write_tokenizer

if TYPE_CHECKING:
    import onnx_ir
    from onnxruntime import InferenceSession

MODEL_FILE = "model.onnx"
_OPSET = 20  # the first with GELU. ONNX Runtime does not fuse the exporter's five steps for it


class Onnx(Format):
    needs = ("onnx", "onnxruntime", "onnxscript")

    def write(self, source: Source, folder: Path) -> None:
        from onnx_ir.passes.common import ClearMetadataAndDocStringPass

        graph, names = Graph(source), input_names(source, source.is_apart)
        ids = torch.full((3, 7), source.tokenizer.backend_tokenizer.encode("").ids[0])
        example = ids, torch.ones_like(ids), (torch.arange(7) > 3).long().repeat(3, 1)
        sizes = {0: "batch", 1: "sequence"}
        program = _trace(graph, example[: len(names)], sizes, names, graph.output_names)
        for node in [*program.model.graph]:
            if node.domain == PLUGIN_DOMAIN:
                _pool_each_sequence(program.model, node, source)
        ClearMetadataAndDocStringPass()(program.model)  # they hold this machine's paths
        program.save(folder / MODEL_FILE)
        write_tokenizer(source, folder, source.is_apart)
        source.transformers_config().to_json_file(folder / "config.json", use_diff=False)

    def outputs(self, source: Source, folder: Path, rows: Sequence[Any]) -> np.ndarray:
        session = open_session(folder)
        return read_outputs(source, folder, rows, lambda inputs: session.run(None, inputs)[0])


def open_session(folder: Path) -> "InferenceSession":
    from onnxruntime import InferenceSession

    return InferenceSession(folder / MODEL_FILE, providers=["CPUExecutionProvider"])


def _trace(
    module: nn.Module,
    example: tuple[Tensor, ...],
    sizes: dict[int, str],
    inputs: list[str],
    outputs: list[str],
) -> torch.onnx.ONNXProgram:
    program = torch.onnx.export(
        module,
        example,
        input_names=inputs,
        output_names=outputs,
        opset_version=_OPSET,
        dynamic_shapes=[sizes] * len(example),
        verbose=False,
    )
    assert program
    return program


def _pool_each_sequence(model: "onnx_ir.Model", stand_in: "onnx_ir.Node", source: Source) -> None:
    import onnx_ir as ir
    from onnx_ir.passes.common import NameFixPass

    example = torch.zeros(5, source.model.architecture.hidden_size)
    body = _trace(OneSequence(source), (example,), {0: "length"}, ["states"], ["pooled"])
    split = ir.node("SplitToSequence", stand_in.inputs)
    each = ir.node("SequenceMap", split.outputs, {"body": body.model.graph})
    joined = ir.node("ConcatFromSequence", each.outputs, {"axis": 0})
    ir.convenience.replace_nodes_and_values(
        model.graph, stand_in, [stand_in], [split, each, joined], stand_in.outputs, joined.outputs
    )
    del model.opset_imports[PLUGIN_DOMAIN]
    NameFixPass()(model)
