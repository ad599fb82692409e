import csv
import gzip
import io
import json
from collections import Counter

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mtmodel.common.errors import InputError
from mtmodel.tables.options import DataFile
from mtmodel.tables.table import read_table
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task
from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set

TEXTS = ['"Fine", she said', "null", "007", "café; crème", 'a 12" pizza', "1.10"]
LABELS = ["0", "1", "1", "0", "2", "1"]
RECORDS = [{"text": text, "label": int(label)} for text, label in zip(TEXTS, LABELS, strict=True)]
COLUMNS = {key: [row[key] for row in RECORDS] for key in ("text", "label")}


def separated(separator=",", header=("text", "label"), labels=LABELS, ending="\n", **options):
    text = io.StringIO()
    rows = [header, *zip(TEXTS, labels, strict=True)]
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, **options)
    writer.writerows(filter(None, rows))
    return text.getvalue()


def parquet(records=RECORDS):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue()


def xlsx(**sheets):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(sink)
    return sink.getvalue()


SHEET = [["text", "label"], *(list(row.values()) for row in RECORDS)]
BY_NUMBER = {"text": 0, "label": 1}


@pytest.fixture
def load(tmp_path):
    def read(content, name="rows.csv", dev=None, **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (tmp_path / "dev.csv").write_text(dev or "")
        files = {"train": name, "dev": "dev.csv" if dev else name}
        spec = TaskSpec(
            **{"kind": "classification", "text": "text", "label": "label"} | files | keys
        )
        return load_task("task", {"task": spec}, tmp_path)

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (separated("\t"), {}),
        (separated(";"), {"name": "rows.tsv"}),
        (separated("|"), {"name": "rows.txt"}),
        (separated("~"), {"separator": "~"}),
        (separated(ending="\r\n"), {}),
        (separated(ending="\r"), {}),
        (separated("\t", quoting=csv.QUOTE_ALL), {}),
        ("\ufeff" + separated(), {}),
        (separated("\t").encode("utf-16"), {}),
        (separated().encode("cp1252"), {"encoding": "windows-1252"}),
        (separated(header=(" Text", "LABEL\u00a0")), {}),
        ("sep=;\nReviews, May\n\n" + separated(";"), {}),
        (separated().replace("\n", "\n\n,\n"), {}),
        (separated().replace("\n", ",,\n"), {}),
        (separated().replace("007", "text,label\n007"), {}),
        (separated().replace("007", "\ufeffText,Label\n007"), {}),
        (separated(labels=["0.0", "1", "1.0", "0", "2", " 1"]), {}),
        (separated(";", labels=["0,0", "1", "1,0", "0", "2", "1"]), {}),
        (separated(header=None), BY_NUMBER),
        (separated(";", header=None), BY_NUMBER),
        ("Reviews\n" + separated(header=None), BY_NUMBER | {"skip_lines": 1}),
        ("text\tlabel\n" + "".join(f"{row['text']}\t{row['label']}\n" for row in RECORDS), {}),
        ("\n".join(map(json.dumps, RECORDS)), {"name": "rows.jsonl"}),
        ("\n".join(map(json.dumps, RECORDS)), {"name": "rows.json"}),
        (json.dumps(RECORDS, indent=1).replace('"1.10"', "1.10"), {"name": "rows.json"}),
        (json.dumps({"version": 1, "data": RECORDS}), {"name": "rows.json"}),
        (json.dumps(COLUMNS), {"name": "rows.json"}),
        (json.dumps({k: dict(enumerate(v)) for k, v in COLUMNS.items()}), {"name": "rows.json"}),
        (gzip.compress(separated().encode()), {"name": "rows.CSV.gz"}),
        (parquet(), {"name": "rows.parquet"}),
        (gzip.compress(parquet()), {"name": "rows.parquet.gz"}),
        (xlsx(notes=[["read me"]], rows=[["Reviews"], [], *SHEET]), {"name": "rows.xlsx"}),
        (xlsx(old=SHEET[:3], new=SHEET), {"name": "rows.xlsx", "sheet": "new"}),
        (xlsx(rows=SHEET[1:]), {"name": "rows.xlsx"} | BY_NUMBER),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None if len(value) < 9 else "file",
)
def test_a_file_saved_another_way_is_the_same_task(load, content, options):
    task = load(content, **options)
    assert task.train.texts == [TEXTS]
    assert task.fingerprint == load(separated()).fingerprint


def test_each_file_can_be_read_its_own_way(load):
    train = {"file": "rows.csv", "encoding": "cp1252"}
    task = load(separated().encode("cp1252"), dev=separated("\t"), train=train)
    assert task.train.texts == task.dev.texts == [TEXTS]


@pytest.mark.parametrize("closing", ["", '"'])
def test_an_unmatched_quote_in_a_tsv_swallows_no_row(load, closing):
    texts = ["one", '"two', "three", f"four{closing}", "five", "six"]
    task = load("text\tlabel\n" + "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(texts)))
    assert task.train.texts == [texts]
    assert task.train.source.dialect == "tab-separated, quotes are text"


def test_a_quoted_text_beside_a_bare_quote_keeps_its_quotes(load):
    assert load('text\tlabel\n"Hi"\t0\n5" nail\t1\n').train.texts == [['"Hi"', '5" nail']]
    assert load('text\tlabel\n"Hi"\t0\nb\t1\n', quoting="none").train.texts == [['"Hi"', "b"]]


def test_rows_with_more_cells_at_their_end_are_kept_and_named(load):
    rows = [f"{n / 4}\tone {n}\ttwo {n}" + "\tsource\turl" * (n in (3, 9, 15)) for n in range(20)]
    task = load("\n".join(rows), kind="regression", text=[1, 2], label=0)
    assert len(task.train) == 20
    assert "line 4, 10, 16" in task.train.source.remarks[0]


def test_rows_without_text_or_label_are_counted_with_their_lines(load):
    task = load('text,label\n"two\nlines",0\nb,\n,1\nc,1\n')
    assert task.train.texts == [["two\nlines", "c"]]
    assert task.train.source.skipped_lines == [4, 5]
    sheet = load(xlsx(rows=[*SHEET, ["no label"], ["#NAME?", 1]]), "rows.xlsx")
    assert sheet.train.source.skipped_lines == [8, 9]


def test_columns_join_into_one_text(load):
    task = load("a,b,c,label\nx,y,z,no\nu,,w,yes\n", text=[["a", "b"], "c"])
    assert task.train.texts == [["x y", "u"], ["z", "w"]]
    assert task.labels.classes == ("no", "yes")


def labelled(*labels, separator=";"):
    return "".join(f"{a}{separator}{b}\n" for a, b in [("text", "label"), *enumerate(labels)])


@pytest.mark.parametrize(
    ("labels", "options", "values"),
    [
        (["3,5", "4", "-0,25"], {}, [3.5, 4, -0.25]),
        (["0.125", "1,5"], {"decimal": ","}, [0.125, 1.5]),
        (["1", "#N/A", "2", "NA"], {}, [1, 2]),
        (["1,250", "0,500"], {}, [1.25, 0.5]),
        (["1,250", "7"], {"decimal": "."}, [1250, 7]),
        (["1.250,5", "1,250"], {"decimal": ","}, [1250.5, 1.25]),
        (["1e3", "\N{MINUS SIGN}2.5"], {}, [1000, -2.5]),
    ],
)
def test_numbers_as_spreadsheets_write_them(load, labels, options, values):
    assert load(labelled(*labels), kind="regression", **options).train.targets.tolist() == values


def test_labels_keep_their_spelling_and_the_positive_one_comes_last(load):
    assert load(labelled("007", "7", "1.10", "1.1", "NA", "b")).labels.classes == (
        "1.1",
        "1.10",
        "007",
        "7",
        "b",
        "NA",
    )
    assert load(labelled("TRUE", "false", "true")).labels.classes == ("false", "TRUE")
    assert load(labelled("dup", "other"), positive="dup").labels.classes == ("other", "dup")
    assert not load(labelled("dup", "other")).labels.has_positive


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (labelled("a,b", "b", "", "c, a", separator="\t"), {}),
        (labelled("['a', 'b']", '["b"]', "[]", "c|a", separator="\t"), {}),
        (labelled("['a' 'b']", "{'b'}", "set()", "[c a]", ""), {}),
        (labelled("a b", "b", "", "c a"), {"label_separator": " "}),
        ("text,a,b,c\n0,1,1.0,0\n1,0,TRUE,\n2,0,0,0\n3,1,0,1\n", {"label": ["a", "b", "c"]}),
        (
            parquet(
                [{"text": f"{n}", "label": [*each]} for n, each in enumerate(["ab", "b", "", "ca"])]
            ),
            {"name": "rows.parquet"},
        ),
    ],
    ids=["commas", "lists", "python", "spaces", "columns", "parquet"],
)
def test_several_labels_in_a_row(load, content, options):
    task = load(content, kind="multilabel", **options)
    assert task.labels.classes == ("a", "b", "c")
    assert task.train.targets.tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]


def test_multi_hot_lists_are_labels_by_their_place(load):
    task = load(labelled("[0, 1, 0]", "[1, 1, 0]", "[0, 0, 0]"), kind="multilabel")
    assert (task.labels.classes, task.train.targets.tolist()) == (
        ("0", "1"),
        [[0, 1], [1, 1], [0, 0]],
    )


def test_a_quoted_tsv_may_have_tabs_and_line_breaks_in_a_text(load):
    task = load('label\ttext\nbug\t"Steps:\n\tclick"\nok\t"say ""hi"""\n')
    assert task.train.texts == [["Steps:\n\tclick", 'say "hi"']]


def test_one_text_on_each_line_keeps_its_commas(tmp_path):
    (tmp_path / "texts.txt").write_text("Good, really\nBad, awful\nfine\n")
    table = read_table(DataFile(file="texts.txt"), tmp_path, [0])
    assert table.columns[0] == ["Good, really", "Bad, awful", "fine"]


def test_class_weights_average_to_1_over_the_rows(load):
    rows = labelled("a", "a", "a", "b")
    assert load(rows, class_weights="balanced").labels.weights == pytest.approx((2 / 3, 2))
    assert load(rows, class_weights={"b": 5}).labels.weights == pytest.approx((0.5, 2.5))


def test_a_rare_dev_label_stays_and_can_never_be_right(load):
    task = load(labelled("a", "b"), dev=labelled(*"ab" * 6, "z"), overlap="keep")
    assert (task.dev.unseen, task.dev.targets[-1], task.validation_errors()) == ({"z": 1}, 2, [])
    assert (
        "2 of 3 rows have a label that no"
        in load(labelled("0", "1"), dev=labelled(*"122")).validation_errors()[0]
    )


@pytest.mark.parametrize("dev", [None, labelled("1", "1")])
def test_constant_labels_are_objected_to(load, dev):
    rows = labelled("1", "0" if dev else "1.0")
    assert "every row has the same label" in load(rows, dev=dev).validation_errors()[0]


REGRESSION, JSON_LINES = {"kind": "regression"}, {"name": "rows.jsonl"}
BAD_FILES = [
    ("txt,label\na,0\n", {}, r"rows.csv:1: no column 'text'.*Did you mean 'txt'"),
    ("text,text,label\na,b,0\n", {}, "two columns are called 'text'"),
    ("text,label\na,0\nb, c,1\n", {}, "rows.csv:3: 3 cells where line 1 has 2"),
    ("a\t0\nb\tc\t1\n", BY_NUMBER, "rows.csv:2: 3 cells where line 1 has 2"),
    ('text,label\n"a,0\nb,1\n', {}, "rows.csv:2: .*Close the row's quotes"),
    ("text,label\na,0\ncafé,1\n".encode("cp1252"), {}, "rows.csv:3: this is not utf-8.*`encoding`"),
    ("text,label\na,0\n".encode("utf-16-le"), {}, "encoding: utf-16le"),
    ("a;1,5\nb;2,5\n", BY_NUMBER, "comma or semicolon.*`separator`"),
    ("Title\na,0\nb,1\n", BY_NUMBER, "rows.csv:1: no column 1.*skip_lines"),
    (labelled(*"01" * 6), BY_NUMBER, "rows.csv:1: .*looks like a header"),
    (labelled("1", "high"), REGRESSION, "rows.csv:3: .*not a number"),
    (labelled("1", "inf"), REGRESSION, "rows.csv:3: .*not a number"),
    (
        labelled("12,5", "1"),
        REGRESSION | {"dev": labelled("1.250", "2")},
        "dev.csv:2: among decimal",
    ),
    ("id,text,label,by\n1,a,x,c\n2,b,y,c\nb,y,c\n", {}, "rows.csv:4: 3 cells"),
    ("text,label,note\na,x,\nb,y,\nWell, fine,x,\n", {}, "rows.csv:4: 4 cells"),
    ('text,label\na,x\n"b,x\nc,y\n12",y\n', {}, "rows.csv:3: a quote opens a text that"),
    ("0,1\na,x\nb,y\n", BY_NUMBER, "pandas' header"),
    (labelled("1,250", "7"), REGRESSION, "rows.csv:2: .*decimals or thousands.*`decimal"),
    (labelled("1,5", "2.5"), REGRESSION, "decimals or thousands"),
    (labelled("Good", "bad", "good"), {}, "rows.csv:4: .*differ only in case"),
    (labelled("a", "b"), {"metric": "f1"}, "`positive`: a or b"),
    (labelled("a", "b", "c"), {"metric": "f1"}, "macro_f1"),
    (labelled("spam", "ham"), {"positive": "spamm"}, "Did you mean 'spam'"),
    (labelled(*range(1001)), {}, "rows.csv:1002: .*limit is 1,000"),
    (labelled("0", "x" * 140_000), {}, "rows.csv:3: a cell is over the limit of 131,072"),
    (json.dumps({"text": "x" * 140_000, "label": 0}), JSON_LINES, "over the limit"),
    ('{"text": "a", "label": 0}\n{"text"\n', JSON_LINES, "rows.jsonl:2: not valid JSON"),
    ('{"text": "\\ud83d", "label": 0}', JSON_LINES, "surrogate"),
    ('{"text": ["a"], "label": 0}', JSON_LINES, "not one text"),
    ("[" * 100_000, JSON_LINES, "not valid JSON"),
    ("PAR1", {"name": "rows.parquet"}, "cannot be read"),
    ("text,label", {"name": "rows.xlsx"}, "cannot be read as xlsx"),
    ("text,label", {"name": "rows.csv.gz"}, "cannot be read"),
    ("text,label", {"name": "rows.xls"}, "save it as"),
    (xlsx(a=SHEET, b=SHEET), {"name": "rows.xlsx"}, "any of a, b.*`sheet`"),
    ("", {}, "is empty"),
    ("text,label\n", {}, "no row has both"),
]


@pytest.mark.parametrize(
    ("content", "options", "message"), BAD_FILES, ids=[e[2] for e in BAD_FILES]
)
def test_bad_files_name_the_line_and_the_cause(load, content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


def test_a_gzip_bomb_is_refused_before_it_is_held(load, monkeypatch):
    monkeypatch.setattr("mtmodel.tables.files.MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        load(gzip.compress(b"a" * 100_000), "rows.csv.gz")


@pytest.fixture
def split(tmp_path):
    """Tasks of one file with no dev file; for each, the lines that went to dev."""

    def read(rows=600, **tasks):
        lines = [f"s{n % 250},body {n % 300},u{n % 50},{n % 2},{n % 3}" for n in range(rows)]
        (tmp_path / "all.csv").write_text("\n".join(["subject,body,user,a,b", *lines]))
        base = {"kind": "classification", "train": "all.csv", "label": "a", "text": "body"}
        specs = {name: TaskSpec(**base | keys) for name, keys in tasks.items()}
        return [load_task(name, specs, tmp_path) for name in specs]

    return read


def test_with_no_dev_file_a_text_is_on_one_side_and_later_rows_move_none(split):
    (few,), (many,) = split(200, task={}), split(task={})
    assert 0.05 < len(many.dev) / 600 < 0.15 and len(many.train) + len(many.dev) == 600
    assert not set(many.train.texts[0]) & set(many.dev.texts[0])
    assert few.dev.lines.tolist() == [line for line in many.dev.lines if line <= 201]


@pytest.mark.parametrize(
    "other", [{"text": "subject"}, {"text": [["subject", "body"]]}, {"group": "user"}]
)
def test_tasks_that_share_a_file_share_its_split(split, other):
    first, second = split(250, first={}, second=other | {"label": "b"})
    assert first.dev.lines.tolist() == second.dev.lines.tolist()
    assert np.array_equal(first.dev.blocks, second.dev.blocks)


def test_a_split_by_whole_rows_that_would_part_equal_texts_is_refused(split):
    with pytest.raises(InputError, match=r"would be in train too.*`group`"):
        split(first={}, second={"text": "subject"})


def test_a_group_stays_together(split):
    (task,) = split(task={"group": "user", "dev_share": 0.3})
    assert not set(task.train.lines % 50) & set(task.dev.lines % 50)


@pytest.mark.parametrize("other", [{"dev": "all.csv"}, {"dev_share": 0.2}, {"group": "subject"}])
def test_tasks_that_would_split_a_shared_file_differently_are_refused(split, other):
    with pytest.raises(InputError, match="first and second share all"):
        split(first={"group": "user"}, second=other)


def test_the_sample_has_hundreds_of_distinct_rows_for_each_task():
    task_set = read_task_set(shipped.TASK_SETS / "sample.yaml", None)
    for task in task_set.load(task_set.specs).values():
        assert len(task.train) >= 300 and len(task.dev) >= 100
        texts = Counter(text for column in task.train.texts + task.dev.texts for text in column)
        assert texts.most_common(1)[0][1] == 1
