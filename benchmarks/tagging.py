"""Tagging beside transformers' token classification: scores over seeds, and time.

    python -m benchmarks.tagging TASKS.yaml [--data-dir DIR]

The task set needs tagging tasks with a test file. Both sides get the same encoder, epochs, batches
and optimizer, score dev after each epoch, and score test at the best one. They take turns in this
process. The time is the process's CPU time, on one thread.
"""

import argparse
import copy
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from seqeval.metrics import accuracy_score, f1_score

from mtmodel.common.hardware import prepare_process
from mtmodel.common.storage import Location
from mtmodel.config.resolution import resolve
from mtmodel.distributed import Worker
from mtmodel.nn.encoders.pretrained import load_pretrained
from mtmodel.tables.words import words_of
from mtmodel.tasks.task import Task, tokenise
from mtmodel.training.checkpoints import Checkpoints, load_tensors
from mtmodel.training.loop import Training, TrialInputs
from mtmodel.training.reports import Unobserved
from mtmodel.training.scoring import outputs_of
from orchestrator.spec.task_set import read_task_set
from orchestrator.spec.trial_keys import DEFAULTS, to_settings

sys.modules["deepspeed"] = None  # Trainer would import it


class _Scores(Unobserved):
    def __init__(self) -> None:
        self.dev: list[float] = []

    def epoch_ended(self, report) -> bool:
        self.dev += report.dev.values()
        return True


def ours(task: Task, settings: dict, scratch: str) -> tuple[float, float]:
    encoder, worker, scores = (
        load_pretrained(settings["encoder"]),
        Worker(torch.device("cpu")),
        _Scores(),
    )
    config = resolve(to_settings(settings), {"task": task}, encoder.architecture, "fp32")
    inputs = TrialInputs(
        encoder.architecture, encoder.weights, {"task": tokenise(task, encoder.tokenizer)}
    )
    training = Training(config, inputs, worker, Checkpoints(Location.of(scratch)), scores)
    training.run()
    model, best = training.model, int(np.argmax(scores.dev))
    model.load_state_dict(load_tensors(training.checkpoints.weights_file(best + 1))[0])
    test = task.kind.tokenise(task.test.texts, encoder.tokenizer, task.test.targets)
    found = task.kind.decode(
        model.head_of["task"].loss, outputs_of(model, "task", test, worker), test
    )
    return scores.dev[best], task.metric(found.values, test.targets)


def theirs(task: Task, settings: dict, scratch: str, at_its_best: bool) -> tuple[float, float]:
    """It writes no checkpoints. At its best, its batches have sentences of similar length."""
    transformers.set_seed(settings["seed"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["encoder"])
    tags = [*dict.fromkeys([*task.labels.classes, *task.dev.unseen, *task.test.unseen])]
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        settings["encoder"], num_labels=len(tags)
    )

    def rows(split, is_sorted=at_its_best) -> list[dict]:
        batch = tokenizer(
            [*map(words_of, split.texts[0])], is_split_into_words=True, truncation=True
        )
        found = []
        for row, own in enumerate(
            task.kind.spell([*task.labels.classes, *split.unseen], split.targets)
        ):
            words = batch.word_ids(row)
            pairs = zip([None, *words], words, strict=False)
            labels = [
                -100 if word in (None, last) else tags.index(own[word]) for last, word in pairs
            ]
            found.append({key: values[row] for key, values in batch.items()} | {"labels": labels})
        return sorted(found, key=lambda each: len(each["labels"])) if is_sorted else found

    dev, kept = [], {}

    def score(result) -> dict[str, float]:
        pairs = zip(result.label_ids, result.predictions.argmax(-1), strict=True)
        both = [
            [[tags[at] for at in each[true >= 0]] for each in (true, found)]
            for true, found in pairs
        ]
        metric = f1_score if task.spec.metric_name == "span_f1" else accuracy_score
        dev.append(metric(*map(list, zip(*both, strict=True))))
        if dev[-1] > max(dev[:-1], default=-1):
            kept.update(copy.deepcopy(model.state_dict()))
        return {"score": dev[-1]}

    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            scratch,
            num_train_epochs=settings["epochs"],
            per_device_train_batch_size=settings["batch_size"],
            per_device_eval_batch_size=64 if at_its_best else 8,
            learning_rate=settings["lr"],
            warmup_steps=DEFAULTS["warmup"],
            weight_decay=DEFAULTS["weight_decay"],
            train_sampling_strategy="group_by_length" if at_its_best else "random",
            eval_strategy="epoch",
            save_strategy="no",
            seed=settings["seed"],
            use_cpu=True,
            disable_tqdm=True,
        ),
        train_dataset=rows(task.train, is_sorted=False),
        eval_dataset=rows(task.dev),
        data_collator=transformers.DataCollatorForTokenClassification(tokenizer),
        compute_metrics=score,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    best = max(dev)
    model.load_state_dict(kept)
    return best, trainer.evaluate(rows(task.test))["eval_score"]


SIDES = {
    "mtsweep": ours,
    "Trainer": partial(theirs, at_its_best=False),
    "Trainer at its best": partial(theirs, at_its_best=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--encoder", default="google/bert_uncased_L-2_H-128_A-2")
    for name, default in {"seeds": 5, "epochs": 4, "batch_size": 16, "lr": 5e-4}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    settings = {key: vars(options)[key] for key in ("encoder", "epochs", "batch_size", "lr")}
    prepare_process(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    task_set = read_task_set(options.tasks, options.data_dir)
    names = [name for name, spec in task_set.specs.items() if spec.kind == "tagging" and spec.test]
    for name, task in task_set.load(names).items():
        results = {side: [] for side in SIDES}
        for seed in range(options.seeds):
            for side, own in results.items():
                with tempfile.TemporaryDirectory() as scratch:
                    started = time.process_time()
                    scores = SIDES[side](task, settings | {"seed": seed}, scratch)
                    own.append((*scores, time.process_time() - started))
                print(name, side, seed, *(f"{each:.4f}" for each in own[-1]), flush=True)
        for side, own in results.items():
            parts = zip(("dev", "test", "seconds"), zip(*own, strict=True), strict=True)
            figures = (
                f"{k} {statistics.fmean(v):.4f} (sd {np.std(v, ddof=1):.4f})" for k, v in parts
            )
            print(f"{name}, {side}:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()
