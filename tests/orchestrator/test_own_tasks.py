"""From a user's files to predictions, through the commands."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from offline import OfflineSweep
from support import REPOSITORY, pack, write_foreign
from transformers import AutoModel, AutoTokenizer

import mtsweep
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from mtmodel.inference.export import load_model
from mtmodel.tasks.tokens import tokenise_texts
from orchestrator.cli import main
from orchestrator.spec import shipped
from orchestrator.spec.sweep import load_sweep

TASKS = """
mood: {kind: classification, text: review, label: mood, id: key, train: own.csv, test: new.csv,
       metric: macro_f1, class_weights: balanced, dev_share: 0.3}
stars: {kind: regression, text: review, label: stars, train: own.csv, metric: rmse, dev_share: 0.3}
tags: {kind: multilabel, text: review, label: tags, train: own.csv, dev_share: 0.3, threshold: 0.5}
"""
MOODS = ["=cross", "so-so, really", "glad"]


def write_reviews(name, rows):
    lines = (shipped.TASK_SETS / "sample/sst-train.tsv").read_text().splitlines()[1:]
    with Path(name).open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["Key", "Review", "Mood", "Stars", "Tags"])
        for row in rows:
            text, level = lines[row].split("\t")
            tags = [tag for tag in ("the", "and") if tag in text]
            writer.writerow(
                [f"{row:03}", text, MOODS[int(level) // 2], f"{level},5", "|".join(tags)]
            )


@pytest.fixture
def own(sweep_file):
    write_reviews("own.csv", range(90))
    write_reviews("new.csv", range(90, 120))
    Path("own.yaml").write_text(TASKS)
    return sweep_file(
        "tasks: own.yaml\nspace: {lr: [1e-6, 1e-2, 1e-5, 1e-7, 1e-8]}\nsearch: {method: grid}"
    )


def read_csv(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def printed_json(capfd, *arguments):
    capfd.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def test_three_kinds_of_task_train_and_predict_by_yaml_alone(own, capfd):
    sweep = OfflineSweep(own).train()
    run = mtsweep.load_run("run")
    assert "(1 - stars / 1." in str(sweep.plan.formula)
    with Path("new.csv").open("a") as file:
        file.write("-x; ;;;\n")
    assert (
        main(["predict", "run", "new.csv", "--task", "mood", "stars", "tags", "-o", "out.csv"]) == 0
    )
    assert "1 row with no text" in capfd.readouterr().out
    *rows, empty = read_csv("out.csv")
    assert [row["key"] for row in rows] == [f"{row:03}" for row in range(90, 120)]
    assert (empty["key"], empty["prediction.mood"]) == ("'-x", "")
    for row in rows:
        chances = {mood: float(row[f"probability.mood.{mood}"]) for mood in MOODS}
        assert sum(chances.values()) == pytest.approx(1, abs=1e-5)
        assert row["prediction.mood"] == max(chances, key=chances.get).replace("=", "'=")
        assert 0.5 <= float(row["prediction.stars"]) <= 4.5
        tags = [tag for tag in ("and", "the") if float(row[f"probability.tags.{tag}"]) > 0.5]
        assert row["prediction.tags"] == ",".join(tags)

    scored = printed_json(capfd, "evaluate", "run", "new.csv", "--task", "mood")["mood"]
    assert (scored["rows"], scored["skipped"], {"mood": scored["value"]}) == (
        30,
        1,
        run.test_scores,
    )
    model = mtsweep.load_model("run")
    for task in ("mood", "tags"):
        kept = run.predictions(task).to_pydict()
        assert [each.label for each in model.predict(task, kept["text"])] == kept["prediction"]


def test_own_tasks_ablate_beside_the_usual_three_and_are_reported(own, task_file, sweep_file):
    usual = task_file.read_text().replace(": sample/", f": {task_file.parent}/sample/")
    Path("own.yaml").write_text(usual + TASKS)
    study = "search: {seeds: 2}\nablation: {steps: {rate: {none: {lr: 1e-9}}}}"
    OfflineSweep(sweep_file(f"tasks: own.yaml\n{study}"), "trial.epochs=2").train(report=True)
    effects = {row["metric"]: row for row in mtsweep.load_run("run").effects.to_pylist()}
    assert list(effects) == ["score", "sst", "para", "sts", "mood", "stars", "tags"]
    assert all(row["low"] < row["delta"] < row["high"] for row in effects.values())
    assert "so-so, really" in Path("run/report.html").read_text()


def test_a_test_file_is_scored_once_for_the_winner_and_changes_no_trial(own):
    first = OfflineSweep(own).train(epochs=4)
    assert first.history.tests == {}
    (winner,) = OfflineSweep(own).train().history.tests.values()
    write_reviews("new.csv", range(200, 230))
    again = OfflineSweep(own).train()
    assert again.trained == []
    (tested,) = again.history.tests.values()
    assert (tested.trial, tested.data != winner.data) == (winner.trial, True)


def test_a_moved_model_gives_the_rankings_scores_in_a_new_process(sweep_file, task_file, tmp_path):
    file = sweep_file(
        "trial: {epochs: 5}\nspace: {lr: [1e-6, 3e-2, 1e-5, 1e-7, 1e-8]}\nsearch: {method: grid}"
    )
    OfflineSweep(file).train()
    winner = mtsweep.load_run("run").winner
    shutil.move("run/best", "moved")
    shutil.rmtree("run")
    script = (
        "import sys; from orchestrator.cli import main\n"
        "for task in ('sst', 'para', 'sts'):\n"
        f"    file = f'{task_file.parent}/sample/{{task}}-dev.tsv'\n"
        "    main(['evaluate', 'moved', file, '--task', task])\n"
        "assert 'ray' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split()[2] for line in done.stdout.splitlines() if ", where the best" in line] == [
        f"{winner[f'dev.{task}']:.4f}" for task in ("sst", "para", "sts")
    ]
    assert len({file.stat().st_mode for file in Path("moved").iterdir()}) == 1
    assert winner["best_trial"] in Path("moved/README.md").read_text()


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_exported_encoder_loads_in_transformers(sweep_file, task_file, bert, tmp_path, family):
    other = write_foreign(tmp_path / "roberta", task_file.parent, "roberta")
    chosen = bert if family == "bert" else other
    OfflineSweep(sweep_file(f"trial: {{epochs: 1, encoder: {chosen}}}")).train()
    ours, tokenizer, _ = load_model(Location.of("run/best"))
    text = "A dull and tired film."
    sequences = tokenise_texts([[text]], tokenizer).sequences(np.arange(1), False, 128)
    for folder, is_same in (("run/best", True), (chosen, False)):
        inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
        theirs = AutoModel.from_pretrained(folder).eval()(**inputs).last_hidden_state[0]
        assert torch.allclose(ours.encoder(pack(sequences)), theirs, atol=1e-5) == is_same


def test_encoders_can_be_searched_and_any_kept_trial_exported(
    sweep_file, task_file, bert, tmp_path, capfd
):
    other = write_foreign(tmp_path / "other", task_file.parent, "distilbert")
    file = sweep_file(
        f"space: {{encoder: [{bert}, {other}], norm: [pre, post]}}\nsearch: {{method: grid}}"
    )
    sweep = OfflineSweep(file, "trial.epochs=1").train()
    board = mtsweep.load_run("run").leaderboard.to_pylist()
    assert len(board) == 3
    for row in board:
        assert main(["export", "run", "--trial", row["best_trial"], "-o", row["config"]]) == 0
        assert (
            mtsweep.load_model(row["config"]).score("sts", sweep.plan.tasks["sts"].dev)
            == row["dev.sts"]
        )
        assert Path(row["config"], "config.json").exists() == (row["params.norm"] == "post")
    assert main(["export", "run", "--trial", "nothing", "-o", "new"]) == 2
    assert main(["export", "run", "-o", "run"]) == 2
    assert "Kept: " in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "new.csv"], "name one or more tasks with --task: mood, stars, tags"),
        (["run", "new.csv", "--task", "mod"], "Did you mean 'mood'"),
        (["run", "new.csv", "--task", "mood", "--text", "body"], "no column 'body'.*--text"),
        (["run", "new.csv", "--task", "mood", "--encoding", "klingon"], "--encoding: is not known"),
        (["run", "new.csv", "--task", "mood", "-o", "new.csv"], "is the input file"),
        (["run", "new.csv", "--task", "mood", "-o", "out.xlsx"], "one of .csv, .jsonl, .parquet"),
        (["run", "new.csv", "--task", "mood", "--text", "1"], "looks like a header"),
        ([".", "new.csv"], "neither a run folder nor"),
    ],
)
def test_bad_requests_for_predictions(own, capfd, arguments, message):
    OfflineSweep(own, "trial.lr=0.01", "trial.epochs=1").train()
    assert main(["predict", "-o", "out.csv", *arguments]) == 2
    assert re.search(message, capfd.readouterr().err)
    assert not Path("out.csv").exists()


def test_the_api_says_what_it_takes(sweep_file):
    OfflineSweep(sweep_file("trial: {epochs: 1}")).train()
    model = mtsweep.load_model("run")
    assert (model.tasks, model.predict("sst", [])) == (["para", "sst", "sts"], [])
    for task, texts in (
        ("sst", "one text"),
        ("para", ["ab"]),
        ("sst", [("a", "b")]),
        ("sst", [None]),
    ):
        with pytest.raises(mtsweep.InputError, match="takes a list of"):
            model.predict(task, texts)


@pytest.fixture
def documented_plugin(tmp_path):
    source = (REPOSITORY / "docs/plugins.md").read_text().split("```python\n")[1].split("```")[0]
    (tmp_path / "mine.py").write_text(source)
    yield tmp_path / "mine.py"
    Plugin("mine.py", b"").unload()


def test_a_plugin_trains_counts_in_the_id_and_runs_only_when_named(
    sweep_file, documented_plugin, capfd
):
    file = sweep_file(
        "trial: {pooling: attention, per_task.sst.loss: focal, balancing: favour_first, "
        "optimizer: radam, frozen_epochs: 1, epochs: 1}"
    )
    sweep = OfflineSweep(file, plugins=[documented_plugin]).train()
    Plugin("mine.py", b"").unload()
    with pytest.raises(
        mtsweep.InputError, match=r"'attention' from a plug-in.*best/plugins/mine.py"
    ):
        mtsweep.load_model("run")
    model = mtsweep.load_model("run", plugins=["run/best/plugins/mine.py"])
    assert (
        model.score("sst", sweep.plan.tasks["sst"].dev) == mtsweep.load_run("run").winner["dev.sst"]
    )
    documented_plugin.write_text(documented_plugin.read_text().replace("** 2", "** 3"))
    with pytest.raises(mtsweep.InputError, match=r"plug-in mine\.py: hash"):
        OfflineSweep(file, plugins=[documented_plugin]).train()
    assert (
        OfflineSweep(file, plugins=[documented_plugin], out="other").train().trained
        != sweep.trained
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def", "bad.py:1: SyntaxError"),
        (
            "from mtsweep.plugin import *\nPOOLINGS.register('mean')(Pooling)",
            "bad.py:2: .*is taken",
        ),
    ],
)
def test_a_broken_plugin_names_its_line(sweep_file, source, message):
    Path("bad.py").write_text(source)
    with pytest.raises(mtsweep.InputError, match=message):
        load_sweep(str(sweep_file()), plugin_files=["bad.py"])


def test_check_shows_how_files_were_read_and_what_overlaps(sweep_file, bert, capfd):
    Path("a.tsv").write_text(
        "text\tlabel\n" + "".join(f"film {n}\t{n % 2}\n" for n in range(20)) + "x\t\n"
    )
    Path("b.csv").write_text("text,label\nFILM  1,0\nnew,1\n" + "long " * 20 + ",9\n")
    Path("c.csv").write_text("text,other,label\nnew,z,1\ny,z,0\n")
    Path("set.yaml").write_text(
        "one: {kind: classification, text: text, label: label, train: a.tsv, dev: b.csv,\n"
        "      overlap: keep}\n"
        "two: {kind: regression, text: [text, other], label: label, train: c.csv, dev: c.csv,\n"
        "      overlap: keep}"
    )
    options = ["check", "set.yaml", "--encoder", str(bert), "--max-length", "10"]
    train, dev = printed_json(capfd, *options)["one"].values()
    assert (train["rows"], train["skipped"], train["skipped_lines"]) == (20, 1, [22])
    assert (train["labels"], train["read_as"]) == ({"0": 10, "1": 10}, "tab-separated, CSV quoting")
    assert (dev["unseen_labels"], dev["cut"], dev["length"]["max"]) == ({"9": 1}, 1, 22)
    assert dev["overlap"] == {"one": {"rows": 1, "texts": 1}, "two": {"rows": 0, "texts": 1}}
    assert main(options) == 0
    assert "a text is also in the train rows of two: 1 row" in capfd.readouterr().out
