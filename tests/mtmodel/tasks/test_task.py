from collections import Counter

import pytest
from data_files import (
    SHEET,
    labelled,
    xlsx,
)

from orchestrator.spec import shipped
from orchestrator.spec.task_set import read_task_set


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


def test_the_sample_has_hundreds_of_distinct_rows_for_each_task():
    task_set = read_task_set(shipped.TASK_SETS / "sample.yaml", None)
    for task in task_set.load(task_set.specs).values():
        assert len(task.train) >= 300 and len(task.dev) >= 100
        texts = Counter(text for column in task.train.texts + task.dev.texts for text in column)
        assert texts.most_common(1)[0][1] == 1
