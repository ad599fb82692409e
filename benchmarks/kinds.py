"""Times `sweep`, `predict` and `evaluate` for each task kind, on some rows and on ten times more.

    python -m benchmarks.kinds [--rows 1000] [--kinds tagging mlm]

The rows are random words. Each command is a whole process, and a sweep is one pass of BERT-Tiny.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from orchestrator.spec import shipped

SWEEP = "tasks: tasks.yaml\ntrial: {encoder: google/bert_uncased_L-2_H-128_A-2, epochs: 1}"
KINDS = {  # the files' ending, and the task's keys
    "classification": ("csv", "text: text, label: label"),
    "tagging": ("conll", "text: 0, label: 1"),
    "ranking": ("csv", "text: [query, text], label: label"),
    "mlm": ("txt", "text: text"),
}
WORDS = sorted(
    filter(str.isalpha, {*(shipped.TASK_SETS / "sample/sst-train.tsv").read_text().split()})
)
_WORDS_IN_A_ROW, _CANDIDATES = 24, 20


def content(kind: str, rows: int, seed: int) -> str:
    random = np.random.default_rng(seed)
    texts = [random.choice(WORDS, _WORDS_IN_A_ROW) for _ in range(rows)]
    if kind == "tagging":
        tags = [*["O"] * 5, "B-PER", "I-PER", "B-LOC"]
        return "\n".join(
            "".join(
                f"{word}\t{tags[at % 8 if len(text[0]) % 2 else 0]}\n"
                for at, word in enumerate(text)
            )
            for text in texts
        )
    if kind == "mlm":
        return "".join(f"{' '.join(text[:-1])} [MASK]\n" for text in texts)
    if kind == "classification":
        return "text,label\n" + "".join(f"{' '.join(e)},{len(e[0]) % 2}\n" for e in texts)
    queries = (" ".join(texts[at - at % _CANDIDATES][:6]) for at in range(rows))
    lines = (
        f"{q},{' '.join(e[6:])},{len(e[6]) % 2}\n" for q, e in zip(queries, texts, strict=True)
    )
    return "query,text,label\n" + "".join(lines)


def seconds(folder: Path, *arguments: str) -> float:
    started, program = time.perf_counter(), Path(sys.executable).with_name("mtsweep")
    subprocess.run([program, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    print("kind, rows: seconds of sweep, predict, evaluate")
    for kind in options.kinds:
        ending, keys = KINDS[kind]
        for rows in (options.rows, 10 * options.rows):
            with tempfile.TemporaryDirectory() as scratch:
                folder, new = Path(scratch), f"new.{ending}"
                for seed, (name, size) in enumerate(
                    {"train": rows, "dev": rows // 5, "new": rows}.items()
                ):
                    (folder / f"{name}.{ending}").write_text(content(kind, size, seed))
                files = f"train: train.{ending}, dev: dev.{ending}"
                (folder / "tasks.yaml").write_text(f"task: {{kind: {kind}, {keys}, {files}}}")
                (folder / "sweep.yaml").write_text(SWEEP)
                times = [
                    seconds(folder, "sweep", "sweep.yaml", "--out", "run"),
                    seconds(folder, "predict", "run", new, "-o", "out.jsonl"),
                    seconds(folder, "evaluate", "run", new),
                ]
                print(f"{kind}, {rows:,}:", *(f"{each:.1f}" for each in times), flush=True)


if __name__ == "__main__":
    main()
