"""Runs steps, and on one GPU replays them as CUDA graphs: one for each shape of a batch.

Uncaptured, a small batch's step is bound by the host, which launches a thousand short kernels.
"""

import functools
import logging
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from mtmodel.common.errors import describe
from mtmodel.common.transfer import as_bytes, shape_of, to_device, views_of
from mtmodel.config.settings import VARIANTS
from mtmodel.distributed import GroupWorker, Worker
from mtmodel.optim.balancers import BALANCERS
from mtmodel.training.batches import Batch
from mtmodel.training.model import MultiTaskModel
from mtmodel.training.step import Step

_MOST_GRAPHS = 64
_TOLERANCE = 5e-3  # relative; another batch, rate or dropout mask changes some norm by far more
_STEPS_THAT_MUST_FIT = 2.5  # the graphs keep one step's memory, and a new shape needs another's
_log = logging.getLogger(__name__)
warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")


class StepRunner:
    def __init__(self, step: Step, device: torch.device) -> None:
        self._step, self._device = step, device

    def __call__(self, batch: Batch, seed: int) -> Tensor:
        self._seed_dropout(seed)
        return self._step(to_device(batch, self._device))

    def close(self) -> None:
        """At the end of a phase, however it ends."""

    def _seed_dropout(self, seed: int) -> None:
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)  # a replay draws from it too
        else:
            torch.default_generator.manual_seed(seed)


class CudaGraphs:
    """All of a trial's graphs share one memory pool, as only one runs at a time."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = _side_stream(device), torch.cuda.graph_pool_handle()
        self._device = device
        torch.cuda.reset_peak_memory_stats(device)

    def has_room(self) -> bool:
        """Judged by the memory that the uncaptured steps have needed."""
        held = torch.cuda.memory_allocated(self._device)
        step = torch.cuda.max_memory_allocated(self._device) - held
        cached = torch.cuda.memory_reserved(self._device) - held
        return _STEPS_THAT_MUST_FIT * step < torch.cuda.mem_get_info(self._device)[0] + cached

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Libraries set themselves up for each stream, and cannot do that during a capture."""
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            yield
        current.wait_stream(self._stream)

    def record(self, function: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Capture without running. Returns the replay, and the tensor that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture does not restore it
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            # A host sync then raises in torch, instead of corrupting the CUDA stream.
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("error")
            try:
                result = function()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        return graph.replay, result


@functools.cache
def _side_stream(device: torch.device) -> "torch.cuda.Stream":
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class _Graph:
    inputs: Tensor  # the bytes of a batch
    replay: Callable[[], None]
    result: Tensor


class CapturedRunner(StepRunner):
    """A shape's first step runs uncaptured. It is captured when it comes again."""

    def __init__(self, step: Step, device: torch.device, recorder: CudaGraphs) -> None:
        super().__init__(step, device)
        self._recorder = recorder
        self._first_batches: dict[Hashable, Batch] = {}
        self.graphs: dict[Hashable, _Graph] = {}
        self.captures = 0
        self.failure: str | None = None

    def __call__(self, batch: Batch, seed: int) -> Tensor:
        shape = shape_of(batch)
        if shape in self.graphs:
            return self._replay(self.graphs[shape], batch, seed)
        if not self.failure and len(self.graphs) < _MOST_GRAPHS:
            if shape not in self._first_batches:
                self._first_batches[shape] = batch
            elif not self.graphs and not self._recorder.has_room():
                self._give_up("the GPU has too little free memory")
            elif graph := self._capture(self._first_batches.pop(shape)):
                self.captures += 1
                self.graphs[shape] = graph
                if len(self.graphs) == _MOST_GRAPHS:
                    _log.warning("Steps of further shapes run without CUDA graphs.")
                return (self._check if self.captures == 1 else self._replay)(graph, batch, seed)
        return self._uncaptured(batch, seed)

    def close(self) -> None:
        """A graph that is destroyed late would free cuBLAS's workspace under the next trial's."""
        self.graphs.clear()
        self._first_batches.clear()

    def _uncaptured(self, batch: Batch, seed: int) -> Tensor:
        with self._recorder.warming_up():
            return super().__call__(batch, seed)

    def _capture(self, batch: Batch) -> _Graph | None:
        """Capture on an earlier batch, so that the first replay exposes any baked-in value."""
        try:
            inputs = as_bytes(batch, self._device).to(self._device)
            return _Graph(
                inputs, *self._recorder.record(lambda: self._step(views_of(inputs, batch)))
            )
        except RuntimeError as error:  # running out of memory is one
            self._step.engine.zero_gradients()
            self._give_up(f"the capture failed ({describe(error)})")
            return None

    def _replay(self, graph: _Graph, batch: Batch, seed: int) -> Tensor:
        graph.inputs.copy_(as_bytes(batch, self._device), non_blocking=True)
        self._seed_dropout(seed)
        graph.replay()
        return graph.result.clone()

    def _check(self, graph: _Graph, batch: Batch, seed: int) -> Tensor:
        """Replay the step, undo it, and run it uncaptured. The uncaptured result is kept."""
        state = [each.detach() for each in self._step.state()]
        spare = _spare_device(self._device, state)
        before = [each.to(spare, copy=True) for each in state]

        def effects(result: Tensor) -> Tensor:
            moves = [
                (now - old.to(now.device)).float().norm()
                for now, old in zip(state, before, strict=True)
            ]
            return torch.cat([result, torch.stack(moves).double()])

        replayed = effects(self._replay(graph, batch, seed))
        for now, old in zip(state, before, strict=True):
            now.copy_(old)
        result = self._uncaptured(batch, seed)
        if not torch.allclose(replayed, effects(result), _TOLERANCE, 1e-9, equal_nan=True):
            self._give_up("its first replay differed from the uncaptured step")
        return result

    def _give_up(self, reason: str) -> None:
        self.failure = reason
        self.close()
        _log.warning("This trial goes on without CUDA graphs: %s.", reason)


def _spare_device(device: torch.device, state: list[Tensor]) -> torch.device:
    """Where to back up the state: the GPU if it has room, else the host."""
    size = sum(each.nbytes for each in state)
    has_room = device.type == "cuda" and torch.cuda.mem_get_info(device)[0] > 4 * size
    return device if has_room else torch.device("cpu")


def why_uncaptured(model: MultiTaskModel, worker: Worker) -> str | None:
    if isinstance(worker, GroupWorker):
        return "it uses DDP or DeepSpeed"
    if worker.execution.activation_checkpointing:
        return "it has activation_checkpointing"
    if not model.encoder.is_capturable:
        return "its encoder runs on transformers' own code"
    if BALANCERS[model.config.balancing].needs_host:
        return f"balancing: {model.config.balancing} finds its weights on the host"
    for key, name in model.config.variants_used():
        if not VARIANTS[key].is_capturable(name):
            return f"{key}: {name} is a plug-in that is not registered with capturable=True"
    return None


def runner_for(step: Step, model: MultiTaskModel, worker: Worker) -> StepRunner:
    if worker.device.type == "cuda":
        if not (reason := why_uncaptured(model, worker)):
            return CapturedRunner(step, worker.device, CudaGraphs(worker.device))
        _log.warning("This trial runs without CUDA graphs: %s.", reason)
    return StepRunner(step, worker.device)
