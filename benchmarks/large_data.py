"""Reading, splitting and tokenising a file of pairs, at two sizes."""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mtmodel.nn.encoders.checkpoint import find_checkpoint
from mtmodel.nn.encoders.tokenizer import load_tokenizer
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task, tokenise
from orchestrator.spec import shipped

ENCODER = "google/bert_uncased_L-2_H-128_A-2"


def write_pairs(file: Path, rows: int) -> None:
    """Texts of 11 words, as Quora's have."""
    words, chance = (
        (shipped.TASK_SETS / "sample/para-train.tsv").read_text().split(),
        random.Random(0),
    )
    words = [word for word in words if word.isalpha()]
    with file.open("w") as out:
        out.write("a\tb\tlabel\n")
        for row in range(rows):
            first, second = (" ".join(chance.choices(words, k=11)) for _ in range(2))
            out.write(f"{first}\t{second}\t{row % 2}\n")


def measure(file: Path) -> None:
    tokenizer = load_tokenizer(find_checkpoint(ENCODER).folder, ENCODER)
    spec = TaskSpec.model_validate(
        {"kind": "classification", "text": ["a", "b"], "label": "label", "train": file.name}
    )
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    task = load_task("pairs", {"pairs": spec}, file.parent)
    assert task.fingerprint
    read = time.process_time()
    tokenise(task, tokenizer)
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3
    rows, tokenising = len(task.train) + len(task.dev), time.process_time() - read
    print(f"| {rows:,} | {read - started:.1f} | {tokenising:.1f} | {memory:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    if file := parser.parse_args().measure:
        measure(file)
        return
    print(
        "| pairs | CPU seconds to read | to tokenise | peak MB added |\n|---|---|---|---|",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        for rows in (140_000, 1_400_000):
            write_pairs(file := Path(folder) / "pairs.tsv", rows)
            subprocess.run([sys.executable, "-m", __spec__.name, "--measure", file], check=True)


if __name__ == "__main__":
    main()
