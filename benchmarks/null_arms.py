"""Whether intervals cover 0 on real trials that differ only in their dropout's draws.

BERT-Tiny trains briefly on SST-5 and STS. Every pair of its configurations is judged as a study of
one arm, which has the narrowest interval that the product gives.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.calibration import ENCODER
from mtmodel.common.storage import Location
from orchestrator.plan.plan import make_plan
from orchestrator.run.folder import RunFolder
from orchestrator.schedule.comparisons import Comparisons, Sides
from orchestrator.spec.sweep import load_sweep
from orchestrator.stats.intervals import Look
from orchestrator.stats.judge import Judge

TRIALS = 5
TASKS = ["sst", "sts"]
TRIAL = {"encoder": ENCODER, "train_tasks": TASKS, "epochs": 1, "steps_per_epoch": 50}
TRIAL |= {"batch_size": 12, "lr": 7e-4}


def _row(data_dir: Path, out: Path, folds: int, configurations: int) -> str:
    arms = {f"draws-{number}": {"dropout_seed": number} for number in range(1, configurations)}
    search = {"seeds": TRIALS // folds, "folds": folds}
    sweep = {"tasks": "cs224n", "trial": TRIAL, "search": search}
    file, run = out / f"folds-{folds}.yaml", out / f"folds-{folds}"
    file.write_text(json.dumps(sweep | {"ablation": {"steps": {"dropout": arms}}}))
    command = [sys.executable, "-m", "orchestrator.sweep", file, "--data-dir", data_dir]
    subprocess.run([*command, "--out", run], check=True, stdout=sys.stderr)
    plan, folder = make_plan(load_sweep(str(file), data_dir=data_dir)), RunFolder(Location.of(run))
    history = folder.history()
    comparisons = Comparisons(plan, folder, history, history.launch.auto_precision)
    verdicts = []
    for base, arm in itertools.combinations(history.configs.values(), 2):
        sides = Sides([base.proposal] * 2, [arm.proposal] * 2, TASKS, plan.formula, False)
        found = comparisons.compare(sides, plan.sweep.seeds)
        assert found
        verdicts.append(Judge(1, 0.01).verdicts(found, Look(TRIALS)))
    covered = fmean(all(each.low <= 0 <= each.high for each in own) for own in verdicts)
    plain = fmean(own[0].p_raw >= 0.05 for own in verdicts)
    width = np.median([own[0].high - own[0].delta for own in verdicts])
    return f"| {folds} | {len(verdicts)} | {covered:.1%} | {plain:.1%} | ± {width:.4f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="with CS224N's files")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the two runs")
    parser.add_argument("--configurations", type=int, default=16)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = [_row(options.data_dir, options.out, n, options.configurations) for n in (1, TRIALS)]
    print("| folds | comparisons | all intervals cover 0 | p_raw is 0.05 or more | median width |")
    print("|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
