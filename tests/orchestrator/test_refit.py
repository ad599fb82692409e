"""`mtsweep refit`, held against trials whose train file is train and dev together."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from every_kind import TASKS, filler
from offline import OfflineSweep, sweep_in_process
from safetensors.torch import load_file
from support import Lab, distance, saved_weights

import mtsweep
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from mtmodel.inference.description import Description
from mtmodel.inference.export import exported_weights
from mtmodel.nn.lora import merge_adapters
from mtmodel.training.checkpoints import Checkpoints
from orchestrator.cli import main
from orchestrator.run.refit import RefitRequest, plan_refit
from orchestrator.views.terminal.refit_view import EpochProgress

OWN = """
mood: {kind: classification, text: text, label: mood, metric: macro_f1, class_weights: balanced, FILES}
price: {kind: regression, text: text, label: price, FILES}
tags: {kind: multilabel, text: text, label: tags, FILES}
"""  # noqa: E501
MOOD = "mood: {kind: classification, text: text, label: mood, FILES}"
COLUMNS = {"kind": "classification", "text": "text", "label": "mood"}
APART = "train: train.csv, dev: dev.csv"
BASE = {"epochs": 2, "batch_size": 8, "lr": 1e-2, "precision": "fp32"}


def rows(count, seed):
    """Other seeds have other shares of the classes, and another range of prices."""
    random, found = np.random.default_rng(seed), []
    for at in range(count):
        mood = "good" if at % (2 + seed) else "bad"
        topics = ["cats", "rain", "maps"][at % 3 : at % 3 + 1 + at % 2]
        text = " ".join([*filler(random, 6, 9), *topics, mood])
        found.append([text, mood, round(random.uniform(10, 500 + 400 * seed)), ",".join(topics)])
    return found


TRAIN, DEV, TEST = rows(37, 0), rows(29, 1), rows(20, 2)


def write(name, own):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([["text", "mood", "price", "tags"], *own])


def as_table(own):
    return pa.table({"text": [row[0] for row in own], "mood": [row[1] for row in own]})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, own in {"train": TRAIN, "dev": DEV, "test": TEST, "both": TRAIN + DEV}.items():
        write(f"{name}.csv", own)


def task_set(text, files=APART, name="tasks.yaml"):
    Path(name).write_text(text.replace("FILES", files))
    return Path(name).resolve()


@pytest.fixture
def sweep(masked_lm):
    def train(tasks, trial=None, out="run", plugins=(), **more):
        keys = {"tasks": str(tasks), "trial": BASE | {"encoder": str(masked_lm)} | (trial or {})}
        Path("sweep.yaml").write_text(json.dumps(keys | more))
        return OfflineSweep("sweep.yaml", out=out, plugins=plugins).train()

    return train


def refit(*options, run="run", out="model"):
    assert main(["refit", run, "-o", out, *map(str, options)]) == 0
    return Description.read(Location.of(out) / "settings.json")


def learnt(weights):
    """Without what is fitted on dev rows, which is all in float64."""
    return {name: each for name, each in weights.items() if each.dtype == torch.float32}


def refitted(description, out="model"):
    return learnt(exported_weights(Location.of(out), description))


def reference(tasks, encoder, trial, epoch):
    """An ordinary trial's weights after that epoch. It is scored on rows that it ignores."""
    lab = Lab(tasks, encoder, Path(f"lab-{len([*Path().glob('lab-*')])}"))
    training = lab.train(BASE | trial, stop_after=epoch)
    weights = load_file(str(training.checkpoints.weights_file(epoch)))
    if training.config.lora_rank:
        base = {name: each.detach() for name, each in training.model.base_weights().items()}
        weights = merge_adapters(base | weights, training.config.lora_alpha)
    return learnt(weights)


def prefer(monkeypatch, score_of):
    """The ledger's scores come from `score_of(trial's number, epoch)`."""
    ended = OfflineSweep.epoch_ended

    def epoch_ended(self, report):
        report.dev.update(dict.fromkeys(report.dev, score_of(len(self.trained), report.epoch)))
        return ended(self, report)

    monkeypatch.setattr(OfflineSweep, "epoch_ended", epoch_ended)


@pytest.mark.parametrize(
    ("trial", "best"),
    [
        ({"epochs": 4}, 2),
        ({"frozen_epochs": 1, "averaging": 0.9, "balancing": "uncertainty"}, 3),
        ({"frozen_epochs": 2, "sampling": "annealed"}, 1),
        ({"lora_rank": 2, "balancing": "pcgrad", "per_task.price.loss": "mse"}, 2),
        ({"pretrain_tasks": ["tags"], "train_tasks": ["mood"], "paced_by": ["price"]}, 1),
    ],
)
def test_it_is_the_trial_on_both_files(sweep, masked_lm, monkeypatch, trial, best):
    prefer(monkeypatch, lambda number, epoch: float(epoch == best))
    sweep(task_set(OWN), trial)
    before = {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    weights = refitted(description := refit())
    both = task_set(OWN, "train: both.csv, dev: test.csv", "both.yaml")
    assert distance(weights, reference(both, masked_lm, trial, best)) < 1e-7
    assert distance(weights, reference(Path("tasks.yaml"), masked_lm, trial, best)) > 1e-4
    assert description.origin["epoch"] == best and not Path("model/refitting").exists()
    assert before == {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}
    if trial == {"epochs": 4}:  # a shorter schedule is another one
        assert distance(weights, reference(both, masked_lm, {"epochs": 2}, 2)) > 1e-4


def test_kinds_that_read_tokens_or_rank(sweep, kinds_file, masked_lm):
    for file in kinds_file.parent.glob("*-train.*"):
        dev = file.with_name(file.name.replace("train", "dev")).read_text()
        dev = dev.partition("\n")[2] if file.suffix == ".csv" else dev
        Path(file.name).write_text(file.read_text() + dev)
    shutil.copytree(kinds_file.parent, "data")
    both = task_set(TASKS.replace("dev: ", "dev: data/").replace("test: ", "test: data/"))
    trial = {"epochs": 1, "per_task.answers.loss": "listwise"}
    sweep(kinds_file, trial)
    assert distance(refitted(refit()), reference(both, masked_lm, trial, 1)) < 1e-7


def test_with_no_dev_file_it_takes_the_whole_file_and_more_steps(sweep, masked_lm, capsys):
    trial = {"epochs": 1, "steps_per_epoch": 3}
    run = sweep(task_set(MOOD, "train: both.csv, dev_share: 0.4"), trial)
    steps = round(3 * 66 / len(run.plan.tasks["mood"].train))
    both = task_set(MOOD, "train: both.csv, dev: test.csv", "both.yaml")
    wanted = reference(both, masked_lm, trial | {"steps_per_epoch": steps}, 1)
    assert steps > 3 and distance(refitted(refit()), wanted) < 1e-7
    assert " over 66 examples" in capsys.readouterr().out


def test_under_folds_it_takes_each_row_once_and_the_folds_epoch(sweep, masked_lm, monkeypatch):
    scores = {1: [0.9, 0.8, 0.0], 2: [0.0, 0.8, 0.9]}  # neither fold's own best
    prefer(monkeypatch, lambda number, epoch: scores[number][epoch - 1])
    scale, scales, save = "heads.0.calibration.scale", {}, Checkpoints.save_epoch

    def save_epoch(self, epoch, state, is_last):
        scales[self.folder.name, epoch] = state.weights[f"model.{scale}"].item()
        save(self, epoch, state, is_last)

    monkeypatch.setattr(Checkpoints, "save_epoch", save_epoch)
    sweep(task_set(MOOD), {"epochs": 3}, search={"folds": 2})
    description = refit()
    both = task_set(MOOD, "train: both.csv, dev: test.csv", "both.yaml")
    wanted = reference(both, masked_lm, {"epochs": 3, "seed": description.config.seed}, 2)
    assert distance(refitted(description), wanted) < 1e-7
    card = Path("model/README.md").read_text()
    assert "cross-validation with 2 folds" in card and "model of one fold" not in card
    own, of_best = (
        load_file(f"{e}/heads.safetensors")[scale].item() for e in ("model", "run/best")
    )
    assert own == scales[description.origin["trial"], 2] != of_best
    for model, why in (("model", "was refitted on the"), ("run/best", "trained on most")):
        with pytest.raises(mtsweep.InputError, match=f"{why} dev rows of mood"):
            sweep(Path("tasks.yaml"), {"encoder": model}, out="further")


def test_decisions_follow_from_the_probabilities_and_the_thresholds(sweep):
    """Train and dev together have as many rows of each class."""
    write("dev.csv", [row for row in rows(36, 2) if row[1] == "good"][:9] + rows(32, 2)[::4])
    mood = MOOD.replace("FILES", "class_weights: balanced, FILES")
    tags = "tags: {kind: multilabel, text: text, label: tags, threshold: 0.5, FILES}"
    sweep(task_set(f"{mood}\n{tags}"), {"epochs": 1})
    assert refit().refit.rows["mood"] == 54
    before, after = (mtsweep.load_model(each) for each in ("run/best", "model"))
    assert after.thresholds("mood") == before.thresholds("mood") != {}
    assert after.thresholds("tags") == dict.fromkeys(["cats", "maps", "rain"], 0.5)


def test_rows_that_may_not_be_learnt_are_left_out_and_named(sweep, masked_lm, capsys):
    write("dev.csv", [*TRAIN[:3], *DEV, *TEST[:2], ["the old maps", "odd", 1, "maps"]])
    sweep(task_set(MOOD, f"{APART}, test: test.csv, overlap: drop"), {"epochs": 1})
    description, text = refit(), capsys.readouterr().out
    both = task_set(MOOD, "train: both.csv, dev: test.csv", "both.yaml")
    assert distance(refitted(description), reference(both, masked_lm, {"epochs": 1}, 1)) < 1e-7
    for part in ("3 dev rows, as their input is in train", "2 dev rows, as their input is in a te"):
        assert part in text
    assert "1 dev row, as they have a label" in text


def test_with_nothing_to_add_it_is_the_winner(sweep):
    sweep(task_set(OWN, "train: train.csv, dev: train.csv, overlap: keep"))
    refit()
    assert distance(saved_weights("model"), saved_weights("run/best")) == 0


def test_its_scores_are_called_what_they_are(sweep, capsys):
    sweep(task_set(OWN, f"{APART}, test: test.csv"), {"epochs": 3})
    description, card = refit(), Path("model/README.md").read_text()
    winner, own = (load_file(f"{each}/heads.safetensors") for each in ("run/best", "model"))
    fitted = winner.keys() - learnt(winner).keys()
    assert len(fitted) > 1 and all(torch.equal(winner[name], own[name]) for name in fitted)
    assert any((own[name] != 0.5).any() for name in fitted)
    run = mtsweep.load_run("run")
    assert description.origin["dev"]["mood"] == run.winner["dev.mood"]
    assert description.standing.test_scores == run.test_scores
    assert "dev, before the refit" in card and "The earlier model's test scores" in card
    assert "dev scores from before the refit" in capsys.readouterr().out
    assert main(["evaluate", "model", "test.csv", "--task", "price", "--json"]) == 0
    printed, score = capsys.readouterr(), description.refit.standing.test_scores["price"]
    assert json.loads(printed.out)["price"]["value"] == pytest.approx(score, abs=1e-12)
    assert score != pytest.approx(run.test_scores["price"], abs=1e-4)
    assert f"price {score:.4f}" in card and "trained on its dev rows too" in printed.err
    assert main(["predict", "model", "test.csv", "--task", "tags", "-o", "tags.csv"]) == 0
    assert main(["embed", "model", "test.csv", "--task", "mood", "-o", "vectors.parquet"]) == 0
    with pytest.raises(mtsweep.InputError, match="was refitted on the dev rows of mood"):
        sweep(Path("tasks.yaml"), {"encoder": "model"}, out="further")


def test_int8_gives_no_score_on_the_old_dev_rows(sweep, capsys):
    sweep(task_set(MOOD), {"epochs": 1})
    refit()
    assert main(["export", "model", "--format", "onnx", "--int8", "-o", "int8"]) == 0
    assert "In int8 it is not scored" in capsys.readouterr().out
    assert "dev" not in json.loads(Path("int8/config.json").read_text())["mtsweep"]
    assert b"MatMulInteger" in Path("int8/model.onnx").read_bytes()


@pytest.mark.parametrize("stop", [("First phase, epoch", 0.5), ("Epoch", 1.5)])
def test_an_interrupted_refit_goes_on(sweep, monkeypatch, capsys, stop):
    prefer(monkeypatch, lambda number, epoch: epoch / 10)
    trial, workers = {"pretrain_tasks": ["tags"], "averaging": 0.9}, {"checkpoint_every": "0.001s"}
    sweep(task_set(OWN), trial, workers=workers, space={"lr": [0.01, 0.02]})
    refit(out="whole")
    seen, stops = [], [stop]

    def progress(self, epochs_done):
        seen.append((self._name, epochs_done))
        if stops and self._name == stop[0] and epochs_done > stops[0][1]:
            stops.clear()
            raise KeyboardInterrupt

    monkeypatch.setattr(EpochProgress, "progress", progress)
    assert main(["refit", "run", "-o", "model"]) == 130
    assert main(["refit", "run", "-o", "model", "--trial", "2"]) == 2
    assert "unfinished refit of another trial" in capsys.readouterr().err
    steps = len(seen)
    refit()
    assert seen[steps][0] == stop[0] and seen[steps][1] > stop[1] - 0.3
    assert distance(saved_weights("model"), saved_weights("whole")) == 0
    assert {e.name for e in Path("model").iterdir()} == {e.name for e in Path("whole").iterdir()}


def test_what_has_changed_or_is_in_the_way_is_refused(sweep, masked_lm, capsys):
    def refused(*options, out="model"):
        assert main(["refit", "run", "-o", out, *options]) == 2 and not Path("model").exists()
        return capsys.readouterr().err

    shutil.copytree(masked_lm, "encoder")
    sweep(task_set(MOOD), {"epochs": 1, "encoder": "encoder"})
    assert "holds other files" in refused(out="encoder") and "is a file" in refused(out="dev.csv")
    assert "from 1" in refused("--micro-batch-size", "0")
    Path("moved").mkdir()
    for name in ("train.csv", "dev.csv"):
        shutil.move(name, "moved")
    Path("tasks.yaml").unlink()
    assert "--data-dir" in refused()
    write("train.csv", TRAIN)
    write("dev.csv", DEV[1:])
    assert "the data of mood has changed" in refused()
    weights = bytearray(Path("encoder/model.safetensors").read_bytes())
    weights[len(weights) // 2] ^= 1
    Path("encoder/model.safetensors").write_bytes(weights)
    assert "encoder has changed since the run" in refused("--data-dir", "moved")
    assert refit("--data-dir", "moved", "--encoder", masked_lm).refit.rows == {"mood": 66}


def test_it_starts_from_the_heads_that_its_trial_kept(sweep, capsys):
    tasks = task_set(MOOD, "train: train.csv, dev: train.csv, overlap: keep")
    sweep(tasks, {"epochs": 1}, out="first")
    sweep(tasks, {"epochs": 1, "encoder": "first/best"})
    refit()
    assert distance(saved_weights("model"), saved_weights("run/best")) == 0
    for name in ("settings.json", "heads.safetensors"):
        Path("first/best", name).unlink()
    assert main(["refit", "run", "-o", "again"]) == 2 and "has changed" in capsys.readouterr().err


def test_tables_beside_files_that_have_moved(masked_lm, monkeypatch):
    sweep_in_process(monkeypatch)
    splits = {"train": as_table(TRAIN), "dev": "dev.csv"}
    trial = BASE | {"encoder": str(masked_lm), "epochs": 1}
    mtsweep.sweep({"trial": trial}, {"mood": COLUMNS | splits}, out="run")
    Path("moved").mkdir()
    shutil.move("dev.csv", "moved")
    assert refit("--data-dir", "moved").refit.rows == {"mood": 66}


def test_a_plug_in_runs_only_when_named(sweep, capsys):
    Path("mine.py").write_text(
        "from mtsweep.plugin import LOSSES\nLOSSES.register('own')(LOSSES['ce'])\n"
    )
    sweep(task_set(MOOD), {"epochs": 1, "per_task.mood.loss": "own"}, plugins=["mine.py"])
    Plugin("mine.py", b"").unload()
    Path("mine.py").write_text("raise SystemExit")
    assert main(["refit", "run", "-o", "model", "--plugin", "mine.py"]) == 2
    copy = capsys.readouterr().err.split()[-1]
    refit("--plugin", copy)
    Plugin("mine.py", b"").unload()
    assert Path("model/plugins/mine.py").read_bytes() == Path(copy).read_bytes()


def test_one_worker_holds_what_each_of_the_runs_did(sweep):
    workers = {"per_trial": 3, "activation_checkpointing": True}
    sweep(task_set(MOOD), {"epochs": 1}, workers=workers)
    execution = plan_refit(RefitRequest("run", "model")).worker.execution
    assert (execution.micro_batch_size, execution.activation_checkpointing) == (3, True)


def test_python_refits_a_run_of_tables(masked_lm, monkeypatch):
    with monkeypatch.context() as patch:
        sweep_in_process(patch)
        run = mtsweep.sweep(
            {"trial": BASE | {"encoder": str(masked_lm), "epochs": 1}},
            {"mood": COLUMNS | {"train": as_table(TRAIN), "dev": as_table(DEV)}},
        )
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as here, so that its process rounds alike
    model = run.refit("model")
    both = task_set(MOOD, "train: both.csv, dev: test.csv")
    wanted = reference(both, masked_lm, {"epochs": 1}, 1)
    assert distance(learnt(model.network.state_dict()), wanted) < 1e-6
