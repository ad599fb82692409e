import csv
import gzip
import json

import pytest
from data_files import (
    BY_NUMBER,
    COLUMNS,
    RECORDS,
    SHEET,
    TEXTS,
    labelled,
    parquet,
    separated,
    xlsx,
)

from mtmodel.common.errors import InputError
from mtmodel.tables.options import DataFile
from mtmodel.tables.table import open_grid, read_table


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


def test_one_text_on_each_line_keeps_its_commas(tmp_path):
    (tmp_path / "texts.txt").write_text("Good, really\nBad, awful\nfine\n")
    table = read_table(DataFile(file="texts.txt"), tmp_path, [0])
    assert table.columns[0] == ["Good, really", "Bad, awful", "fine"]


@pytest.mark.parametrize(
    "notes", [[["Exported on Monday"]] * 9, [["Source", "the shop"], ["Date", "May"]]]
)
def test_with_no_columns_asked_for_the_one_sheet_with_a_table_opens(tmp_path, notes):
    file = tmp_path / "rows.xlsx"
    file.write_bytes(xlsx(notes=notes, rows=SHEET, empty=[]))
    grid = open_grid(DataFile(file=file.name), str(file), [])
    assert [cells for _, cells in grid.rows] == SHEET
    file.write_bytes(xlsx(notes=notes, rows=SHEET, more=SHEET[:4]))
    with pytest.raises(InputError, match=r"any of rows, more could be meant.*`sheet`"):
        open_grid(DataFile(file=file.name), str(file), [])


def test_a_bad_byte_far_into_a_file_is_named_by_its_line(load):
    with pytest.raises(InputError, match=r"rows\.csv:5002: this is not utf-8"):
        load(labelled(*"ab" * 2500, "café").encode("cp1252"))
