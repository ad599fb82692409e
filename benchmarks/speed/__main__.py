"""Prints each speed ratio. It needs the `benchmarks` extra and the cs224n files."""

import argparse
import dataclasses
import statistics
import subprocess
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import torch
from watched import BIN

from benchmarks.speed.turns import call, take_turns
from benchmarks.speed.workload import BATCH_SIZE, ENCODERS, Workload
from benchmarks.trial_start import trial_costs
from mtmodel.common.hardware import best_precision

PARTS = ("training", "compiled", "three-tasks", "scoring", "frozen", "sweeps", "start")
_STEPS_IN_A_TURN = {"tiny": 50, "base": 4}


def _race(title: str, contenders: dict, workload: Workload, examples: int) -> None:
    results = take_turns(contenders, workload)
    products, ours = results.pop("products", None), results["mtsweep"]
    print(f"\n| {title} | examples/s | range | mtsweep's ratio | peak MB | share of products |")
    print("|---|---|---|---|---|---|")
    for name, each in results.items():
        share = ""
        if products and each.flops:
            share = f"{each.flops / each.median / (products.flops / products.median):.0%}"
        slowest, fastest = examples / max(each.seconds), examples / min(each.seconds)
        print(
            f"| {name} | {examples / each.median:.1f} | {slowest:.1f} to {fastest:.1f} | "
            f"{each.median / ours.median:.2f}x | {each.peak_bytes / 1e6:,.0f} | {share} |"
        )
    if products:
        print(f"\nMatrix products: {products.flops / products.median / 1e9:.0f} GFLOP/s.")


def compare_training(name: str, workload: Workload) -> None:
    contenders = {
        "mtsweep": partial(call, "ours", "sst", pooling="pooler"),
        "mtsweep, mean pooling": partial(call, "ours", "sst", pooling="mean"),
        "Trainer, defaults": partial(call, "peers", "trainer"),
        "Trainer, length groups": partial(call, "peers", "trainer", at_its_best=True),
        "products": partial(call, "ours", "matrix_products"),
    }
    if workload.device == "cuda":
        contenders["mtsweep, not repeatable"] = partial(contenders["mtsweep"], repeatable=False)
    title = f"SST-5, {name}, {workload.precision}"
    _race(title, contenders, workload, workload.steps * workload.batch_size)


def compare_compiled(name: str, workload: Workload) -> None:
    """A race of its own, so that all the contenders of one fit in 16 GB."""
    contenders = {
        "mtsweep": partial(call, "ours", "sst", pooling="pooler", compiled=True),
        "mtsweep, not compiled": partial(call, "ours", "sst", pooling="pooler"),
        "Trainer, defaults": partial(call, "peers", "trainer"),
        "Trainer, compiled": partial(call, "peers", "trainer", at_its_best=True, compiled=True),
    }
    title = f"SST-5, {name}, {workload.precision}"
    _race(title, contenders, workload, workload.steps * workload.batch_size)


def compare_three_tasks(name: str, workload: Workload) -> None:
    # On a GPU, the warm-up has to be long enough to capture the common shapes.
    steps = workload.steps * 2 if workload.device == "cuda" else workload.steps // 2
    workload = dataclasses.replace(workload, steps=steps)
    contenders = {
        "mtsweep": partial(call, "ours", "three_tasks"),
        "mtsweep, PCGrad": partial(call, "ours", "three_tasks", balancing="pcgrad"),
        "sentence-transformers": partial(call, "peers", "sentence_transformers"),
    }
    title = f"three tasks, {name}, {workload.precision}"
    _race(title, contenders, workload, workload.steps * 3 * (workload.batch_size // 2))


def compare_scoring(name: str, workload: Workload) -> None:
    for from_texts in (False, True):
        contenders = {
            "mtsweep": partial(call, "ours", "scoring", from_texts=from_texts),
            "transformers": partial(call, "peers", "scoring", from_texts=from_texts),
        }
        title = f"Quora from {'texts' if from_texts else 'tokens'}, {name}, {workload.precision}"
        _race(title, contenders, workload, len(workload.scored_rows()))


def compare_frozen(name: str, workload: Workload, rows: int) -> None:
    seconds = partial(call, "ours", "frozen_seconds", workload, rows)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        one = seconds(1)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        ten, shared = seconds(10), seconds(10)
    print(
        f"\nFrozen, {name}, {rows:,} rows: one epoch {one:.1f} s, ten {ten:.1f} s "
        f"({ten / one:.2f}x), and ten in a second trial {shared:.1f} s."
    )


def time_starts() -> None:
    def help_seconds() -> float:
        started = time.perf_counter()
        subprocess.run([BIN / "mtsweep", "--help"], check=True, capture_output=True)
        return time.perf_counter() - started

    print(f"\nmtsweep --help: {statistics.median(help_seconds() for _ in range(9)):.2f} s.")
    print(f"A one-worker trial of one step: {trial_costs('one worker')[1]:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--encoders", nargs="+", choices=ENCODERS, default=list(ENCODERS))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--precision", choices=("bf16", "fp32"), help="default: each native one")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=3, help="of each trainer, after a warm-up")
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--seed", type=int, default=0, help="of the choice of rows")
    parser.add_argument("--sweep-rounds", type=int, default=1)
    parser.add_argument("--frozen-rows", type=int, default=1000)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU here")
    data_dir, best = options.data_dir.resolve(), best_precision(options.device == "cuda")
    for name in options.encoders:
        steps = _STEPS_IN_A_TURN["tiny" if options.device == "cuda" else name]
        workload = Workload(
            ENCODERS[name],
            data_dir,
            options.device,
            best,
            options.threads,
            steps,
            options.turns,
            options.batch_size,
            options.seed,
        )
        for precision in dict.fromkeys(
            [options.precision] if options.precision else [best, "fp32"]
        ):
            own = dataclasses.replace(workload, precision=precision)
            if "training" in options.only:
                compare_training(name, own)
            if "compiled" in options.only:
                compare_compiled(name, own)
            if "three-tasks" in options.only:
                compare_three_tasks(name, own)
            if "scoring" in options.only:
                compare_scoring(name, own)
        if "frozen" in options.only and name == "base":
            compare_frozen(name, workload, options.frozen_rows)
    if "sweeps" in options.only and options.device == "cuda":
        call("sweeps", "compare_on_a_gpu", data_dir)
    elif "sweeps" in options.only:
        call("sweeps", "compare_sweeps", data_dir, options.sweep_rounds)
    if "start" in options.only:
        time_starts()


if __name__ == "__main__":
    main()
