"""`mtsweep predict`: its rows, its formats, and what it may replace."""

import csv
import io
import json
import os
import pty
import re
import stat
import subprocess
import sys
import tracemalloc
from contextlib import chdir, suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from offline import OfflineSweep

import mtsweep
from mtmodel.inference.predictor import Predictor
from orchestrator.cli import main

TASKS = """
sign: {kind: classification, text: text, label: sign, train: train.csv}
stars: {kind: regression, text: text, label: stars, train: train.csv}
tags: {kind: multilabel, text: text, label: tags, train: train.csv}
many: {kind: classification, text: text, label: many, train: many.csv, dev: many.csv, overlap: keep}
"""
COLUMNS = ["prediction", "probability.+ve", "probability.-ve"]


@pytest.fixture(scope="module")
def model(tmp_path_factory, bert):
    with chdir(tmp_path_factory.mktemp("model")):
        rows = (f"film {n},{'+-'[n % 2]}ve,{n % 5},{['a|b', 'a', 'b'][n % 3]}\n" for n in range(60))
        Path("train.csv").write_text("text,sign,stars,tags\n" + "".join(rows))
        rows = (f"film {n},c{n % 100}\n" for n in range(300))
        Path("many.csv").write_text("text,many\n" + "".join(rows))
        Path("tasks.yaml").write_text(TASKS)
        Path("one.yaml").write_text(
            f"tasks: tasks.yaml\ntrial: {{encoder: {bert}, epochs: 1, precision: fp32}}"
        )
        OfflineSweep("one.yaml").train()
        return str(Path("run/best").resolve())


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new.csv").write_text("text\na good film\na bad film\n")

    def call(out, *options, file="new.csv", tasks=("sign",)):
        return main(["predict", model, file, "--task", *tasks, "-o", out, *options])

    return call


def rows_of(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    with Path(name).open(newline="") as file:
        return list(map(json.loads, file) if name.endswith(".jsonl") else csv.DictReader(file))


def test_an_empty_row_keeps_its_place(predict, capfd):
    Path("new.csv").write_text('text\ngreat film\n""\nawful film\n')
    assert predict("out.csv") == 0
    found = [(row["row"], bool(row["prediction"])) for row in rows_of("out.csv")]
    assert found == [("1", True), ("2", False), ("3", True)]
    assert "1 row with no text left empty (line 3)" in capfd.readouterr().out


def test_stray_quotes_swallow_no_row(predict, capfd):
    Path("new.csv").write_text('id,text\n1,"great film\n2,boring\n3,screen is 5"\n4,fine\n')
    assert (predict("out.csv"), Path("out.csv").exists()) == (2, False)
    assert "new.csv:2" in capfd.readouterr().err
    assert predict("out.csv", "--quoting", "none") == 0
    assert [row["id"] for row in rows_of("out.csv")] == ["1", "2", "3", "4"]


def test_an_id_with_a_line_break_is_one_row(predict):
    ids = ["a\rb", "c\nd", 'e,"f']
    Path("new.jsonl").write_text("\n".join(json.dumps({"id": e, "text": "film"}) for e in ids))
    assert predict("out.csv", file="new.jsonl") == 0
    assert [row["id"] for row in rows_of("out.csv")] == ids


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_json_lines_and_parquet_are_exact(predict, model, out):
    Path("new.csv").write_text("id,text\n=A1,a good film\n007,\n")
    assert predict(out, tasks=["sign", "stars", "tags"]) == 0
    expected = {"id": "=A1"}
    for task in ("sign", "stars", "tags"):
        (own,) = mtsweep.load_model(model).predict(task, ["a good film"])
        expected[f"prediction.{task}"] = own.label
        expected |= {f"probability.{task}.{name}": p for name, p in own.probabilities.items()}
    assert rows_of(out) == [expected, dict.fromkeys(expected) | {"id": "007"}]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
def test_rows_keep_their_order_over_many_batches(predict, model, monkeypatch, out):
    monkeypatch.setattr("mtmodel.tables.table.CHUNK_ROWS", 7)
    monkeypatch.setattr("orchestrator.cli.predict._CELLS_AT_ONCE", 9)
    monkeypatch.setattr("orchestrator.cli.prediction_files._ROW_GROUP_BYTES", 100)
    texts = [f"{'good ' * n}film" for n in range(20)]
    Path("new.csv").write_text("\n".join(["text", *texts]))
    assert predict(out) == 0
    expected = [e.probabilities["+ve"] for e in mtsweep.load_model(model).predict("sign", texts)]
    assert [int(row["row"]) for row in rows_of(out)] == [*range(1, 21)]
    found = [float(row["probability.+ve"]) for row in rows_of(out)]
    assert found == pytest.approx(expected, abs=1e-6)

    Path("new.csv").write_text("text\n")
    assert (predict(out), rows_of(out)) == (0, [])


def test_guarded_cells_and_cut_texts_are_counted(predict, capfd):
    Path("new.csv").write_text(f"id,text\n=A1,film\n-2,{'good ' * 5000}\n")
    assert predict("out.csv") == 0
    assert [row["prediction"][0] for row in rows_of("out.csv")] == ["'", "'"]
    said = capfd.readouterr().out
    assert "A ' stands before 3 cells" in said and "cut the text of 1 row" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "text", "rows"),
    [("many", "film", 200), ("sign", "a film " * 1000, 20)],
    ids=["classes", "texts"],
)
def test_memory_does_not_grow_with_the_file(predict, monkeypatch, task, text, rows):
    monkeypatch.setattr("mtmodel.tables.table.CHUNK_ROWS", 200)
    monkeypatch.setattr("mtmodel.tables.table.CHUNK_CHARACTERS", 50_000)
    peaks = []
    for count in (rows, 3 * rows, 12 * rows):
        Path("new.csv").write_text("text\n" + f"{text}\n" * count)
        tracemalloc.start()
        assert predict("out.csv", tasks=[task]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        Path("out.csv").unlink()
    assert peaks[2] < 1.3 * peaks[1]


def test_standard_output_holds_the_rows_alone_and_progress_goes_beside_it(
    predict, capfd, monkeypatch
):
    monkeypatch.setattr("orchestrator.views.terminal.row_progress._SECONDS_BETWEEN_LINES", 0)
    assert predict("-") == 0
    out, err = capfd.readouterr()
    assert [row[0] for row in csv.reader(io.StringIO(out))] == ["row", "1", "2"]
    assert "2 of 2 rows" in err and "predicted into standard output" in err
    assert [each.name for each in Path().iterdir()] == ["new.csv"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.csv", b"text,label\ngood,1\n"),
        ("mine.csv", b"text,prediction\ngood,1\n"),
        ("annotated.csv", b"row,prediction,probability.a,checked\n1,a,0.5,yes\n"),
        ("train.jsonl", b'{"text": "good", "label": 1}\n'),
        ("list.jsonl", b"[1]\n"),
        ("train.parquet", b"PAR1"),
        ("weights", b"\xff\x00\xfe"),
    ],
)
def test_a_users_file_is_replaced_only_by_force(predict, capfd, name, content):
    Path(name).write_bytes(content)
    assert (predict(name), Path(name).read_bytes()) == (2, content)
    assert "--force" in capfd.readouterr().err
    assert (predict(name, "--force"), [*rows_of(name)[0]]) == (0, ["row", *COLUMNS])


def test_the_input_is_never_replaced(predict):
    Path("link.csv").hardlink_to("new.csv")
    assert [predict(name, "--force") for name in ("new.csv", "link.csv", ".")] == [2, 2, 2]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
def test_earlier_predictions_are_replaced_and_keep_their_mode(predict, out):
    assert predict(out, tasks=["stars"]) == 0
    Path(out).chmod(0o600)
    assert [predict(out, tasks=tasks) for tasks in (["tags", "stars"], ["sign"])] == [0, 0]
    assert [*rows_of(out)[0]] == ["row", *COLUMNS]
    assert stat.S_IMODE(Path(out).stat().st_mode) == 0o600


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_a_failure_halfway_leaves_the_old_file_whole(predict, monkeypatch, out):
    assert predict(out) == 0
    before, plain = Path(out).read_bytes(), Predictor.predict

    def fail(model, task, texts, *others):
        if texts == ["a bad film"]:
            raise OSError("lost")
        return plain(model, task, texts, *others)

    monkeypatch.setattr("orchestrator.cli.predict._CELLS_AT_ONCE", 1)
    monkeypatch.setattr(Predictor, "predict", fail)
    assert (predict(out), Path(out).read_bytes()) == (1, before)
    assert {each.name for each in Path().iterdir()} == {"new.csv", out}


def test_an_open_descriptor_is_added_to(predict):
    Path("all.csv").write_text("mine\n")
    with Path("all.csv").open("a") as file:
        assert predict(f"/dev/fd/{file.fileno()}") == 0
    assert [line[:3] for line in Path("all.csv").read_text().split()] == [
        "min",
        "row",
        "1,'",
        "2,'",
    ]


@pytest.mark.slow
def test_dev_stdout_appends_and_a_terminal_shows_progress(predict, model):
    Path("all.csv").write_text("mine\n")
    script = "import sys; from orchestrator.cli import main; sys.exit(main())"
    line = [sys.executable, "-c", script, "predict", model, "new.csv", "--task", "sign"]
    ours, theirs = pty.openpty()
    with Path("all.csv").open("a") as file:
        env = os.environ | {"TERM": "xterm"}
        subprocess.run(
            [*line, "-o", "/dev/stdout"], stdout=file, stderr=theirs, env=env, check=True
        )
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 65536):
            screen += chunk
    assert re.search(rb"Predicting 2 rows.*\x1b\[2K", screen, re.DOTALL)
    assert [line[:3] for line in Path("all.csv").read_text().split()] == [
        "min",
        "row",
        "1,'",
        "2,'",
    ]


def test_loading_a_model_leaves_the_callers_generator_untouched(model):
    torch.manual_seed(7)
    before = torch.get_rng_state()
    mtsweep.load_model(model).predict("sign", ["film"])
    assert torch.equal(torch.get_rng_state(), before)
