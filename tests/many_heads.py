"""One run whose tasks have every kind, pooling, pair and sort of head between them."""

import csv
import json
from contextlib import chdir

import numpy as np
import torch
from every_kind import TOPICS, filler, write_every_kind, write_masked_lm
from offline import OfflineSweep
from safetensors.torch import load_file, save_file

MAX_LENGTH = 16
_PAIR, _DEEP = {"text": ["text", "other"]}, {"head_layers": 2}
# By name: the task's kind, its other keys, and its settings.
HEADS = {
    "plain": ("classification", {"label": "mood"}, {}),
    "cut": ("classification", {"label": "yes", "threshold": 0.3}, {"pooling": "pooler"}),
    "topic": ("classification", {"label": "topic"}, {"pooling": "pooler"}),
    "tanh": (
        "classification",
        {"label": "yes"},
        {"pooling": "cls", "head_activation": "tanh"} | _DEEP,
    ),
    "squared": ("classification", {"label": "yes"}, {"loss": "mse", "pooling": "cls"}),
    "clipped": ("classification", {"label": "yes"}, {"loss": "mse", "pooling": "pooler"}),
    "weighted": (
        "classification",
        {"label": "yes", "class_weights": {"1": 4}},
        {"loss": "ce", "pooling": "pooler"},
    ),
    "near": ("classification", {"label": "yes"} | _PAIR, {"pair": "cosine"}),
    "labels": ("multilabel", {"label": "labels"}, {"pooling": "max", "head_width": 5} | _DEEP),
    "flags": ("multilabel", {"label": "labels"}, {"pooling": "pooler"}),
    "price": ("regression", {"label": "price"}, {"loss": "mse"}),
    "year": ("regression", {"label": "year"}, {"loss": "mse", "pooling": "pooler"}),
    "share": ("regression", {"label": "share"} | _PAIR, {"pooling": "pooler"}),
    "same": ("classification", {"label": "yes"} | _PAIR, {}),
    "rating": ("regression", {"label": "rating"} | _PAIR, {}),
    "cosine": (
        "regression",
        {"label": "rating"} | _PAIR,
        {"pair": "cosine", "head_width": 6} | _DEEP,
    ),
    "concat": ("classification", {"label": "topic"} | _PAIR, {"pair": "concat", "pooling": "cls"}),
    "enhanced": ("multilabel", {"label": "labels"} | _PAIR, {"pair": "enhanced", "pooling": "max"}),
    "both": ("regression", {"label": "year"} | _PAIR, {"pair": "concat_cosine"}),
}
PAIRS = ["answers", *(name for name, (_, keys, _) in HEADS.items() if "text" in keys)]
TASKS = ["answers", "names", "text", *HEADS]


def write_rows(file, random, count):
    rows = []
    for at in range(count):
        mood, topic = ("good", "bad")[at % 2], TOPICS[at % 3]
        texts = (" ".join([mood, topic, *filler(random, 1, 20)]) for _ in range(2))
        rows.append(
            dict(zip(("text", "other"), texts, strict=True))
            | {"mood": mood, "yes": 1 - at % 2, "topic": topic, "labels": f"{mood},{topic}"}
            | {"price": 10 ** random.uniform(0, 1) ** 2 * 10 ** (at % 7), "year": 1990 + at % 30}
            | {"rating": at % 6, "share": at % 5 / 4}
        )
    with file.open("w", newline="") as out:
        writer = csv.DictWriter(out, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def write_pooled_lm(folder):
    file = write_masked_lm(folder) / "model.safetensors"
    pooler = torch.nn.Linear(16, 16).state_dict(prefix="bert.pooler.dense.")
    save_file(load_file(file) | pooler, file, {"format": "pt"})
    return folder


def train(folder, encoder, tasks=TASKS, plugins=(), search=None, **trial):
    """Its run folder, after a few steps."""
    folder.mkdir(exist_ok=True)
    random, file = np.random.default_rng(0), write_every_kind(folder)
    write_rows(folder / "train.csv", random, 60)
    write_rows(folder / "dev.csv", random, 24)
    lines = [line for line in file.read_text().splitlines() if line.partition(":")[0] in tasks]
    own = {"answers": {"pooling": "pooler"}, "names": {"class_weights": "balanced"}}
    per_task = own if tasks is TASKS else {}
    for name, (kind, keys, settings) in HEADS.items():
        if name in tasks:
            files = {"kind": kind, "text": "text", "train": "train.csv", "dev": "dev.csv"}
            lines.append(f"{name}: {json.dumps(files | keys)}")
            per_task[name] = settings
    file.write_text("\n".join(lines))
    base = {"encoder": str(encoder), "epochs": 1, "steps_per_epoch": 8, "lr": 0.02}
    base |= {"batch_size": 4, "max_length": MAX_LENGTH, "precision": "fp32", "per_task": per_task}
    sweep = {"tasks": str(file), "trial": base | trial, "search": search or {}}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    with chdir(folder):
        OfflineSweep("sweep.yaml", plugins=plugins).train()
    return folder / "run"
