"""`mtsweep init`, on small model-written files."""

import csv
import json
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from orchestrator.cli import main
from orchestrator.spec import shipped
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_set import read_task_set

ROWS = 200


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(start="the kettle", rows=ROWS):
    return [f"{start} is as good as all the others, number {n}" for n in range(rows)]


def cycle(*values, rows=ROWS):
    return [values[n % len(values)] for n in range(rows)]


def write(name, columns, header=True):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pq.write_table(pa.table(columns), name)
        return name
    with Path(name).open("w", newline="") as file:
        rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
        csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)
    return name


def drafted(*files):
    assert main(["init", ".", *files]) == 0
    return YAML(typ="safe", pure=True).load(Path("tasks.yaml"))


def only_task(columns, header=True):
    (task,) = drafted(write("a.tsv", columns, header)).values()
    if "choose" not in json.dumps(task):
        assert "will refuse" not in Path("tasks.yaml").read_text()
    return task


def choice(*candidates):
    return {"choose": list(candidates)}


def test_the_starter_loads_and_overwrites_nothing():
    assert main(["init", "new folder"]) == 0
    task_set = load_sweep("new folder/sweep.yaml").task_set
    assert len(task_set.load(task_set.specs)) == 3
    assert main(["init", "new folder"]) == 2


def test_the_samples_files_give_the_sample():
    drafted(str(shipped.TASK_SETS / "sample"))
    ours, wanted = (load_sweep(name).task_set for name in ("sweep.yaml", "ablation"))
    assert {name: task.fingerprint for name, task in ours.load(ours.specs).items()} == {
        name: task.fingerprint for name, task in wanted.load(wanted.specs).items()
    }


def test_the_next_commands_use_the_projects_own_run(capsys):
    assert main(["init", "my work"]) == 0
    *_, sweep, predict, advice, ablation = capsys.readouterr().out.splitlines()
    sweep, predict, ablation = map(shlex.split, (sweep, predict, ablation))
    assert "`extends: run`" in advice
    assert ablation[1:] == ["sweep", "my work/ablation.yaml", "--out", "my work/ablation-run"]
    assert sweep[1:] == ["sweep", "my work/sweep.yaml", "--out", "my work/run"]
    assert predict[1:] == ["predict", "my work/run", "new.csv", "-o", "out.csv", "--task", "sst"]
    Path("used/run").mkdir(parents=True)
    assert main(["init", "used"]) == 2


def test_a_file_sorted_by_its_label():
    rows = 5600
    columns = {"label": [0] * 5100 + [1] * 500, "shop": cycle("north", "south", rows=rows)}
    assert only_task(columns | {"text": texts(rows=rows)})["label"] == "label"


@pytest.mark.parametrize(
    "other",
    [
        {"sentiment_confidence": cycle(0.3, 0.75, 1)},
        {"sentiment_gold": cycle("good", "", "", "", "bad", "", "")},
        {"remark": cycle("looked at once more today", "", "", "")},
        {"": texts("a nameless one")},
        {"Unnamed: 0": cycle(0, 1, 2)},
        {"user_timezone": cycle("Far East Time Zone", "Far West Time Zone", "Middle Time Zone")},
        {"sentiment_id": cycle(0, 1)},
        {"text_length": cycle(3, 4, 5)},
    ],
    ids=lambda other: next(iter(other)),
)
def test_columns_that_are_neither_text_nor_label(other):
    task = only_task(other | {"sentiment": cycle("good", "bad"), "text": texts()})
    assert (task["text"], task["label"]) == (["text"], "sentiment")


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ({"query": cycle("kettle", "lamp", "radio"), "passage": texts()}, ["query", "passage"]),
        ({"Frage": cycle(*texts("one", 3)), "Antwort": texts()}, ["Frage", "Antwort"]),
        ({"name": [f"kettle{n}" for n in range(ROWS)]}, ["name"]),
        (
            {"tweet": texts(), "target": cycle("Tea", "Milk", "Sugar")},
            choice(["tweet", "target"], ["tweet"], ["target"]),
        ),
        ({"title": cycle("a title", "", "more"), "body": texts()}, [["title", "body"]]),
        ({"text": texts(), "label_text": cycle("not good at all", "very good indeed")}, ["text"]),
        (
            {"text": texts(), "clean_text": texts("kettle")},
            choice(["text", "clean_text"], ["text"], ["clean_text"]),
        ),
        (
            {"case": texts(), "a": cycle(1, 2, 3), "b": cycle(4, 5, 6), "form": texts("an item")},
            choice(["case", "form"], ["case"], ["form"]),
        ),
    ],
)
def test_texts(columns, wanted):
    assert only_task(columns | {"label": cycle(0, 1)})["text"] == wanted


CLASSES, SCALE, SETS = ({"kind": kind} for kind in ("classification", "regression", "multilabel"))


@pytest.mark.parametrize(
    ("labels", "wanted"),
    [
        (cycle("a", "b"), CLASSES),
        (cycle(1, 1, 1, 0), CLASSES | {"metric": "matthews", "class_weights": "balanced"}),
        (cycle(*"aaaabc"), CLASSES | {"metric": "macro_f1", "class_weights": "balanced"}),
        (
            ["odd", *cycle(*"aaab")[1:]],
            CLASSES | {"metric": "matthews", "class_weights": {"a": 1, "b": 3}},
        ),
        (["a,b", *cycle("a", "b")[1:]], CLASSES),
        (["[gone]", *cycle("a", "b")[1:]], CLASSES),
        ([2.5, *cycle(1, 2, 3, 4)[1:]], CLASSES),
        (cycle("Food, Drink", "Toys", "Food"), CLASSES),
        (cycle(*range(60)), CLASSES),
        (cycle(-1, 1), CLASSES),
        (cycle(-1, 0, 1, 2), CLASSES | {"skip_labels": ["-1"]}),
        (cycle(-1, 0, 1), CLASSES | {"skip_labels": choice([-1], [])}),
        (cycle("yes", "no", "maybe", "-"), CLASSES | {"skip_labels": ["-"]}),
        (["NA", *cycle(1.5, 2.25, 3)[1:]], SCALE),
        (["ask", *cycle(1.5, 2.25, 3)[1:]], SCALE | {"skip_labels": ["ask"]}),
        (cycle("1,5", "2,25", "3"), SCALE),
        (cycle("1,500", "2,250", "3,125"), SCALE | {"decimal": choice(".", ",")}),
        ([1.05**n for n in range(ROWS)], SCALE | {"metric": "spearman"}),
        (cycle(*range(100, 400, 10)), {"kind": choice("classification", "regression")}),
        (cycle(0, 1, 2, 3, "0,3"), SETS),
        (cycle("('a', 'b')", "('c',)"), SETS),
        (cycle("a", "a", "a|b", "a|c", "a"), SETS | {"metric": "macro_f1"}),
    ],
)
def test_kinds_metrics_and_weights(labels, wanted):
    task = only_task({"text": texts(), "label": labels})
    assert task == wanted | {"text": ["text"], "label": "label", "train": "a.tsv"}


def test_a_column_for_each_label():
    flags = {"rude": cycle(0, 1), "threat": cycle(0, 0, 1), "spam": cycle(1, 0, 0, 0, 0)}
    task = only_task({"id": range(ROWS), "comment": texts()} | flags)
    assert (task["kind"], task["label"], task["id"]) == ("multilabel", list(flags), "id")


def test_with_no_header_a_source_is_no_label():
    sources = ["ab01"] * 100 + ["cd-02"] * 100
    task = only_task(
        {0: sources, 1: cycle(1, 1, 1, 0), 2: cycle("", "", "", "*"), 3: texts()}, False
    )
    assert (task["text"], task["label"], task["metric"]) == ([3], 1, "matthews")


def test_an_odd_first_row_is_no_header():
    assert only_task({0: texts(), 1: ["NA", *cycle(1.5, 2.5)[1:]]}, False)["label"] == 1


def test_a_surveys_questions_are_a_header():
    opinion, mark = "What did you think of it?", "How would you mark it?"
    task = only_task({opinion: texts(), mark: cycle(1, 2, 3)})
    assert (task["text"], task["label"]) == ([opinion], mark)


def test_words_with_no_tags_are_refused(capsys):
    Path("a.conll").write_text("The\nkettle\n\n" * 50)
    assert main(["init", "new", "a.conll"]) == 2
    assert "words and their tags" in capsys.readouterr().err
    assert not Path("new").exists()


def test_a_title_above_the_header():
    file = Path(write("a.csv", {"id": range(ROWS), "text": texts(), "label": cycle(0, 1)}))
    file.write_text("Export,Monday\n" + file.read_text())
    assert drafted("a.csv")["a"]["label"] == "label"


@pytest.mark.parametrize(
    "labels",
    [
        {"shop": cycle("north", "south"), "size": cycle(1, 2, 3)},
        {"model_score": cycle(0.25, 0.5, 0.75), "mood": cycle("a", "b")},
        {"rating": cycle(1, 2, 3), "topic": cycle("a", "b")},
        {"label": cycle(0, "", "", "", 1, ""), "shop": cycle("north", "south")},
    ],
)
def test_an_open_choice_starts_no_sweep(labels, capfd):
    assert only_task({"text": texts()} | labels)["label"] == choice(*labels)
    assert "a.label: choose in tasks.yaml" in capfd.readouterr().out
    for command in (["check", "tasks.yaml"], ["sweep", "sweep.yaml"]):
        assert main(command) == 2
        wanted = f"tasks.yaml:6: a.label: `init` could not tell. Write one of {list(labels)}"
        assert wanted in capfd.readouterr().err


@pytest.mark.parametrize("given", ["films", "films/data/*"])
def test_the_hubs_files(given):
    shards = [f"films/data/train-0000{n}-of-00002.parquet" for n in range(2)]
    for label, name in enumerate(shards):
        write(name, {"text": texts(name[:23]), "label": cycle(label)})
    dev, test = (f"films/data/{split}-00000-of-00001.parquet" for split in ("validation", "test"))
    write(dev, {"text": texts("a lamp"), "label": cycle(0, 1)})
    write(test, {"text": texts("a radio"), "label": cycle(-1)})
    Path("films/README.md").write_text("About the films")
    wanted = CLASSES | {"text": ["text"], "label": "label", "train": shards, "dev": dev}
    assert drafted(given) == {"films": wanted}


@pytest.mark.parametrize("label", [{}, {"label": cycle("")}, {"label": cycle("?")}])
def test_an_unlabelled_test_file_is_left_out(label):
    write("a/train.csv", {"text": texts(), "label": cycle(0, 1)})
    write("a/test.csv", {"text": texts("a lamp")} | label)
    assert "test" not in drafted("a")["a"]


def test_rival_dev_files_are_a_choice():
    for name in ("train", "dev_near", "dev_far"):
        write(f"a/{name}.csv", {"text": texts(name), "label": cycle(0, 1)})
    assert drafted("a")["a"]["dev"] == choice("a/dev_far.csv", "a/dev_near.csv")


def test_a_dev_file_within_train_is_a_choice():
    for name in ("train", "dev"):
        write(f"a/{name}.csv", {"text": texts(), "label": cycle(0, 1)})
    assert drafted("a")["a"]["overlap"] == choice("drop", "keep")


def test_a_split_column():
    parts, labels = cycle("train", "train", "Valid", "test"), cycle(0, 1, 0, "", 1, 0, 1, "")
    task = only_task({"part": parts, "text": texts(), "mood": labels})
    assert (task["label"], "test" in task) == ("mood", False)
    loaded = read_task_set(Path("tasks.yaml"), None).load(["a"])["a"]
    assert (len(loaded.train), len(loaded.dev)) == (100, 50)


def test_a_draft_that_does_not_load_says_why(capsys):
    Path("a.csv").write_text("one,two,score\na b c,d e f,1.5\ng h i,j k l,NA\nm n o,p q r,3.25\n")
    assert drafted("a.csv")["a"]["kind"] == "regression"
    assert "A sweep will refuse this" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["\x1b[2J: #x", "no", "1.0", "a\u202eb", "*a, [b]", "\x9b'\""])
def test_names_stay_text(name, capsys):
    task = only_task({"text": texts(), name: cycle(0, 1), "\x1b]0;x\x07": cycle("same")})
    assert task["label"] == name
    assert (
        (capsys.readouterr().out + Path("tasks.yaml").read_text()).replace("\n", "").isprintable()
    )
