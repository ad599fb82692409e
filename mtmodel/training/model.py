"""One encoder and a head for each task."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mtmodel.common.hashing import seed_from
from mtmodel.common.transfer import Array
from mtmodel.config.resolved import TrialConfig
from mtmodel.nn.encoders.architecture import Architecture
from mtmodel.nn.encoders.packing import Packed, packing_for
from mtmodel.nn.encoders.pretrained import Weights
from mtmodel.nn.heads import Head
from mtmodel.nn.lora import adapters_of, add_adapters, is_adapter
from mtmodel.nn.pooling import POOLINGS
from mtmodel.nn.sequences import Sequences
from mtmodel.tasks.kinds import KINDS
from mtmodel.tasks.tokens import TokenSplit

_WINDOW_MULTIPLE = 8


class Span(NamedTuple):
    """A task's part of a pass through the encoder."""

    sequences: range
    tokens: range | None  # only for a pooling that needs it, as it varies with each step
    read: Array | None = None  # the places of the tokens that its head reads, if it pools none


class EncoderInput(NamedTuple):
    packed: Packed
    spans: dict[str, Span]


class MultiTaskModel(nn.Module):
    """Its encoder's weights are undefined until some are loaded."""

    def __init__(self, config: TrialConfig, architecture: Architecture) -> None:
        super().__init__()
        self.config, self.architecture = config, architecture
        self.head_of: dict[str, Head] = {}
        with torch.random.fork_rng(devices=[]):  # the caller's generator stays as it is
            self.encoder = architecture.build(config.norm == "pre", config.encoder_dropout or 0.0)
            if config.lora_rank:
                torch.default_generator.manual_seed(seed_from(config.seed, "lora"))
                add_adapters(self.encoder, config.lora_rank, config.lora_alpha)
            for name, task in config.tasks.items():
                # A head starts the same whichever other tasks are trained beside it.
                torch.default_generator.manual_seed(seed_from(config.seed, "head", name))
                head = KINDS[task.kind].head()
                self.head_of[name] = head(task, architecture.hidden_size, config.variants)
                self.head_of[name].attach(
                    self.encoder, architecture.checkpoint_config(), self.is_bf16
                )
        # A list, as torch reserves names such as `type` and `train` that a task may have.
        self.heads = nn.ModuleList(self.head_of.values())
        self.place(torch.device("cpu"))

    def load_encoder(self, weights: Weights, device: torch.device) -> None:
        tensors = {name: torch.tensor(array, device=device) for name, array in weights.items()}
        self.encoder.load_pretrained(tensors | adapters_of(self.encoder))

    def base_weights(self, prefix: str = "") -> dict[str, nn.Parameter]:
        """Under LoRA, the pre-trained weights: no phase trains them, and no checkpoint has them."""
        named = self.encoder.named_parameters(f"{prefix}encoder") if self.config.lora_rank else ()
        new = f"{prefix}encoder.final_norm."  # of pre-norm minBERT
        return {n: each for n, each in named if not is_adapter(n) and not n.startswith(new)}

    def load_lm_head(self, weights: Weights) -> None:
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        for head in self.head_of.values():
            if tensors and head.loss.labels.is_vocabulary:
                head.load_state_dict(tensors)

    def place(self, device: torch.device, has_fixed_calls: bool = False) -> None:
        """Move to the device. With `has_fixed_calls`, every pass calls the same modules."""
        self.to(device)
        self.device, config = device, self.config
        self.packing = packing_for(device, self.is_bf16, config.max_length, self.encoder.head_width)
        if has_fixed_calls and self.packing.attention == "length_groups":
            self.packing = dataclasses.replace(self.packing, attention="one_group")

    @property
    def is_bf16(self) -> bool:
        return self.config.precision == "bf16"

    def refresh_copies(self) -> None:
        """In bf16, cast the encoder's matrices once for all later passes."""
        for layer in self.encoder.matrix_layers() if self.is_bf16 else ():
            layer.refresh_copy()

    def prepare_for_inference(self) -> None:
        """Once its weights are final and on their device."""
        self.eval().requires_grad_(False)
        for layer in self.encoder.matrix_layers():
            layer.prepack(torch.bfloat16 if self.is_bf16 else torch.float32)

    def stop_dropout(self) -> None:
        """`eval` visits every module, which takes a fifth of one text's time."""
        if self.training:
            self.eval()

    def sequences(
        self, task: str, split: TokenSplit, rows: np.ndarray, swapped: np.ndarray | None = None
    ) -> Sequences:
        together = self.head_of[task].pair.together
        return split.sequences(rows, together, self.config.max_length, swapped)

    def encoder_inputs(
        self, passes: list[Mapping[str, Sequences]], is_coarse: bool = False
    ) -> list[EncoderInput]:
        """Pack on the host. All passes get one shape, if that is faster on the device."""
        packing = self.packing.coarser() if is_coarse else self.packing
        # Last, as their counts of windows vary, and would move the others' sequences.
        passes = [dict(sorted(e.items(), key=lambda e: e[1].is_read is not None)) for e in passes]
        packed = packing.pack([self._joined([*each.values()]) for each in passes])
        return [EncoderInput(*both) for both in zip(packed, map(self._spans, passes), strict=True)]

    def scoring_input(self, task: str, sequences: Sequences) -> EncoderInput:
        """For sequences that are sorted by length, and a pass with no dropout."""
        packing = self.packing
        if packing.attention == "length_groups" and self.encoder.head_width:
            packing = dataclasses.replace(packing, in_runs=True, token_multiple=1)
        (packed,) = packing.pack([self._joined([sequences])])
        return EncoderInput(packed, self._spans({task: sequences}))

    def _joined(self, parts: list[Sequences]) -> Sequences:
        """On a GPU, with fillers that round a count of windows up, so that shapes stay few."""
        if parts[-1].is_read is None or self.packing.attention == "length_groups":
            return Sequences.join(parts)
        zeros = np.zeros(-sum(len(each.lengths) for each in parts) % _WINDOW_MULTIPLE, np.int64)
        return Sequences.join([*parts, Sequences(zeros, zeros, zeros + 1)])

    def _spans(self, texts: Mapping[str, Sequences]) -> dict[str, Span]:
        spans, sequences, tokens = {}, range(0), range(0)
        for task, own in texts.items():
            sequences = range(sequences.stop, sequences.stop + len(own.lengths))
            tokens = range(tokens.stop, tokens.stop + len(own.ids))
            if own.is_read is not None:
                spans[task] = Span(range(0), None, tokens.start + np.flatnonzero(own.is_read))
            else:
                pools_any = POOLINGS.is_capturable(self.config.tasks[task].pooling or "")
                spans[task] = Span(sequences, None if pools_any else tokens)
        return spans

    def forward(self, inputs: EncoderInput) -> dict[str, Tensor]:
        """For each task, a vector of each sequence or read token, from one pass of the encoder."""
        reads = {task: span.read for task, span in inputs.spans.items() if span.read is not None}
        sizes = [*map(len, reads.values())]
        if len(reads) == len(inputs.spans) and sum(sizes) < len(inputs.packed.ids):
            hidden = self._encoded(inputs.packed, False, torch.cat([*reads.values()]))
            return dict(zip(reads, hidden.split(sizes), strict=True))
        poolings = {task: self.head_of[task].pooling for task in inputs.spans}
        firsts_only = all(pooling.reads_first_only for pooling in poolings.values())
        hidden = self._encoded(inputs.packed, firsts_only)
        lengths = inputs.packed.offsets.diff()
        lengths = torch.ones_like(lengths) if firsts_only else lengths
        pooled, of_all = {}, dict[object, Tensor]()
        for task, span in inputs.spans.items():
            pooling, own = poolings[task], slice(span.sequences.start, span.sequences.stop)
            if span.read is not None:
                pooled[task] = hidden.index_select(0, span.read)
                continue
            if span.tokens:
                tokens = own if firsts_only else slice(span.tokens.start, span.tokens.stop)
                pooled[task] = pooling(hidden[tokens], lengths[own], self.encoder)
                continue
            key = type(pooling) if pooling.is_fixed else task  # tasks share a fixed pooling
            if key not in of_all:
                of_all[key] = pooling(hidden, lengths, self.encoder)
            pooled[task] = of_all[key][own]
        return pooled

    def _encoded(self, packed: Packed, firsts_only: bool, read: Tensor | None = None) -> Tensor:
        # Heads stay in fp32: they cost little, and bf16 would round a similarity to two digits.
        with torch.autocast(self.device.type, torch.bfloat16, self.is_bf16):
            return self.encoder(packed, firsts_only, read).float()
