"""What a trial costs beyond its training, on one worker, DDP and DeepSpeed."""

import json
import statistics
import tempfile
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

from support import write_bert, write_tasks
from watched import Watched

WORKERS = {
    "one worker": ("{max_concurrent: 1}", 20),
    "two workers, DDP": ("{max_concurrent: 1, per_trial: 2}", 20),
    "two workers, ZeRO-2": ("{max_concurrent: 1, per_trial: 2, strategy: zero2}", 20),
}


def trial_costs(name: str) -> tuple[float, float]:
    """Seconds to the first trial's end, and for each later trial."""
    workers, trials = WORKERS[name]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_bert(Path("bert"), write_tasks(Path()).parent)
        file = Path("sweep.yaml")
        file.write_text(
            "tasks: small.yaml\ntrial: {encoder: bert, epochs: 1, steps_per_epoch: 1}\n"
            f"search: {{seeds: {trials}}}\nworkers: {workers}"
        )
        assert Watched(file, "--out", "run").finish()[0] == 0
        ledger = map(json.loads, map(Path.read_text, sorted(Path("run/ledger").iterdir())))
        ends = [record["time"] for record in ledger if record["kind"] == "scored"]
        later = statistics.median(second - first for first, second in pairwise(ends))
        return ends[0] - file.stat().st_mtime, later


def main() -> None:
    print("| workers | to the first trial's end | each later trial |\n|---|---|---|")
    for name in WORKERS:
        first, later = trial_costs(name)
        print(f"| {name} | {first:.0f} s | {later:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
