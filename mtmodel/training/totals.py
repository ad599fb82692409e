"""Adds up an epoch's step results, reading them seldom: on a GPU each read stalls the queue."""

import math

import numpy as np
import torch
from torch import Tensor

from mtmodel.distributed import Worker
from mtmodel.training.batches import Rows
from mtmodel.training.reports import Diverged, EpochTotals
from mtmodel.training.step import StepResult

_STEPS_BETWEEN_READS = 64


class TotalsKeeper:
    def __init__(self, totals: EpochTotals, worker: Worker) -> None:
        self._totals, self._worker = totals, worker
        self._unread: list[tuple[int, Rows, Tensor]] = []
        self._losses: dict[str, float] = {}  # this worker's, not yet in the totals

    def add(self, step: int, rows: Rows, result: Tensor) -> None:
        self._totals.steps += 1
        self._unread.append((step, rows, result))
        if result.is_cpu or len(self._unread) == _STEPS_BETWEEN_READS:
            self._read()

    def settle(self) -> None:
        """Bring the totals up to date, over all workers."""
        self._read()
        totals, parts = self._totals, self._worker.gather(self._losses)
        for task in self._losses:
            mean = sum(part[task] for part in parts) / len(parts)
            totals.losses[task] = totals.losses.get(task, 0.0) + mean
        self._losses = {}
        if not all(map(math.isfinite, totals.losses.values())):
            raise Diverged(f"a loss was not finite in epoch {totals.epoch}")

    def _read(self) -> None:
        unread, self._unread, totals = self._unread, [], self._totals
        if not unread:
            return
        vectors = [result for _, _, result in unread]
        values = np.split(torch.cat(vectors).cpu().numpy(), np.cumsum([*map(len, vectors)]))
        for (step, rows, _), own in zip(unread, values, strict=False):
            result = StepResult.read(own, list(rows))
            if not result.is_finite:
                raise Diverged(f"the gradient was not finite at step {step + 1}")
            for task, loss in result.losses.items():
                totals.examples[task] = totals.examples.get(task, 0) + len(rows[task])
                self._losses[task] = self._losses.get(task, 0.0) + loss * len(rows[task])
            for name, value in result.notes.items():
                total, count = totals.notes.get(name, (0, 0))
                totals.notes[name] = [total + value, count + 1]
