"""mtsweep's own loop as a contender, and the machine's matrix products as its limit."""

import dataclasses
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.speed.workload import (
    BATCH_SIZE,
    MAX_LENGTH,
    Workload,
    texts_of,
)
from mtmodel.common.hardware import prepare_process
from mtmodel.common.storage import Location
from mtmodel.config.execution import Execution
from mtmodel.config.resolution import resolve
from mtmodel.config.resolved import Draw
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.tasks.tokens import TaskTokens, tokenise_texts
from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.reports import EpochTotals, Unobserved
from mtmodel.training.scoring import outputs_of
from orchestrator.spec.trial_keys import to_settings

_PRODUCT = (1024, 768, 3072)
_PRODUCTS_IN_A_TURN = 20


def training_of(workload: Workload, tasks: dict, rows, dev_rows, settings: dict) -> Training:
    prepare_process(workload.threads)
    encoder = load_pretrained(workload.encoder)
    settings = {"precision": workload.precision, "max_length": MAX_LENGTH} | settings
    config = resolve(to_settings(settings), tasks, encoder.architecture, workload.precision)
    draws = {name: Draw(len(rows), each.batch_size) for name, each in config.draws.items()}

    def tokens_of(split, own):
        return tokenise_texts(texts_of(split, own), encoder.tokenizer, split.targets[own])

    tokens = {
        name: TaskTokens(
            tokens_of(task.train, rows), tokens_of(task.dev, dev_rows), task.dev.blocks[dev_rows]
        )
        for name, task in tasks.items()
    }
    return Training(
        dataclasses.replace(config, draws=draws),
        TrialInputs(encoder.architecture, encoder.weights, tokens),
        Worker(torch.device(workload.device)),
        Checkpoints(Location.of("trial")),
        Unobserved(),
        Location.of("features"),
    )


def _train(training: Training, turn_ended) -> None:
    phase, epochs = training.config.phase_epochs()[0]
    training.begin(phase, epochs)
    for epoch in epochs:
        training.train_epoch(EpochTotals(epoch))
        turn_ended()


def sst(workload: Workload, turn_ended, pooling: str, compiled=False, repeatable=True) -> float:
    settings = {"pooling": pooling, "batch_size": workload.batch_size, "epochs": workload.turns + 1}
    training = training_of(workload, workload.tasks("sst"), workload.sst_rows(), [0], settings)
    training.worker.execution = Execution(compile=compiled)
    with nullcontext() if repeatable else patch("torch.use_deterministic_algorithms"):
        _train(training, turn_ended)
    lengths = training.tokens["sst"].train.sequence_tokens(MAX_LENGTH)
    return useful_flops(training.model.architecture, lengths, firsts_only=pooling != "mean")


def three_tasks(workload: Workload, turn_ended, balancing="sum") -> None:
    settings = {"batch_size": workload.batch_size // 2, "epochs": workload.turns + 1}
    settings |= {"per_task.para.pair": "enhanced", "per_task.sts.pair": "cosine"}
    tasks, settings["balancing"] = workload.tasks("sst", "para", "sts"), balancing
    _train(training_of(workload, tasks, workload.three_task_rows(), [0], settings), turn_ended)


def scoring(workload: Workload, turn_ended, from_texts: bool) -> None:
    """As at an epoch's end, or `from_texts` as `predict` does it."""
    tasks, rows = workload.tasks("para"), workload.scored_rows()
    training = training_of(workload, tasks, [0], rows, {"pooling": "pooler"})
    training.model.refresh_copies()
    texts, split = texts_of(tasks["para"].dev, rows), training.tokens["para"].dev
    tokenizer = load_pretrained(workload.encoder).tokenizer
    for _ in range(workload.turns + 1):
        tokens = tokenise_texts(texts, tokenizer) if from_texts else split
        outputs_of(training.model, "para", tokens, training.worker)
        turn_ended()


def useful_flops(shape, lengths: np.ndarray, firsts_only: bool) -> float:
    """The products that the result needs, forward and backward: no padding, and no unread token."""
    width = shape.hidden_size

    def of_a_layer(queries):
        own = 2 * width**2 + 2 * width * shape.intermediate_size + 2 * width * lengths
        return float((lengths * 2 * width**2 + queries * own).sum())

    last = of_a_layer(1 if firsts_only else lengths)
    return 6 * ((shape.layers - 1) * of_a_layer(lengths) + last)


def matrix_products(workload: Workload, turn_ended) -> float:
    kind = torch.bfloat16 if workload.precision == "bf16" else torch.float32
    rows, inner, columns = (size * (8 if workload.device == "cuda" else 1) for size in _PRODUCT)
    left, right, out = (
        torch.randn(*shape, dtype=kind, device=workload.device)
        for shape in ((rows, inner), (inner, columns), (rows, columns))
    )
    for _ in range(workload.turns + 1):
        for _ in range(_PRODUCTS_IN_A_TURN):
            torch.mm(left, right, out=out)
        turn_ended()
    return 2.0 * rows * inner * columns * _PRODUCTS_IN_A_TURN


def frozen_seconds(workload: Workload, rows: int, epochs: int) -> float:
    """A whole trial in the current folder, with the file's own ratio of dev rows to train rows."""
    tasks = workload.tasks("sst")
    dev_rows = np.arange(rows * len(tasks["sst"].dev) // len(tasks["sst"].train))
    settings = {"batch_size": BATCH_SIZE, "epochs": 0, "frozen_epochs": epochs}
    training = training_of(workload, tasks, np.arange(rows), dev_rows, settings)
    started = time.perf_counter()
    training.run()
    seconds = time.perf_counter() - started
    for file in Path("trial").iterdir():
        file.unlink()
    return seconds
