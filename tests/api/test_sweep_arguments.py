"""What `mtsweep.sweep` takes: dicts and tables mean what files do. No Ray, and no other process."""

import shlex
import shutil
from pathlib import Path
from unittest.mock import patch

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from offline import OfflineSweep, sweep_in_process

import mtsweep
from mtsweep.arguments import request_fields
from orchestrator.cli import main
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_set import read_task_set

SST = {"kind": "classification", "text": "sentence", "label": "sentiment"}
STS = {"kind": "regression", "text": ["sentence1", "sentence2"], "label": "similarity"}
BASE = {"extends": "base.yaml"}


@pytest.fixture
def sweeps(sweep_file, monkeypatch):
    return sweep_in_process(monkeypatch, work=lambda sweep: sweep.mock(lambda *_: 0.5))


@pytest.fixture
def file(task_file):
    return lambda name: task_file.parent / f"sample/{name}.tsv"


@pytest.fixture
def frame(file):
    return lambda name: pd.read_csv(file(name), sep="\t")


def tasks_from(split):
    return {
        name: keys | {"train": split(f"{name}-train"), "dev": split(f"{name}-dev")}
        for name, keys in (("sst", SST), ("sts", STS))
    }


def loaded(tasks, folds=1):
    task_set = read_task_set(request_fields({}, tasks)["tasks"], None)
    return task_set.load(task_set.specs, folds)


def ids(run):
    return run.trials["trial"].to_pylist()


@pytest.mark.slow
def test_every_sort_of_table_gives_the_trials_of_the_same_rows_in_files(sweeps, file, frame):
    sorts = [
        frame,
        lambda name: frame(name).convert_dtypes().set_index(frame(name).columns[0]),
        lambda name: [frame(name)[:10].astype("category"), frame(name)[10:]],
        lambda name: pa.Table.from_pandas(frame(name)).to_reader(),
        lambda name: datasets.Dataset.from_pandas(frame(name)).with_format("torch"),
    ]
    expected = ids(mtsweep.sweep(BASE, tasks_from(file), out="files"))
    for number, split in enumerate(sorts):
        assert ids(mtsweep.sweep(BASE, tasks_from(split), out=Path(str(number)))) == expected
    assert ids(mtsweep.sweep(BASE | {"tasks": tasks_from(frame)}, out="files")) == expected
    assert len(expected) == 1 and not sweeps[-1].trained


def test_a_dataset_keeps_its_class_names_and_its_selection(frame):
    names = ["awful", "bad", "fair", "good", "great"]
    rows = datasets.Dataset.from_pandas(frame("sst-train"))
    rows = rows.cast_column("sentiment", datasets.ClassLabel(names=names))
    task = loaded({"sst": SST | {"train": rows.select(range(60, 9, -1)), "dev": rows.take(9)}})
    assert list(task["sst"].labels.classes) == names
    assert task["sst"].train.texts[0] == list(frame("sst-train")["sentence"][60:9:-1])
    assert task["sst"].train.targets.tolist() == list(frame("sst-train")["sentiment"][60:9:-1])


def test_lists_gaps_and_mixed_types_are_read_as_in_a_file(frame, tmp_path):
    rows = frame("sst-train")
    rows["tags"] = [["a", "b", "c"][: 1 + each % 3] for each in rows["sentiment"]]
    rows["sentiment"] = [str(e) if at % 2 else e for at, e in enumerate(rows["sentiment"])]
    rows.loc[3, ["tags", "sentiment"]] = np.nan
    rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    tags = {"kind": "multilabel", "text": "sentence", "label": "tags"}
    ours, theirs = (
        loaded({"sst": SST | {"train": each}, "tags": tags | {"train": each}})
        for each in (rows, tmp_path / "rows.jsonl")
    )
    assert [e.fingerprint for e in ours.values()] == [e.fingerprint for e in theirs.values()]
    assert ours["tags"].train.source.skipped_lines == [4]


def test_lists_of_words_and_of_named_tags_are_read_as_in_a_file(frame, tmp_path):
    names, words = ["O", "B-THING"], frame("sst-train")["sentence"].str.split()
    tags = words.map(lambda own: [int(len(each) > 5) for each in own])
    spelt = pd.DataFrame({"words": words, "tags": tags.map(lambda own: [names[e] for e in own])})
    spelt.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    numbered = datasets.Dataset.from_dict({"words": words, "tags": tags})
    numbered = numbered.cast_column("tags", datasets.List(datasets.ClassLabel(names=names)))
    keys = {"kind": "tagging", "text": "words", "label": "tags", "dev_share": 0.3}
    found = [
        loaded({"things": keys | {"train": each}})["things"]
        for each in (tmp_path / "rows.jsonl", spelt, spelt.map(np.array), numbered)
    ]
    assert len({each.fingerprint for each in found}) == 1
    assert all(set(each.labels.classes) == set(names) for each in found)


@pytest.mark.parametrize("folds", [1, 2])
def test_tasks_with_equal_tables_are_split_alike(frame, file, folds):
    first = STS | {"text": "sentence1"}
    ours, theirs = (
        loaded(
            {
                "a": STS | {"train": e("sts-train")} | {"dev_share": 0.3},
                "b": first | {"train": e("sts-train"), "dev_share": 0.3},
            },
            folds,
        )
        for e in (frame, file)
    )
    assert [e.fingerprint for e in ours.values()] == [e.fingerprint for e in theirs.values()]
    assert ours["a"].dev.lines.tolist() == ours["b"].dev.lines.tolist()


def test_where_selects_from_a_table(frame):
    rows = frame("sst-train").assign(part=["a"] * 50 + ["b"] * 17)
    train, dev = ({"file": rows, "where": {"part": each}} for each in "ab")
    task = loaded({"sst": SST | {"train": train, "dev": dev}})["sst"]
    assert (len(task.train), task.dev.lines[0]) == (50, 51)


def with_cell(rows, column, value):
    cells = list(rows[column])
    cells[6] = value
    return rows.assign(**{column: pd.Series(cells, dtype=object)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: with_cell(rows, "similarity", "high"),
            "table sts.dev, row 7 (counting from 1): the label 'high' is not a number",
        ),
        (
            lambda rows: with_cell(rows, "sentence1", ["a"]),
            "table sts.dev, row 7 (counting from 1): the column 'sentence1' mixes lists",
        ),
        (
            lambda rows: with_cell(rows, "sentence1", "\ud800"),
            "table sts.dev, row 7 (counting from 1): half of a",
        ),
        (
            lambda rows: rows.rename(columns={"similarity": "similar"}),
            "table sts.dev: no column 'similarity' in the header. Did you mean 'similar'?",
        ),
        (
            lambda rows: pd.concat([rows, rows["similarity"]], axis=1),
            "table sts.dev: two columns are called 'similarity'",
        ),
        (
            lambda rows: rows.assign(similarity=[[1, "a"]] * len(rows)),
            "table sts.dev: the lists of the column 'similarity' need items of one type",
        ),
        (lambda rows: rows[:0], "table sts.dev: no row has both its text and a label"),
        (lambda rows: rows["sentence1"], "table sts.dev: this Series is no table"),
        (lambda rows: {"a": rows, "b": rows}, "tasks.sts.dev: give one of its tables: a, b."),
        (lambda rows: iter(rows), "tasks.sts.dev: this "),
    ],
)
def test_a_bad_table_is_refused_by_task_split_and_row(frame, change, message):
    with pytest.raises(mtsweep.InputError) as raised:
        loaded({"sts": STS | {"train": frame("sts-train"), "dev": change(frame("sts-dev"))}})
    assert str(raised.value).startswith(message)


def test_a_numbered_column_is_never_taken_for_another(frame):
    rows = frame("sst-train").set_axis([0, 1], axis=1)
    keys = SST | {"text": 0, "label": 1}
    assert len(loaded({"sst": keys | {"train": rows}})["sst"].labels.classes) == 5
    with pytest.raises(mtsweep.InputError, match="the column called 1 is at place 0"):
        loaded({"sst": keys | {"train": rows[[1, 0]]}})


def test_a_dict_and_its_overrides_mean_what_a_file_and_set_do(sweep_file):
    file = sweep_file("space: {lr: [1e-5, 0.1], head_layers: {1: {}, 2: {dropout: [0, 0.5]}}}")
    options = ["trial.clip=null", "trial.train_tasks=[sst, sts]", "trial.lr=3e-5", "search.time=1h"]
    space = {"lr": np.array([1e-5, 0.1]), "head_layers": {1: {}, 2: {"dropout": (0, 0.5)}}}
    overrides = {"trial.clip": None, "trial.train_tasks": ("sst", "sts"), "trial.lr": 3e-5}
    fields = request_fields(
        {"extends": Path("base.yaml"), "space": space},
        overrides=overrides | {"search.time": "1h"},
    )
    ours, theirs = load_sweep(fields["space"], fields["overrides"]), load_sweep(str(file), options)
    assert vars(ours) == vars(theirs) | {"name": "sweep"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([BASE | {"trial": {"poolng": "cls"}}], "the sweep's dict: trial.poolng: unknown key. Did"),
        (
            [BASE | {"trial": {"per_task.sst.weight": 1, "per_task": {"sst": {"weight": 2}}}}],
            "the sweep's dict: trial.per_task.sst.weight: repeats",
        ),
        ([BASE | {"trial": {"lr": len}}], "space.trial.lr: this builtin_function_or_method has no"),
        ([BASE, {"sst": SST}], "the tasks' dict: sst.train: is missing"),
        ([BASE, {}], "the tasks' dict has no task"),
        ([BASE, pd.DataFrame()], "`tasks` takes a name, a path or a dict, not this DataFrame"),
    ],
)
def test_a_bad_dict_is_refused_by_key(sweeps, arguments, message):
    with pytest.raises(mtsweep.InputError) as raised:
        mtsweep.sweep(*arguments)
    assert str(raised.value).startswith(message)
    assert not Path("runs").exists()


def test_the_run_folder_stands_for_its_tables_and_has_only_their_used_columns(
    sweeps, frame, file, monkeypatch
):
    tasks = tasks_from(lambda name: frame(name).assign(email="private", thing=object()))
    tasks["sts"]["dev"] = shutil.copy(file("sts-dev"), "dev.tsv")
    first = mtsweep.sweep(BASE, tasks)
    assert Path(first.folder) == Path("runs/sweep-tasks").resolve()
    copies = [pq.read_table(each) for each in Path(first.folder).glob("reproduce/*.parquet")]
    assert [set(each["email"].to_pylist()) for each in copies] == [{None}] * 3

    moved = Path(shutil.move(first.folder, "moved")).resolve()
    assert ids(mtsweep.sweep({"extends": moved}, out="extended")) == ids(first)
    for seeds in (2, 3):
        more = mtsweep.sweep(
            BASE, moved / "reproduce/tasks.yaml", moved, None, f"search.seeds={seeds}"
        )
        assert len(sweeps[-1].trained) == 1

    monkeypatch.chdir(moved)
    words = shlex.split(Path("reproduce/command.txt").read_text(), comments=True)
    with patch("orchestrator.cli.sweep.dry_run") as parsed:
        assert "--data-dir" not in words and main([*words[1:], "--dry-run"]) == 0
    again = OfflineSweep("")
    again.request = parsed.call_args.args[0]
    assert sorted(again.mock(lambda *_: 0.5).trained) == sorted(ids(more))


def test_a_run_of_a_dict_of_files_can_be_extended(sweeps, task_file):
    tasks = tasks_from(lambda name: f"sample/{name}.tsv")
    first = mtsweep.sweep(BASE, tasks, data_dir=task_file.parent)
    assert ids(mtsweep.sweep({"extends": first.folder}, out="extended")) == ids(first)
