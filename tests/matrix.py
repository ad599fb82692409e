"""Trials on a group of real worker processes, all in one group so that it starts once."""

import gc
import os
import pickle
import sys
import warnings
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import torch
from support import CPU, Recorder
from torch import distributed, multiprocessing

from mtmodel.common.storage import Location
from mtmodel.config.execution import Execution
from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker, join_group
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.pretraining import start_pretrained
from mtmodel.training.reports import Diverged


@dataclass
class Case:
    config: TrialConfig
    execution: Execution = field(default_factory=Execution)
    stop_after: int | None = None
    resume: tuple[Checkpoints, int] | None = None
    overlaps: bool = False  # an epoch's end with the next epoch, as on a GPU
    poisoned_task: str | None = None  # its loss is infinite, on the last rank alone
    trial_inputs: TrialInputs | None = None  # if not the group's


@dataclass
class Outcome:
    weights: dict
    optimizer_state: dict
    reports: list
    shares: list  # for each step, each task's rows on this rank
    masks: list  # the encoder's first dropout mask
    checkpoints: Checkpoints
    diverged: bool


@patch("mtmodel.training.encoding._TOKENS_ON_A_CPU", 250)  # so that workers share dev batches
def run_case(case, trial_inputs, worker, folder):
    checkpoints, epochs_done = case.resume or (Checkpoints(Location.of(folder)), 0)
    training = Training(
        case.config,
        case.trial_inputs or trial_inputs,
        worker,
        checkpoints,
        Recorder(case.stop_after),
        Location.of(folder) / "features",
    )
    if case.config.pretraining and not epochs_done:
        phase = Checkpoints(Location.of(folder) / "phase")
        start_pretrained(training, case.trial_inputs or trial_inputs, phase)
    shares, masks, state = [], [], {}
    plain_shares, plain_begin, plain_end = worker.shares, training.begin, training._end_phase

    def noting_shares(rows):
        found = plain_shares(rows)
        shares.append(
            {
                task: [row for part in found if part[task][1] for row in part[task][0]]
                for task in rows
            }
        )
        return found

    def begin(*arguments, **options):
        plain_begin(*arguments, **options)
        masks.clear()

    def noting_end():
        state.update(training.trainer.engine.optimizer_state())
        plain_end()

    worker.shares, training.begin, training._end_phase = noting_shares, begin, noting_end
    next(
        each for each in training.model.modules() if isinstance(each, torch.nn.Dropout)
    ).register_forward_hook(lambda module, inputs, output: masks.append(output[:8] == 0))
    if case.poisoned_task and worker.rank == worker.size - 1:
        head = training.model.head_of[case.poisoned_task]
        plain_loss = head.loss
        head.loss.weighted = lambda *arguments: plain_loss(*arguments) * torch.inf
    try:
        with patch("mtmodel.training.epoch_end.overlaps", return_value=case.overlaps):
            training.run(epochs_done)
        diverged = False
    except Diverged:
        diverged = True
    weights, reports = training.objective.state_dict(), training.observer.reports
    return Outcome(weights, state, reports, shares, masks[:1], checkpoints, diverged)


def run_alone(case, trial_inputs, folder):
    return run_case(case, trial_inputs, Worker(CPU, case.execution), folder)


def run_group(size, cases, trial_inputs, folder):
    """For each case's key, every rank's outcome."""
    multiprocessing.spawn(_worker, (size, cases, trial_inputs, folder), nprocs=size)
    ranks = [pickle.loads((folder / f"rank-{rank}").read_bytes()) for rank in range(size)]
    return {key: [outcomes[key] for outcomes in ranks] for key in cases}


def _worker(rank, size, cases, trial_inputs, folder: Path):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", FutureWarning)  # DeepSpeed's, at every step
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(PATH="/nowhere", TORCH_EXTENSIONS_DIR=str(folder / "compiled"))  # no compiler
    store = distributed.FileStore(str(folder / "rendezvous"), size)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=120)
    )
    outcomes = {}
    for number, (key, case) in enumerate(cases.items()):
        print(key, flush=True)  # pytest shows it when a worker fails
        worker = join_group(CPU, case.execution)
        gc.freeze()  # DeepSpeed collects garbage many times as it starts, which takes seconds
        outcomes[key] = run_case(case, trial_inputs, worker, folder / str(number))
    (folder / f"rank-{rank}").write_bytes(pickle.dumps(outcomes))
    distributed.destroy_process_group()
