"""Small data files in each format."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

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


def parquet(records=RECORDS, **features):
    """`features` are as the `datasets` library describes columns."""
    sink, table = io.BytesIO(), pa.Table.from_pylist(records)
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(described if features else None), sink)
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


def labelled(*labels, separator=";"):
    return "".join(f"{a}{separator}{b}\n" for a, b in [("text", "label"), *enumerate(labels)])


def class_label(*names):
    return {"_type": "ClassLabel", "names": names}


def records(*labels):
    return [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)]
