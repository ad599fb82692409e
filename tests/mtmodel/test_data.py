import csv
import io
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mtmodel.data.spec import TaskSpec
from mtmodel.data.task import load_task
from mtmodel.errors import InputError
from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set

TEXTS = ['"Fine", she said', "null", "007", "café; crème", 'a 12" pizza', "=1+1"]
LABELS = ["0", "1", "1", "0", "2", "1"]
RECORDS = [{"text": text, "label": int(label)} for text, label in zip(TEXTS, LABELS, strict=True)]


def separated(separator=",", header=("text", "label"), labels=LABELS, ending="\n"):
    text = io.StringIO()
    rows = [header, *zip(TEXTS, labels, strict=True)]
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(filter(None, rows))
    return text.getvalue()


@pytest.fixture
def load(tmp_path):
    def read(content, name="rows.csv", dev=None, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "dev.csv").write_text(dev or "")
        keys = {"kind": "classification", "text": "text", "label": "label"} | keys
        return load_task(TaskSpec(train=name, dev="dev.csv" if dev else name, **keys), tmp_path)

    return read


def as_parquet():
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(RECORDS), sink)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (separated("\t"), {}),
        (separated(";"), {}),
        (separated(ending="\r\n"), {}),
        ("\ufeff" + separated(), {}),
        (separated(header=(" Text", "LABEL ")), {}),
        (separated().replace("\n", "\n\n,\n"), {}),
        (separated(labels=["0.0", "1", "1.0", "0", "2", " 1"]), {}),
        (separated(header=None), {"text": 0, "label": 1}),
        ("text\tlabel\n" + "".join(f"{row['text']}\t{row['label']}\n" for row in RECORDS), {}),
        ("\n".join(map(json.dumps, RECORDS)), {"name": "rows.jsonl"}),
        (as_parquet(), {"name": "rows.parquet"}),
    ],
)
def test_a_file_saved_another_way_is_the_same_task(load, content, options):
    task = load(content, **options)
    assert task.train.texts == [TEXTS]
    assert task.fingerprint == load(separated()).fingerprint


@pytest.mark.parametrize("closing", ["", '"'])
def test_an_unmatched_quote_in_a_tsv_swallows_no_row(load, closing):
    texts = ["one", '"two', "three", f"four{closing}", "five", "six"]
    task = load("text\tlabel\n" + "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(texts)))
    assert task.train.texts == [texts]
    assert task.train.source.dialect == "tab-separated, quotes are text"


def test_rows_without_text_or_label_are_counted_with_their_lines(load):
    task = load('text,label\n"two\nlines",0\nb,\n,1\nc,1\n')
    assert task.train.texts == [["two\nlines", "c"]]
    assert task.train.source.skipped_lines == [4, 5]


def test_columns_join_into_one_text(load):
    task = load("a,b,c,label\nx,y,z,no\nu,,w,yes\n", text=[["a", "b"], "c"])
    assert task.train.texts == [["x y", "u"], ["z", "w"]]
    assert task.labels.classes == ("no", "yes")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("txt,label\na,0\n", {}, r"rows.csv:1: no column 'text'.*Did you mean 'txt'"),
        ("text,text,label\na,b,0\n", {}, "two columns are called 'text'"),
        ("text,label\na,0\nb, c,1\n", {}, "rows.csv:3: 3 cells where line 1 has 2"),
        ('text,label\n"a,0\nb,1\n', {}, "rows.csv:2: .*Close the row's quotes"),
        ("text,label\na,0\ncafé,1\n".encode("cp1252"), {}, "rows.csv:3: this is not UTF-8"),
        ("text,label\na,1\nb,1\n", {}, "every row has the same label"),
        ("text,label\na,1\nb,high\n", {"kind": "regression"}, "rows.csv:3: .*not a number"),
        ("text,label\na,1\nb,nan\n", {"kind": "regression"}, "rows.csv:3: .*not a number"),
        (separated(), {"dev": "text,label\na,0\nb,7\n"}, "dev.csv:3: the label '7' is not in"),
        (separated(), {"dev": "text,label\na,1\nb,1\n"}, "dev.csv: every row has the same"),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(1001)), {}, "limit is 1,000"),
        ('{"text": "a", "label": 0}\n{"text"\n', {"name": "rows.jsonl"}, "rows.jsonl:2"),
        ("PAR1", {"name": "rows.parquet"}, "cannot be read"),
        ("", {}, "is empty"),
    ],
)
def test_bad_files_name_the_line_and_the_cause(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


def test_the_sample_has_hundreds_of_distinct_rows_for_each_task():
    task_set = read_task_set(shipped.TASK_SETS / "sample.yaml", None)
    for task in task_set.load(task_set.specs).values():
        assert len(task.train) >= 300 and len(task.dev) >= 100
        texts = Counter(text for column in task.train.texts + task.dev.texts for text in column)
        assert texts.most_common(1)[0][1] == 1
