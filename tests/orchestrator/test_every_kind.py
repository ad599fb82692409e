"""Tagging, ranking and masked LM beside a classification: from a sweep to predictions."""

import csv
import json
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from offline import OfflineSweep
from seqeval.metrics import f1_score

import mtsweep
from orchestrator.cli import main
from orchestrator.views.terminal.plan_view import _notes

TRIAL = "{{encoder: {}, batch_size: 8, lr: 2e-2, precision: fp32, max_length: 16, epochs: 2}}"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, kinds_file, masked_lm):
    file = tmp_path_factory.mktemp("sweeps") / "kinds.yaml"
    file.write_text(f"tasks: {kinds_file}\ntrial: {TRIAL.format(masked_lm)}")
    return file


@pytest.fixture(scope="module")
def run(sweep):
    with chdir(sweep.parent):
        OfflineSweep(sweep, "trial.epochs=12", "trial.encoder_dropout=0").train(report=True)
    return sweep.parent / "run"


@pytest.fixture
def command(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(name, file, task, *options, status=0):
        assert main([name, str(run), str(file), "--task", *task.split(), *options]) == status
        return capsys.readouterr()

    return call


def json_lines(name="out.jsonl"):
    return [*map(json.loads, Path(name).read_text().splitlines())]


def test_each_kind_is_learnt_and_mlm_stays_out_of_the_score(run):
    found = mtsweep.load_run(run)
    assert found.winner["scored_on"] == "names,answers,mood"
    assert all(found.winner[f"dev.{task}"] > 0.8 for task in ("names", "answers", "mood"))
    assert max(found.epochs["dev.text"].to_pylist()) > 0.5 > 0.25 > found.baselines["text"]
    assert found.baselines["names"] == 0 and 0.5 < found.baselines["answers"] < 0.75
    assert found.test_scores.keys() == {"names", "answers"}
    names = found.predictions("names").to_pydict()
    assert f1_score(names["label"], names["prediction"]) == pytest.approx(found.winner["dev.names"])
    hidden = found.predictions("text").to_pylist()
    assert all(row["label"] == row["text"].split()[0] for row in hidden)
    assert "The spans of each type" in (run / "report.html").read_text()


@pytest.mark.parametrize("task", ["names", "answers", "text"])
def test_evaluate_gives_the_runs_dev_score(run, command, kinds_file, task):
    (file,) = kinds_file.parent.glob(f"{task}-dev.*")
    found = json.loads(command("evaluate", file, task, "--json").out)[task]
    assert found["value"] == pytest.approx(mtsweep.load_run(run).winner[f"dev.{task}"])


def test_evaluate_follows_a_renamed_query(command, kinds_file):
    file = kinds_file.parent / "answers-dev.csv"
    Path("other.csv").write_text(file.read_text().replace("query,answer", "q,a"))
    renamed = command("evaluate", "other.csv", "answers", "--text", "q", "a").out
    assert renamed == command("evaluate", file, "answers").out
    assert "not scored by groups" in command("evaluate", file, "mood", "--group", "q", status=2).err


def test_predict_tags_each_word_of_a_conll_file(run, command, kinds_file):
    file = kinds_file.parent / "names-test.conll"
    command("predict", file, "names", "-o", "out.jsonl")
    parts = [
        [line.split("\t") for line in own.splitlines()]
        for own in file.read_text().split("\n\n")[:-1]
    ]
    words, tags = ([[pair[at] for pair in own] for own in parts] for at in (0, 1))
    rows = json_lines()
    assert [row["words"] for row in rows] == words
    score = f1_score(tags, [row["prediction"] for row in rows])
    assert score == pytest.approx(mtsweep.load_run(run).test_scores["names"])
    Path("words.txt").write_text("\n\n".join(map("\n".join, words)))
    command("predict", "words.txt", "names", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == rows


@pytest.mark.parametrize("name", ["raw.txt", "raw.jsonl", "raw.csv"])
def test_raw_text_gets_spans_with_its_own_offsets(command, name):
    texts = ["  The Anna  Carlson went to Springfield.", "", "saw the old \u200d Rome, " * 9]
    content = {
        "raw.txt": texts,
        "raw.jsonl": [json.dumps({"text": text}) for text in texts],
        "raw.csv": ["text", *(f'"{text}"' for text in texts)],
    }
    Path(name).write_text("\n".join(content[name]))
    options = [] if name == "raw.txt" else ["--text", "text"]
    for out in ("out.jsonl", "out.csv", "out.jsonl"):  # its own output may be replaced
        command("predict", name, "names", "-o", out, *options)
    first, empty, long = json_lines()
    spans = [(each["label"], each["start"], each["end"], each["text"]) for each in first["spans"]]
    assert spans == [("PER", 6, 19, "Anna  Carlson"), ("LOC", 28, 39, "Springfield")]
    assert empty["prediction"] is None and len(long["prediction"]) == len(long["words"]) == 54
    assert (
        texts[2][slice(*map(long["spans"][-1].get, ("start", "end")))] == long["spans"][-1]["text"]
    )
    row = next(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert (
        row["prediction"].split() == first["prediction"]
        and json.loads(row["spans"]) == first["spans"]
    )


def test_several_tasks_read_one_list_of_words(run, command):
    words = ["the", "anna", "saw", "good"]
    Path("in.jsonl").write_text(json.dumps({"tokens": words}) + "\n")
    command("predict", "in.jsonl", "mood names", "--text", "tokens", "-o", "out.jsonl")
    (row,) = json_lines()
    assert (row["prediction.mood"], row["words.names"]) == ("good", words)
    assert row["prediction.names"] == mtsweep.load_model(run).predict("names", [words])[0].label


def test_predict_parts_words_as_the_train_file_did(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("text,tags\n" + "".join(f"bo U.S. {at},B-X O O\n" for at in range(60)))
    Path("tasks.yaml").write_text("names: {kind: tagging, text: text, label: tags, train: a.csv}")
    OfflineSweep(sweep, "tasks=tasks.yaml", "trial.epochs=1").train()
    assert main(["predict", "run", "a.csv", "-o", "out.jsonl"]) == 0
    assert json_lines()[0]["words"] == ["bo", "U.S.", "0"]


def test_predictions_in_python(run):
    model = mtsweep.load_model(run)
    assert [each.label for each in model.predict("names", ["", [], " "])] == [[], [], []]
    good, bad = model.predict(
        "answers", [("cats saw", "the old good"), ("cats saw", "the old bad")]
    )
    assert good.label > bad.label
    filled = model.predict("text", ["no mask", "rain rain [MASK] rain rain rain <mask> rain"])
    assert [len(each.label) for each in filled] == [0, 2]
    with pytest.raises(mtsweep.InputError, match="texts or of lists of words"):
        model.predict("names", [["a", 1]])


def test_check_counts_words_spans_and_queries(kinds_file, masked_lm, capfd):
    assert (
        main(["check", str(kinds_file), "--encoder", str(masked_lm), "--max-length", "8", "--json"])
        == 0
    )
    found = json.loads(capfd.readouterr().out)
    text = (kinds_file.parent / "names-dev.conll").read_text()
    assert found["names"]["dev"]["counts"] == {"words": text.count("\t"), "spans": text.count("B-")}
    assert found["answers"]["dev"]["counts"]["queries"] == 14
    assert found["names"]["dev"]["cut"] == 0 < found["answers"]["dev"]["cut"]


def test_an_ablation_in_folds_has_effects_for_each_kind(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arms = "ablation.steps.loss.lists={per_task.answers.loss: listwise}"
    options = (
        "search.folds=2",
        "search.seeds=1",
        "trial.epochs=1",
        "score={names: 1, answers: 1, text: 1}",
    )
    done = OfflineSweep(sweep, arms, *options).train()
    assert {row.metric for row in done.history.effects} == {
        "score",
        "names",
        "answers",
        "text",
        "mood",
    }
    assert len(mtsweep.load_run("run").predictions("names")) == 61 + 43


def test_a_new_lm_head_is_reported_and_an_exported_one_kept(
    sweep, run, bert, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    fresh = OfflineSweep(sweep, f"trial.encoder={bert}", out="fresh").mock(None, trials=0)
    assert any("has no LM head" in note for note in _notes(fresh.plan))
    more = OfflineSweep(
        sweep, f"trial.encoder={run / 'best'}", "trial.lr=1e-9", "trial.epochs=1"
    ).train()
    (trial,) = more.history.trials.values()
    assert trial.best.dev == pytest.approx(
        {k: mtsweep.load_run(run).winner[f"dev.{k}"] for k in trial.best.dev}
    )
