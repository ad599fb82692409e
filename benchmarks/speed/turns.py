"""Contenders in processes of their own, which take turns so that all meet the same noise."""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.speed.workload import Workload


@dataclass(frozen=True)
class Result:
    seconds: list[float]  # of each turn but the first, which warms up
    peak_bytes: int
    flops: float | None  # the useful ones in a turn

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def call(module: str, name: str, *arguments, **options):
    """By name, so that no contender holds the libraries of another in its memory."""
    return getattr(import_module(f"benchmarks.speed.{module}"), name)(*arguments, **options)


def take_turns(contenders: dict[str, Callable], workload: Workload) -> dict[str, Result]:
    """A contender is given the workload and `turn_ended`, to call after each pass over its rows."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, contender in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_contend, args=(contender, workload, theirs), daemon=True).start()
        theirs.close()  # so that its death is seen
        pipes[name].recv()
    seconds = {name: [] for name in pipes}
    for _ in range(workload.turns):
        for name, pipe in pipes.items():
            started = time.perf_counter()
            pipe.send("go")
            pipe.recv()
            seconds[name].append(time.perf_counter() - started)
    results = {}
    for name, pipe in pipes.items():
        pipe.send("end")
        results[name] = Result(seconds[name], *pipe.recv())
    return results


def _contend(contender: Callable, workload: Workload, pipe) -> None:
    torch.set_num_threads(workload.threads)
    on_gpu, peaks = workload.device == "cuda", []

    def turn_ended() -> None:
        if on_gpu:
            torch.cuda.synchronize()
        peaks.append(torch.cuda.max_memory_allocated() if on_gpu else _peak_resident_bytes())
        pipe.send("done")
        pipe.recv()

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(sys.stderr):
        flops = contender(workload, turn_ended)
    pipe.send((peaks[-1], flops))


def _peak_resident_bytes() -> int:
    """Linux's own count; getrusage would start from the parent's peak."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
