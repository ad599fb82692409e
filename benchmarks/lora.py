"""Peak memory, step time and checkpoint size of BERT-base on SST-5, with LoRA and without."""

import argparse
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from mtmodel.common.hardware import prepare_process
from mtmodel.common.storage import Location
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training
from mtmodel.training.reports import Unobserved
from orchestrator.plan.plan import make_plan
from orchestrator.spec.sweep import load_sweep

STEPS = 7  # of which the first is not timed


def measure(rank: int, data_dir: Path) -> str:
    prepare_process(1)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "sweep.yaml")
        file.write_text(f"tasks: cs224n\ntrial: {{train_tasks: [sst], lora_rank: {rank}}}")
        plan = make_plan(load_sweep(str(file), data_dir=data_dir))
        trial, files = plan.resolve(plan.sweep.trial, "fp32"), Checkpoints(Location.of(scratch))
        inputs, worker = plan.trial_inputs[trial.encoder], Worker(torch.device("cpu"))
        training, seconds = Training(trial.config, inputs, worker, files, Unobserved()), []
        training.begin(*trial.config.phase_epochs()[-1])
        for step in range(STEPS):
            started = time.process_time()
            training.trainer.step(step, training.rows_of(step))
            seconds.append(time.process_time() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
        files.save_epoch(1, training.trainer.state(), is_last=False)
        sizes = (
            Path(str(e)).stat().st_size for e in (files.weights_file(1), files.training_file(1))
        )
        cells = [f"{peak / 1e9:.2f} GB", f"{statistics.fmean(seconds[1:]):.2f} s"]
        return " | ".join(cells + [f"{size / 1e6:.1f} MB" for size in sizes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the cs224n files")
    data_dir = parser.parse_args().data_dir
    print("| | peak memory | a step | weights file | optimizer file |\n|---|---|---|---|---|")
    for name, rank in {"all weights": 0, "`lora_rank: 8`": 8}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # for a peak of its own
            print(f"| {name} | {process.submit(measure, rank, data_dir).result()} |", flush=True)


if __name__ == "__main__":
    main()
