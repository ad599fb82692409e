import pytest
from data_files import (
    class_label,
    parquet,
    records,
)
from pydantic import ValidationError

from mtmodel.common.errors import InputError
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task, require_usable
from orchestrator.views.terminal.reading_view import reading_notes


@pytest.fixture
def folder(tmp_path):
    files = {
        "train/part-0.csv": "text,label\na,x\nb,y\n",
        "train/part-1.csv": "label;text\ny;c\n;d\nx;e\n",
        "train/README.md": "Two shards.",
        "train/_SUCCESS": "",
        "dev [1].csv": "text,label\nf,x\ng,y\n",
        "all.csv": "text,label,part\na,x,Train\nb,y,train\nc,x,dev\nd,y,val\ne,x,test\nf,y,tset\n",
    }
    (tmp_path / "my [data]/train").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "my [data]" / name).write_text(content)
    return tmp_path / "my [data]"


def task_in(folder, **keys):
    base = {"kind": "classification", "text": "text", "label": "label", "dev": "dev [1].csv"}
    return load_task("task", {"task": TaskSpec(**base | keys)}, folder)


@pytest.mark.parametrize(
    "train",
    [
        "train",
        "train/",
        "train/part-*.csv",
        "**/part-?.csv",
        ["train/part-0.csv", {"file": "train/part-1.csv", "separator": ";"}],
        {"file": ["train/part-0.csv", "train/*-1.csv"]},
    ],
)
def test_a_split_in_shards_is_their_rows_in_order(folder, train):
    task = task_in(folder, train=train)
    assert (task.train.texts, task.train.targets.tolist()) == ([[*"abce"]], [0, 1, 1, 0])
    assert (task.train.files[-1], task.train.lines[-1]) == (str(folder / "train/part-1.csv"), 4)
    assert [*reading_notes(task.train)] == ["skipped 1 row with no text or label (part-1.csv:3)"]


@pytest.mark.parametrize(
    ("keys", "label", "message"),
    [({}, "X", "differ only in case"), ({"kind": "regression"}, "1", "not a number")],
)
def test_an_error_names_the_shard_and_its_own_line(folder, keys, label, message):
    (folder / "first.csv").write_text(f"text,label\nz,{label}\n")
    with pytest.raises(InputError, match=rf"part-0\.csv:2: .*{message}"):
        task_in(folder, train=["first.csv", "train"], **keys)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ("train/*.tsv", r"no file matches \*\.tsv"),
        (["train", "train/part-0.csv"], r"part-0\.csv is in one split twice"),
        (".", r"has \.csv and \.parquet files.*a glob"),
        (["train", "named.parquet"], r"named\.parquet has names for its classes, and .* has none"),
        ({"file": "all.csv", "where": {"part": "training"}}, "no such row.*'train', 'dev'"),
        ({"file": "all.csv", "where": {"split": "train"}}, "no column 'split'"),
    ],
)
def test_bad_splits_are_refused(folder, train, message):
    (folder / "named.parquet").write_bytes(parquet(records(0, 1), label=class_label("x", "y")))
    with pytest.raises(InputError, match=message):
        task_in(folder, train=train)


@pytest.mark.parametrize(
    "train", [[], [3], {"file": []}, {"file": "a", "where": "x"}, {"file": "a", "where": {0: "x"}}]
)
def test_bad_keys_for_a_split_are_refused(folder, train):
    with pytest.raises(ValidationError, match="train"):
        task_in(folder, train=train)


def test_a_column_selects_the_splits_and_rows_in_none_are_counted(folder):
    parts = {"train": "train", "dev": ["dev", "val"], "test": "test"}
    task = task_in(
        folder, **{k: {"file": "all.csv", "where": {"part": v}} for k, v in parts.items()}
    )
    assert [split.lines.tolist() for split in task.splits.values()] == [[2, 3], [4, 5], [6]]
    assert task.train.source.remarks == ["no split takes 1 of its rows: ['tset']"]
    assert task.dev.source.name.endswith("all.csv where part is dev or val")


def test_the_hubs_folders_and_globs_are_listed(folder, monkeypatch):
    root = "hf://datasets/owner/name/"
    files = [f"{root}train/{each.name}" for each in sorted((folder / "train").iterdir())]
    monkeypatch.setattr("mtmodel.common.hub.list_data", lambda url: files)
    monkeypatch.setattr("mtmodel.common.hub.download_data", lambda url: folder / url[len(root) :])
    assert task_in(folder, train=f"{root}train").train.texts == [[*"abce"]]


@pytest.mark.parametrize("features", [{}, {"label": class_label("x", "y")}])
def test_a_test_file_of_only_minus_one_is_to_be_removed(folder, features):
    (folder / "test.parquet").write_bytes(parquet(records(-1, -1), **features))
    with pytest.raises(InputError, match="remove `test`"):
        require_usable([task_in(folder, train="train", test="test.parquet")])
