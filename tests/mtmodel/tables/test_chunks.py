import csv
import gzip
import io
import json
import tracemalloc

import pytest
from data_files import (
    parquet,
    xlsx,
)

from mtmodel.common.errors import InputError
from mtmodel.tables.options import DataFile
from mtmodel.tables.table import read_chunks


@pytest.fixture
def read(tmp_path):
    def chunks(content, name="rows.csv", column="text", **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        tables = read_chunks(DataFile(file=name, **keys), tmp_path, [column])
        return [text for table in tables for text in table.columns[column]]

    return chunks


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('text\ngood\n""\ntext\n', {}),
        ("text\ngood\n\ntext\n\n", {}),
        ("good\n \ntext\n", {"column": 0}),
        ("Reviews\n\nid,text\n1,good\n\n,\n3,text\n", {}),
        ("id\ttext\n1\tgood\n2\t\nid\ttext\n", {}),
        ('{"text": "good"}\n\n{}\n{"text": "text"}\n', {"name": "rows.jsonl"}),
        (gzip.compress(b'text\ngood\n""\ntext\n'), {"name": "rows.csv.gz"}),
        (parquet([{"text": text} for text in ("good", None, "text")]), {"name": "rows.parquet"}),
        (xlsx(rows=[["id", "text"], [1, "good"], [], [3, "text"], [" "]]), {"name": "rows.xlsx"}),
    ],
    ids=range(9),
)
def test_each_row_gives_one_row_also_an_empty_one(read, content, options):
    assert read(content, **options) == ["good", "", "text"]


def test_an_empty_last_row_counts_and_a_header_alone_gives_no_row(read):
    assert (read('text\ngood\n""\n'), read("text\n")) == (["good", ""], [])


@pytest.mark.parametrize(
    "lines",
    [
        ["id,text", "1,{}", "2,{}", "3,{}", "4,{}"],
        ["id, text", "1, {}", "2, {}", "3, {}", "4, {}"],
        ["text,label", "{},", "{},", "{},", "{},"],
        ["id;text;by", "1;{};a", "2;{};", "3;{};c", "4;{};d"],
        ["text", "{}", "{}", "{}", "{}"],
    ],
)
def test_stray_quotes_swallow_no_unlabelled_rows(read, lines):
    texts = ['"great film', "boring", 'screen is 5"', "fine"]
    content = "\n".join(lines).format(*texts)
    with pytest.raises(InputError, match=r"rows\.csv:2: a quote opens.*`quoting: none`"):
        read(content)
    assert read(content, quoting="none") == texts


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv.gz", "rows.jsonl", "rows.parquet"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr("mtmodel.tables.table.CHUNK_CHARACTERS", 50_000)
    monkeypatch.setattr("mtmodel.tables.files._CHUNK_BYTES", 50_000)
    rows = [{"id": n, "text": f'"{n}" ' + "word " * 200} for n in range(4000)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if "tsv" in name else ",")
    writer.writerows([rows[0], *(row.values() for row in rows)])
    content = "\n".join(map(json.dumps, rows)) if "json" in name else text.getvalue()
    content = parquet(rows) if "parquet" in name else content.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    wanted = iter(rows)
    tracemalloc.start()
    try:
        for table in read_chunks(DataFile(file=name), tmp_path, ["text"], optional=["id"]):
            for number, found in zip(table.columns["id"], table.columns["text"], strict=True):
                row = next(wanted)
                assert (number, found) == (str(row["id"]), row["text"].strip())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert next(wanted, None) is None
    assert peak < 1_000_000  # the texts are 4 MB
