import json

import numpy as np
import pytest
from data_files import (
    class_label,
    labelled,
    parquet,
    records,
    xlsx,
)

from mtmodel.common.errors import InputError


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


def label_rows(task):
    return [task.kind.spell(task.labels.classes, split.targets) for split in task.splits.values()]


def quoted(*cells):
    return labelled(*('"{}"'.format(cell.replace('"', '""')) for cell in cells), separator=",")


@pytest.mark.parametrize(
    "cells",
    [
        ("('joy', 'anger')", "('joy',)", "()"),
        ("(joy, anger)", "(joy,)", "()"),
        ("[joy, anger]", "[joy]", "[]"),
        ("['joy'\n 'anger']", "['joy']", "[]"),
        ("'joy', 'anger'", "'joy'", "[]"),
        ("frozenset({'joy', 'anger'})", "frozenset({'joy'})", "frozenset()"),
        ("array(['joy', 'anger'], dtype='<U5')", "array(['joy'], dtype=object)", "array([])"),
        ("[np.str_('joy'), np.str_('anger')]", "[np.str_('joy'), nan]", "[]"),
        ("Index(['joy', 'anger'], dtype='object')", "Index(['joy'], dtype='str')", "Index([])"),
        ("{'joy': 1, 'anger': 1}", "{'joy': 1, 'anger': 0}", "{}"),
        ('{"joy": true, "anger": 1.0}', "{'joy': np.True_, 'anger': False}", "{'joy': 0}"),
    ],
)
def test_lists_of_labels_as_python_numpy_and_pandas_print_them(load, cells):
    task = load(quoted(*cells, "nan", "", "#N/A", "[None]"), kind="multilabel")
    assert label_rows(task)[0] == [["anger", "joy"], ["joy"], []]
    assert len(task.train.source.skipped_lines) == 4


@pytest.mark.parametrize(
    "spell",
    [
        lambda marks: ",".join(map(str, marks)),
        lambda marks: " ".join(map(str, marks)),
        lambda marks: str(tuple(marks)),
        lambda marks: str([bool(mark) for mark in marks]),
        lambda marks: str(np.array(marks)),
        lambda marks: str(np.array(marks, float)),
        lambda marks: str(np.array(marks, bool)),
        lambda marks: repr(np.array(marks, np.float32)),
        lambda marks: str(list(np.array(marks))),
        lambda marks: str(list(np.array(marks, bool))),
        lambda marks: f"tensor({[float(mark) for mark in marks]})",
    ],
)
def test_multi_hot_cells_in_any_spelling(load, spell):
    task = load(quoted(*map(spell, [[1, 0, 0], [0, 1, 1], [0, 0, 0]]), ""), kind="multilabel")
    assert label_rows(task)[0] == [["0"], ["1", "2"], []]


@pytest.mark.parametrize(
    ("cells", "rows"),
    [
        ([[True, False, False], [False, True, True], [False] * 3], [["0"], ["1", "2"], []]),
        ([{"a": 1, "b": 0}, {"a": 0, "b": 1}, {"a": 0, "b": 0}], [["a"], ["b"], []]),
        ([[0, 1], [1], [2]], [["0", "1"], ["1"], ["2"]]),
        ([["it's", 'a "b", c'], ["é\\"]], [['a "b", c', "it's"], ["é\\"]]),
    ],
)
def test_json_parquet_and_python_spell_the_same_labels(load, cells, rows):
    for content, name in [
        ("\n".join(map(json.dumps, records(*cells))), "rows.jsonl"),
        (parquet(records(*cells)), "rows.parquet"),
        (quoted(*map(repr, cells)), "rows.csv"),
    ]:
        assert label_rows(load(content, name, kind="multilabel"))[0] == rows


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("['a']", "['a', 'b"), "not a whole, flat list"),
        (("['a']", "[['a'], ['b']]"), "not a whole, flat list"),
        (("[0 1 0]", "[0 1 ... 0]"), "not a whole, flat list"),
        (("{'a': 1}", "{a: 1}"), "not a whole, flat list"),
        (("[1, 0, 0]", "[0, 1]"), "2 values where .*csv:2 has 3"),
        (("[1, 0]", "[0.2, 0.8]"), "has '0.2', not 1 or 0"),
        (("[1, 0, 0]", "[-1, -1, -1]"), "has '-1', not 1 or 0.*`skip_labels`"),
        (("{'a': 1}", "{'a': 0.7}"), "has '0.7', not 1 or 0"),
    ],
)
def test_unclear_lists_of_labels_are_refused(load, cells, message):
    with pytest.raises(InputError, match=rf"rows\.csv:3: .*{message}"):
        load(quoted(*cells), kind="multilabel")


def test_labels_may_have_brackets_of_their_own(load):
    assert load(quoted("(other)", "a (x), :)"), kind="multilabel").labels.classes == (
        "(other)",
        ":)",
        "a (x)",
    )
    task = load(quoted("'90s|[b] c", "d"), kind="multilabel", label_separator="|")
    assert task.labels.classes == ("'90s", "[b] c", "d")


def test_a_blank_row_is_unlabelled_among_columns_that_spell_their_zeros(load):
    keys = {"kind": "multilabel", "label": ["a", "b"]}
    task = load("text,a,b\nu,1,0\nv,,\nw,0,0\nx,#N/A,1\ny,,1\n", **keys)
    assert (label_rows(task)[0], task.train.source.skipped_lines) == ([["a"], [], ["b"]], [3, 5])
    assert label_rows(load("text,a,b\nu,x,\nv,,\nw,,x\n", **keys))[0] == [["a"], [], ["b"]]


@pytest.mark.parametrize(
    "error", ["#N/A", "#VALUE!", "#DIV/0!", "#NV", "#¡REF!", "Err:502", "<NA>"]
)
@pytest.mark.parametrize("kind", ["classification", "multilabel"])
def test_a_spreadsheets_error_value_is_no_label(load, kind, error):
    task = load(labelled("#yes!", "neg", error), kind=kind)
    assert (task.labels.classes, task.train.source.skipped_lines) == (("#yes!", "neg"), [4])


def test_a_sheets_error_cell_is_not_a_row_to_which_no_label_applies(load):
    sheet = xlsx(rows=[["text", "label"], ["u", "a"], ["v", "#REF!"], ["w", None]])
    assert label_rows(load(sheet, "rows.xlsx", kind="multilabel"))[0] == [["a"], []]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("classification", ["0", "-1.0", "1", "-"]),
        ("regression", ["0", "-1", "1", "-"]),
        ("multilabel", ["[1, 0, 0]", "[-1, -1, -1]", "[0, 1, 0]", "-"]),
        ("multilabel", ["a", "-1", "b", "-"]),
    ],
)
def test_skip_labels_are_skipped_and_counted(load, kind, cells):
    task = load(labelled(*cells), kind=kind, skip_labels=[-1, "-"])
    assert (task.train.lines.tolist(), task.train.source.skipped_lines) == ([2, 4], [3, 5])


def test_parquets_classes_are_matched_by_name_and_minus_one_is_no_label(load, tmp_path):
    (tmp_path / "b.parquet").write_bytes(parquet(records(1, 0), label=class_label("same", "other")))
    content = parquet(records(1, -1, 0), label=class_label("other", "same"))
    task = load(content, "a.parquet", test="b.parquet")
    assert label_rows(task) == [["same", "other"], ["same", "other"], ["other", "same"]]
    assert (task.train.source.skipped_lines, task.labels.has_positive) == ([2], True)


def test_parquets_names_keep_the_numbers_order_and_so_the_fingerprint(load):
    content = parquet(records(0, 2, -1, 1), label=class_label("low", "mid", "high"))
    named, plain = load(content, "a.parquet"), load(parquet(records(0, 2, None, 1)), "b.parquet")
    assert (named.labels.classes, named.labels.are_ordered) == (("low", "mid", "high"), True)
    assert named.fingerprint == plain.fingerprint
    assert load(content, "a.parquet", kind="regression").train.targets.tolist() == [0, 2, 1]
    by_number = load(parquet(records(2, 1, 0)), "b.parquet", test="a.parquet")
    assert by_number.test.targets.tolist() == [0, 2, 1]


def test_a_class_that_is_called_positive_is_positive_whatever_its_number(load):
    content = parquet(records(0, 1), label=class_label("positive", "negative"))
    assert load(content, "a.parquet", metric="f1").labels.classes == ("negative", "positive")


@pytest.mark.parametrize("wrap", [lambda one: [one], lambda one: {"_type": "List", "feature": one}])
def test_parquets_lists_of_named_classes(load, wrap):
    label = wrap(class_label("joy", "anger"))
    task = load(parquet(records([0, 1], [-1], [1, 0]), label=label), "a.parquet", kind="multilabel")
    assert label_rows(task)[0] == [["joy", "anger"], ["joy", "anger"]]
    with pytest.raises(InputError, match=r"a\.parquet:2: .*classes 0 to 1, and none for '2'"):
        load(parquet(records([0], [2]), label=label), "a.parquet", kind="multilabel")
