"""The same grid as whole processes: mtsweep, with and without ASHA, and Trainer's two back ends."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from support import REPOSITORY, clean_environment

import mtsweep
from benchmarks.speed.workload import BATCH_SIZE, ENCODERS, GRID, load_tasks

# How often a trial is scored in its one pass, and its pruner. Trainer scores once, which would
# leave ASHA nothing to judge.
_OURS = {"mtsweep": (1, "none"), "thirds": (3, "none"), "asha": (3, "asha")}
_TITLES = {
    "mtsweep": "mtsweep",
    "ray": "Trainer on Ray",
    "optuna": "Trainer on Optuna",
    "thirds": "mtsweep, scoring after each third",
    "asha": "the same with ASHA",
}


def seconds_of(*arguments) -> float:
    line, started = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
    environment = clean_environment(PYTHONPATH=str(REPOSITORY))
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return time.perf_counter() - started


def _write_sweep(data_dir: Path, scorings: int, pruner: str, **changes) -> None:
    steps = len(load_tasks(data_dir, "sst")["sst"].train) // BATCH_SIZE
    trial = {"encoder": ENCODERS["tiny"], "train_tasks": ["sst"], "batch_size": BATCH_SIZE}
    trial |= {"pooling": "pooler", "warmup": 0.0}  # Trainer's model and schedule
    trial |= {"epochs": scorings, "steps_per_epoch": -(-steps // scorings)}
    space = {key.replace("learning_rate", "lr"): values for key, values in GRID.items()}
    search = {"method": "grid", "pruner": pruner}
    sweep = {"tasks": "cs224n", "trial": trial | changes, "space": space, "search": search}
    Path("grid.yaml").write_text(json.dumps(sweep))


def compare_on_a_gpu(data_dir: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_sweep(data_dir, 1, "none", encoder=ENCODERS["base"], epochs=3)
        options = (
            "--data-dir",
            data_dir,
            "--set",
            "space.lr=[1e-5,2e-5,3e-5,4e-5,5e-5,6e-5,8e-5,1e-4]",
        )
        ours = seconds_of("orchestrator.sweep", "grid.yaml", *options)
        one, two = (
            seconds_of("benchmarks.speed.peer_search", "optuna", data_dir, "base", 3, trials)
            for trials in (1, 2)
        )
        theirs = one + 15 * (two - one)
        print(
            f"\n16 configurations of BERT-base: {ours:.0f} s, and {theirs:.0f} s for Trainer, "
            f"from its times for one and for two ({theirs / ours:.2f}x)."
        )
        gpu, cpu = (
            seconds_of(
                "orchestrator.sweep", "ablation", "--out", gpus, "--set", f"workers.gpus={gpus}"
            )
            for gpus in (1, 0)
        )
        print(f"The README's first sweep: {gpu:.0f} s on the GPU, and {cpu:.0f} s on the CPU.")


def compare_sweeps(data_dir: Path, rounds: int) -> None:
    seconds, best = {name: [] for name in _TITLES}, {}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for name, times in seconds.items():
                if name not in _OURS:
                    times.append(seconds_of("benchmarks.speed.peer_search", name, data_dir))
                    best[name] = {"score": float(Path("best").read_text())}
                else:
                    _write_sweep(data_dir, *_OURS[name])
                    options = "--data-dir", data_dir, "--out", name
                    times.append(seconds_of("orchestrator.sweep", "grid.yaml", *options))
                    run = mtsweep.load_run(name)
                    best[name] = run.leaderboard.to_pylist()[0] | {"epochs": run.epochs.num_rows}
                print(f"{name}: {times[-1]:.0f} s", file=sys.stderr, flush=True)
    median = {name: statistics.median(times) for name, times in seconds.items()}
    print("\n| 16 configurations | seconds | mtsweep is sooner by | best accuracy |")
    print("|---|---|---|---|")
    for name, own in median.items():
        ratio = "" if name in _OURS else f"{own / median['mtsweep']:.2f}x"
        print(f"| {_TITLES[name]} | {own:.0f} | {ratio} | {best[name]['score']:.4f} |")
    kept = "kept" if best["asha"]["config"] == best["thirds"]["config"] else "lost"
    print(
        f"\nASHA trained {best['asha']['epochs']} of {best['thirds']['epochs']} epochs, saved "
        f"{1 - median['asha'] / median['thirds']:.0%} of the time, and {kept} the winner.",
        flush=True,
    )
