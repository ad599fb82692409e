"""How well a small model's probabilities hold on new rows, as trained and calibrated."""

import argparse
import csv
import json
import random
from contextlib import chdir
from pathlib import Path

from offline import OfflineSweep

import mtsweep
from mtmodel.common.hardware import prepare_process
from orchestrator.stats.reliability import reliability

TRIAL = {"encoder": "google/bert_uncased_L-2_H-128_A-2", "lr": 5e-4}
PASSES = 12
ROWS = {"train": slice(800), "dev": slice(800, 1000), "test": slice(1000, 4000)}
# By option: the columns of the text and the label, and the task's keys.
TASKS = {
    "sst": (2, 3, {"kind": "classification"}),
    "cola": (3, 1, {"kind": "classification", "metric": "matthews"}),
    "goemotions": (0, 1, {"kind": "multilabel", "class_weights": "balanced"}),
}


def measure(name: str, file: Path) -> str:
    text, label, keys = TASKS[name]
    quoting = csv.QUOTE_NONE if name == "cola" else csv.QUOTE_MINIMAL
    with file.open() as lines:
        _, *cells = csv.reader(lines, delimiter="\t", quoting=quoting)
    rows = [*{row[text]: row[label] for row in cells}.items()]
    random.Random(0).shuffle(rows)
    copies = PASSES if name == "sst" else 1  # else an epoch before it overfits would be kept
    trial = TRIAL | {"epochs": PASSES // copies}
    for split, own in ROWS.items():
        written = rows[own] * (copies if split == "train" else 1)
        with Path(f"{name}-{split}.csv").open("w", newline="") as out:
            csv.writer(out).writerows([("text", "label"), *written])
    files = {split: f"{name}-{split}.csv" for split in ROWS}
    task = keys | files | {"text": "text", "label": "label"}
    Path(f"{name}-tasks.yaml").write_text(json.dumps({name: task}))
    Path(f"{name}.yaml").write_text(json.dumps({"tasks": f"{name}-tasks.yaml", "trial": trial}))
    test = OfflineSweep(f"{name}.yaml", out=name).train().plan.tasks[name].test
    reader = mtsweep.load_model(name).reader(name)
    outputs = reader.outputs(test.kind.tokenise(test.texts, reader.tokenizer, test.targets))
    found = [
        reliability(read(outputs).numpy(), test.targets)
        for read in (reader.loss.probabilities, reader.loss.calibrated_probabilities)
    ]
    return " | ".join(
        f"{each.error:.3f} | {each.sure:,}" + (f", {each.right:.0%} right" if each.sure else "")
        for each in found
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in TASKS:
        parser.add_argument(f"--{name}", type=Path, help="its train file, parted by tabs")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the runs")
    options = vars(parser.parse_args())
    files = {name: options[name].resolve() for name in TASKS if options[name]}
    prepare_process(1)
    options["out"].mkdir()
    print("| | error as trained | above 0.9 | error calibrated | above 0.9 |\n" + "|---" * 5 + "|")
    with chdir(options["out"]):
        for name, file in files.items():
            print(f"| {name} | {measure(name, file)} |", flush=True)


if __name__ == "__main__":
    main()
