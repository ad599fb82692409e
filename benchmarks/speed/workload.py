"""The rows and settings that every contender gets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set

ENCODERS = {"tiny": "google/bert_uncased_L-2_H-128_A-2", "base": "google-bert/bert-base-uncased"}
BATCH_SIZE = 32
MAX_LENGTH = 128
BATCHES_SORTED_TOGETHER = 50  # by Trainer's group_by_length
GRID = {
    "learning_rate": [5e-5, 1e-4, 2e-4, 3e-4, 5e-4, 8e-4, 1e-3, 2e-3],
    "weight_decay": [0.0, 0.1],
}


@dataclass(frozen=True)
class Workload:
    encoder: str
    data_dir: Path
    device: str
    precision: str
    threads: int
    steps: int  # in a turn, which is one pass over the rows
    turns: int
    batch_size: int = BATCH_SIZE  # a step of three tasks has half as many of each
    seed: int = 0  # of the choice of rows

    def tasks(self, *names: str) -> dict:
        return load_tasks(self.data_dir, *names)

    def sst_rows(self) -> np.ndarray:
        """Whole batches, evenly spaced among those that group_by_length makes of the file.

        In this order, a few steps have the padding that a whole epoch has with length groups.
        """
        texts = self.tasks("sst")["sst"].train.texts[0]
        count = self.batch_size * BATCHES_SORTED_TOGETHER
        rows = np.random.default_rng(self.seed).permutation(len(texts))[:count]
        encoded = AutoTokenizer.from_pretrained(self.encoder)([texts[row] for row in rows])
        batches = rows[np.argsort([-len(ids) for ids in encoded.input_ids], kind="stable")]
        chosen = ((np.arange(self.steps) + 0.5) * BATCHES_SORTED_TOGETHER / self.steps).astype(int)
        return batches.reshape(-1, self.batch_size)[chosen].ravel()

    def three_task_rows(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(6000)[
            : self.steps * (self.batch_size // 2)
        ]

    def scored_rows(self) -> np.ndarray:
        """Of Quora's dev file: all on a GPU."""
        rows = np.random.default_rng(self.seed).permutation(len(self.tasks("para")["para"].dev))
        return rows if self.device == "cuda" else rows[: self.steps * 128]


def load_tasks(data_dir: Path, *names: str) -> dict:
    return read_task_set(shipped.TASK_SETS / "cs224n.yaml", data_dir).load(names)


def texts_of(split, rows) -> list[list[str]]:
    return [[column[row] for row in rows] for column in split.texts]
