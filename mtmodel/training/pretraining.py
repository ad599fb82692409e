"""The phase of `pretrain_tasks`: a trial of its own, whose weights other trials start from."""

import gc

from mtmodel.training.checkpoints import Checkpoints, load_tensors
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.reports import Diverged, EpochReport, Observer, Unobserved

IN_THE_PHASE = "in the phase of pretrain_tasks, "


def start_pretrained(
    training: Training,
    inputs: TrialInputs,
    checkpoints: Checkpoints,
    observer: Observer | None = None,
) -> None:
    """Gives a new trial its phase's encoder and heads. It trains the phase, unless that is done."""
    config, phase, worker = training.config, training.config.pretraining, training.worker
    assert phase
    is_first = worker.rank == 0  # it alone looks, so that all workers go the same way
    if worker.gather(is_first and training.checkpoints.has_progress(0))[0]:
        return
    done = worker.gather(epochs_done(checkpoints, phase.epochs) if is_first else 0)[0]
    if done < phase.epochs:
        keeper = KeepsLast(checkpoints, observer or Unobserved(), phase.epochs)
        try:
            Training(phase, inputs, worker, checkpoints, keeper).run(done)
        except Diverged as error:
            raise Diverged(f"{IN_THE_PHASE}{error}") from error
        gc.collect()  # DDP and DeepSpeed hold its model in reference cycles
    names = {"encoder.": "encoder."} | {
        f"heads.{at}.": f"heads.{list(config.tasks).index(task)}."
        for at, task in enumerate(phase.tasks)
        if task in config.tasks
    }
    weights = {
        new + name.removeprefix(old): tensor
        for name, tensor in load_tensors(checkpoints.weights_file(phase.epochs))[0].items()
        for old, new in names.items()
        if name.startswith(old)
    }
    training.model.load_state_dict(weights, strict=False)


def epochs_done(checkpoints: Checkpoints, last_epoch: int) -> int:
    """By its files alone, for a training that has no records in a ledger."""
    checkpoints.discard_damaged_files()
    files = checkpoints.own_files()
    whole = (
        epoch
        for epoch in range(1, last_epoch + 1)
        if checkpoints.weights_file(epoch) in files
        and (epoch == last_epoch or checkpoints.training_file(epoch) in files)
    )
    return max(whole, default=0)


class KeepsLast:
    """Keeps only the latest epoch's checkpoint, and stops the training after `last_epoch`."""

    def __init__(self, checkpoints: Checkpoints, observer: Observer, last_epoch: int) -> None:
        self._checkpoints, self._observer, self._last_epoch = checkpoints, observer, last_epoch

    def progress(self, epochs_done: float) -> None:
        self._observer.progress(epochs_done)

    def epoch_ended(self, report: EpochReport) -> bool:
        own = self._checkpoints
        own.keep_only([own.weights_file(report.epoch), own.training_file(report.epoch)])
        return self._observer.epoch_ended(report) and report.epoch < self._last_epoch
