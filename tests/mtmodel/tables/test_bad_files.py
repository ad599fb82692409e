import gzip
import json

import pytest
from data_files import (
    BY_NUMBER,
    SHEET,
    labelled,
    xlsx,
)

from mtmodel.common.errors import InputError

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
    ('{"text": ["a b", "c d"], "label": 0}', JSON_LINES, "not one text"),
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
