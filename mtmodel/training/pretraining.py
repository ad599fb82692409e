"""The phase of `pretrain_tasks`: a trial of its own, whose weights other trials start from."""

import gc

from torch import Tensor

from mtmodel.config.resolved import TrialConfig
from mtmodel.distributed import Worker
from mtmodel.training.checkpoints import Checkpoints, load_tensors
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.reports import EpochReport


def pretrained_weights(
    config: TrialConfig, inputs: TrialInputs, worker: Worker, checkpoints: Checkpoints
) -> dict[str, Tensor]:
    """What the phase trained of this trial's model. It is trained now, unless that was done."""
    phase = config.pretraining
    assert phase
    done = worker.gather(_epochs_done(phase, checkpoints) if worker.rank == 0 else 0)[0]
    if done < phase.epochs:
        Training(phase, inputs, worker, checkpoints, _KeepsLast(checkpoints)).run(done)
        gc.collect()  # DDP and DeepSpeed hold its model in reference cycles
    names = {"encoder.": "encoder."} | {
        f"heads.{at}.": f"heads.{list(config.tasks).index(task)}."
        for at, task in enumerate(phase.tasks)
        if task in config.tasks
    }
    return {
        new + name.removeprefix(old): tensor
        for name, tensor in load_tensors(checkpoints.weights_file(phase.epochs))[0].items()
        for old, new in names.items()
        if name.startswith(old)
    }


def _epochs_done(phase: TrialConfig, checkpoints: Checkpoints) -> int:
    checkpoints.discard_damaged_files()
    files = checkpoints.own_files()
    whole = (
        epoch
        for epoch in range(1, phase.epochs + 1)
        if checkpoints.weights_file(epoch) in files
        and (epoch == phase.epochs or checkpoints.training_file(epoch) in files)
    )
    return max(whole, default=0)


class _KeepsLast:
    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints

    def progress(self, epochs_done: float) -> None:
        pass

    def epoch_ended(self, report: EpochReport) -> bool:
        own = self._checkpoints
        own.keep_only([own.weights_file(report.epoch), own.training_file(report.epoch)])
        return True
