"""Times `predict`, `embed` and the ONNX model beside `pipeline` and sentence-transformers.

    python -m benchmarks.serving --data-dir DIR [--encoder NAME --texts 50000] [--turns 2]

One model is trained for a few steps and exported, so every contender has the same weights. They
take turns on the same texts, and nothing is printed unless their results agree.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from offline import OfflineSweep

import mtsweep
from mtmodel.common.hardware import best_precision
from mtmodel.inference.formats.check import TOLERANCE
from orchestrator.cli import main as run_command

RACES = {  # by encoder, the count of texts
    "google/bert_uncased_L-2_H-128_A-2": 50_000,
    "sentence-transformers/all-MiniLM-L6-v2": 2_000,
}
SWEEP = """
tasks: sample
trial:
  encoder: {encoder}
  precision: {precision}
  train_tasks: [sst, sts]
  epochs: 1
  steps_per_epoch: 10
  batch_size: 8
  per_task:
    sst: {{pooling: pooler}}  # transformers has no other head
    sts: {{pair: cosine}}
"""
EXPORTS = {
    "transformers": "--task sst --format transformers",
    "sentence-transformers": "--task sts --format sentence-transformers",
    "onnx-fp32": "--task sst --format onnx",
    "onnx-int8": "--task sst --format onnx --int8",
}
BATCH = 64  # of the peers at their best, and of ONNX
SINGLE_TEXTS = 50  # in a turn
UNBATCHED_SHARE = 10  # a contender that takes texts one by one gets a tenth of them


@dataclass
class Contender:
    name: str
    precision: str
    run: Callable[[list[str]], Any]  # this is timed
    as_array: Callable[[Any], np.ndarray] = np.asarray
    is_peer: bool = False
    is_unbatched: bool = False
    is_command: bool = False
    rates: list[float] = field(default_factory=list)  # texts a second, in each turn
    latencies: list[float] = field(default_factory=list)  # seconds for one text
    difference: float = 0.0

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def latency(self) -> float:
        return statistics.median(self.latencies)


def questions(data_dir: Path, count: int) -> list[str]:
    """All distinct, as mtsweep would encode a repeated one only once."""
    with (data_dir / "quora-train.csv").open(newline="", encoding="utf-8") as file:
        texts = (row["sentence1"].strip() for row in csv.DictReader(file, delimiter="\t"))
        found = [*{text.lower(): text for text in texts if text}.values()]
    if len(found) < count:
        raise SystemExit(f"--texts: the file has only {len(found):,} distinct questions.")
    return found[:count]


def write_models(encoder: str) -> None:
    Path("sweep.yaml").write_text(SWEEP.format(encoder=encoder, precision=best_precision(False)))
    OfflineSweep("sweep.yaml").train()
    for folder, options in EXPORTS.items():
        if run_command(["export", "run", *options.split(), "-o", folder]):
            raise SystemExit(f"{folder} was not exported.")


def precisions() -> list[str]:
    return [*dict.fromkeys(["fp32", best_precision(False)])]


def by_length(run: Callable[[list[str]], list]) -> Callable[[list[str]], list]:
    def run_sorted(texts: list[str]) -> list:
        order = np.argsort([*map(len, texts)])
        found = run([texts[at] for at in order])
        return [found[at] for at in np.argsort(order)]

    return run_sorted


def command(name: str, task: str, as_array: Callable[[Any], np.ndarray]) -> Contender:
    def run(texts: list[str]) -> str:
        with Path("texts.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([text] for text in ["text", *texts])
        program = Path(sys.executable).with_name("mtsweep")
        options = "--task", task, "--text", "text", "--device", "cpu", "-o", f"{name}.parquet"
        subprocess.run([program, name, "run", "texts.csv", *options], check=True, stdout=2)
        return options[-1]

    title = f"`mtsweep {name}`, with its start and files"
    return Contender(
        title, precisions()[-1], run, lambda file: as_array(pq.read_table(file)), is_command=True
    )


def onnx(precision: str) -> Contender:
    """As docs/exports.md runs it."""
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(f"onnx-{precision}/model.onnx", options)
    tokenizer = Tokenizer.from_file(f"onnx-{precision}/tokenizer.json")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def run(texts: list[str]) -> list[np.ndarray]:
        found = []
        for start in range(0, len(texts), BATCH):
            rows = tokenizer.encode_batch_fast(texts[start : start + BATCH])
            inputs = {name: [getattr(row, own) for row in rows] for name, own in fields.items()}
            found.extend(session.run(None, inputs)[0])
        return found

    return Contender("ONNX Runtime", precision, by_length(run))


def classifiers() -> list[Contender]:
    from transformers import pipeline

    def ours(precision: str) -> Contender:
        model = mtsweep.load_model("run", device="cpu", precision=precision)
        return Contender(
            "`model.predict`",
            precision,
            lambda texts: model.predict("sst", texts),
            lambda found: np.array([[*each.probabilities.values()] for each in found]),
        )

    def theirs(precision: str, is_tuned: bool) -> Contender:
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        classify = pipeline("text-classification", "transformers", device="cpu", dtype=dtype)
        names = classify.model.config.id2label.values()

        def run(texts: list[str]) -> list:
            size = min(BATCH, len(texts)) if is_tuned else None
            return classify(texts, top_k=None, truncation=True, batch_size=size)

        def as_array(found: list) -> np.ndarray:
            rows = ({each["label"]: each["score"] for each in row} for row in found)
            return np.array([[row[name] for name in names] for row in rows])

        name = f"`pipeline`, {f'sorted batches of {BATCH}' if is_tuned else 'defaults'}"
        timed = by_length(run) if is_tuned else run
        return Contender(name, precision, timed, as_array, is_peer=True, is_unbatched=not is_tuned)

    return [
        *map(ours, precisions()),
        command("predict", "sst", lambda table: np.column_stack(table.columns[2:])),
        *map(onnx, ["fp32", "int8"]),
        theirs("fp32", is_tuned=False),
        theirs(precisions()[-1], is_tuned=True),
    ]


def embedders() -> list[Contender]:
    from sentence_transformers import SentenceTransformer

    def ours(precision: str) -> Contender:
        model = mtsweep.load_model("run", device="cpu", precision=precision)
        return Contender("`model.embed`", precision, lambda texts: model.embed(texts, "sts"))

    def theirs(precision: str, **options: int) -> Contender:
        model = SentenceTransformer("sentence-transformers", device="cpu")
        model = model.bfloat16() if precision == "bf16" else model
        name = f"sentence-transformers, {f'batches of {BATCH}' if options else 'defaults'}"
        return Contender(name, precision, lambda e: model.encode(e, **options), is_peer=True)

    return [
        *map(ours, precisions()),
        command("embed", "sts", lambda table: np.stack(table["embedding"].to_numpy())),
        theirs("fp32"),
        theirs(precisions()[-1], batch_size=BATCH),
    ]


def timed(contender: Contender, texts: list[str]) -> tuple[float, np.ndarray]:
    started = time.perf_counter()
    found = contender.run(texts)
    return time.perf_counter() - started, contender.as_array(found)


def check(contender: Contender, found: np.ndarray, wanted: np.ndarray) -> None:
    """In any precision, rows must be much nearer to their own results than to a neighbour's."""
    errors, others = (np.abs(found - np.roll(wanted, by, axis=0)[: len(found)]) for by in (0, 1))
    contender.difference = max(contender.difference, errors.max())
    is_close = contender.precision != "fp32" or errors.max() <= TOLERANCE
    if not (is_close and errors.mean() < others.mean() / 2):
        raise SystemExit(f"{contender.name}, {contender.precision}: off by {errors.max():.2g}.")


def race(contenders: list[Contender], texts: list[str], turns: int) -> None:
    """The first contender's results are the reference. A command has one turn."""
    wanted = None
    for turn in range(turns):
        for each in (each for each in contenders if not (each.is_command and turn)):
            singles = [[text] for text in texts[: 1 if each.is_command else SINGLE_TEXTS]]
            own = texts[: max(len(texts) // UNBATCHED_SHARE, 1)] if each.is_unbatched else texts
            seconds, found = timed(each, own)
            wanted = found if wanted is None else wanted
            check(each, found, wanted)
            each.rates.append(len(own) / seconds)
            for single in () if each.is_command else singles:  # a new length compiles a kernel
                each.run(single)
            latencies, rows = zip(*(timed(each, single) for single in singles), strict=True)
            check(each, np.concatenate(rows), wanted)
            each.latencies += latencies


def times(ratio: float) -> str:
    return f"{ratio:.1f}\N{MULTIPLICATION SIGN}"


def table_rows(contenders: list[Contender]) -> list[str]:
    peers, rows = [each for each in contenders if each.is_peer], []
    fastest, quickest = max(e.rate for e in peers), min(e.latency for e in peers)
    for each in contenders:
        cells = [each.name, each.precision, f"{each.rate:,.0f}"]
        cells += ["" if each.is_peer else times(each.rate / e) for e in (peers[0].rate, fastest)]
        cells.append(f"{1000 * each.latency:,.{0 if each.is_command else 2}f}")
        cells.append("" if each.is_peer or each.is_command else times(quickest / each.latency))
        cells.append("" if each is contenders[0] else f"{each.difference:.0e}")
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def table(encoder: str, texts: list[str], turns: int) -> str:
    heading = [f"{Path(encoder).name}, {len(texts):,} texts", "precision", "texts a second"]
    heading += ["against defaults", "against best", "one text, ms", "against best", "difference"]
    lines = [f"| {' | '.join(heading)} |", "|---" * len(heading) + "|"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stdout(sys.stderr):
        write_models(encoder)
        for contenders in (classifiers(), embedders()):
            race(contenders, texts, turns)
            lines += table_rows(contenders)
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True, help="the cs224n files")
    parser.add_argument("--encoder", help="a BERT with a pooler; by default BERT-Tiny and MiniLM")
    parser.add_argument("--texts", type=int, help="50,000, or 2,000 for MiniLM")
    parser.add_argument("--turns", type=int, default=2)
    options = parser.parse_args()
    for encoder in [options.encoder] if options.encoder else RACES:
        texts = questions(options.data_dir, options.texts or RACES.get(encoder, 50_000))
        name = str(Path(encoder).resolve()) if Path(encoder).is_dir() else encoder
        print(table(name, texts, options.turns), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
