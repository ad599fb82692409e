"""Scores `init`'s starter on rows that it never saw, beside a fixed search and a bag of words.

    python -m benchmarks.starters --data-dir DIR --out DIR [--time 15m] [--sets cola]

`init` gets a train file alone, and the published dev file is held out. What has been measured is
kept in --out, and not run again.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union

from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import Split, Task, load_task

SST = "cs224n/ids-sst-train.csv", "cs224n/ids-sst-dev.csv"
SETS = {  # the train file, the held-out file, and how many train rows to draw
    "sst-1000": (*SST, 1000),
    "sst": (*SST, None),
    "cola": ("other/cola/in_domain_train.tsv", "other/cola/dev.tsv", None),
    "mrpc": ("other/mrpc/train.tsv", "other/mrpc/dev.tsv", None),
    "goemotions": ("other/goemotions/train.tsv", "other/goemotions/dev.tsv", None),
}
CONTENDERS = "starter", "fixed", "tf-idf"
FIXED = """\
tasks: tasks.yaml
trial: {encoder: google/bert_uncased_L-2_H-128_A-2, epochs: 4, lr: 3e-4}
space: {pooling: [cls, mean], lr: {low: 5e-5, high: 1e-3, log: true}}
search: {trials: 8, %s}
"""
FIXED_FOLDS = {"sst-1000": "folds: 5, pruner: none", "mrpc": "folds: 3"}


def mtsweep(*arguments: object) -> str:
    command = [Path(sys.executable).with_name("mtsweep"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train_file(name: str, data: Path, out: Path) -> Path:
    file, _, rows = SETS[name]
    if not rows:
        return data / file
    header, *lines = (data / file).read_text().splitlines(keepends=True)
    (out / f"{name}.csv").write_text("".join([header, *random.Random(0).sample(lines, rows)]))
    return out / f"{name}.csv"


def bag_of_words(task: Task) -> float:
    """Word and character n-grams. The penalty and a threshold are chosen on the dev rows."""
    words = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|\S", min_df=2),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, min_df=3),
    ).fit([text for column in task.train.texts for text in column])

    def features(split: Split) -> sparse.csr_matrix:
        first, *second = map(words.transform, split.texts)
        if not second:
            return first
        both = first.multiply(second[0])
        return sparse.hstack([abs(first - second[0]), both, 5 * both.sum(axis=1)], format="csr")

    assert task.test
    train, dev, test = map(features, (task.train, task.dev, task.test))
    is_multilabel, tried = task.train.targets.ndim == 2, []
    for strength in (0.3, 1, 3):
        model = OneVsRestClassifier(LogisticRegression(C=strength, solver="liblinear", dual=True))
        model.fit(train, task.train.targets)
        chances = model.predict_proba(dev), model.predict_proba(test)
        answers = [[each.argmax(axis=1) for each in chances]] * (not is_multilabel)
        for threshold in np.arange(0.1, 0.9, 0.05):
            if is_multilabel:
                answers.append([each > threshold for each in chances])
            elif len(task.labels.classes) == 2:
                answers.append([(each[:, 1] > threshold).astype(int) for each in chances])
        tried += [(task.metric(own, task.dev.targets), held_out) for own, held_out in answers]
    return task.metric(max(tried, key=lambda each: each[0])[1], task.test.targets)


def measure(name: str, contender: str, options: argparse.Namespace) -> dict[str, object]:
    folder, held_out = options.out / f"{name}-{contender}", options.data_dir / SETS[name][1]
    started = time.perf_counter()
    mtsweep("init", folder, train_file(name, options.data_dir, options.out), "--time", options.time)
    ((task, keys),) = YAML(typ="safe").load(folder / "tasks.yaml").items()
    spec = TaskSpec.model_validate(keys | {"test": str(held_out)})
    if contender == "tf-idf":
        return {"value": bag_of_words(load_task(task, {task: spec}, folder))}
    if contender == "fixed":
        (folder / "sweep.yaml").write_text(FIXED % FIXED_FOLDS.get(name, ""))
    (folder / "out.txt").write_text(
        mtsweep("sweep", folder / "sweep.yaml", "--out", folder / "run")
    )
    seconds = round(time.perf_counter() - started)
    found = json.loads(mtsweep("evaluate", folder / "run", held_out, "--json"))
    return {"seconds": seconds, **found[task]["metrics"][spec.metric_name]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--time", default="15m")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.sets:
        for contender in options.only:
            if not (result := options.out / f"{name}-{contender}.json").exists():
                result.write_text(json.dumps(measure(name, contender, options)))
            print(name, contender, result.read_text(), flush=True)


if __name__ == "__main__":
    main()
