"""A sweep of very small trials: does the cost of each, or the driver's memory, grow as it goes?"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil
from support import write_bert, write_tasks
from watched import BIN, Watched

SWEEP = """
tasks: small.yaml
trial: {encoder: bert, epochs: 1, steps_per_epoch: 1, batch_size: 2, train_tasks: [sst]}
space: {lr: {low: 1e-5, high: 1e-1, log: true}, pooling: [cls, mean, max], head_layers: [1, 2]}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    count = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_bert(Path("bert"), write_tasks(Path()).parent)
        Path("sweep.yaml").write_text(SWEEP)
        sweep = Watched("sweep.yaml", "--out", "run", "--set", f"search.trials={count}")
        driver, samples = psutil.Process(sweep.process.pid), []
        while sweep.process.poll() is None:
            with suppress(psutil.Error):
                samples.append((time.time(), driver.memory_info().rss, sum(driver.cpu_times()[:2])))
            time.sleep(0.2)
        assert sweep.finish()[0] == 0, sweep.output
        ledger = (json.loads(file.read_text()) for file in sorted(Path("run/ledger").iterdir()))
        ends = [record["time"] for record in ledger if record["kind"] == "scored"]
        assert len(ends) == count
        print(
            "| trials | seconds for each | driver's CPU seconds | driver's MB |\n|---|---|---|---|"
        )
        step = count // 10
        for last in range(2 * step, count + 1, step):
            since, until = ends[last - step - 1], ends[last - 1]
            own = [each for each in samples if since <= each[0] <= until]
            cpu = (own[-1][2] - own[0][2]) / step
            wall, memory = (until - since) / step, own[-1][1] / 1e6
            print(f"| {last - step + 1} to {last} | {wall:.3f} | {cpu:.3f} | {memory:.0f} |")
        started = time.monotonic()
        subprocess.run([BIN / "mtsweep", "results", "run"], check=True, capture_output=True)
        print(f"mtsweep results: {time.monotonic() - started:.2f} s")


if __name__ == "__main__":
    main()
