import pytest

from mtmodel.common.errors import InputError
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task


def rows(numbers, text="film {}"):
    return "text,label\n" + "".join(f"{text.format(n)},{n % 2}\n" for n in numbers)


@pytest.mark.parametrize(("shared", "is_refused"), [(5, False), (6, True)])
def test_above_a_twentieth_in_train_the_task_must_say_what_to_do(load, shared, is_refused):
    train, dev = rows(range(100)), rows(range(100 - shared, 200 - shared), "FILM  {}")
    task, kept, dropped = (load(train, dev=dev, overlap=each) for each in (None, "keep", "drop"))
    errors = task.validation_errors()
    assert ["6 of its 100 rows" in e and "`overlap: drop`" in e for e in errors] == [
        True
    ] * is_refused
    assert (kept.fingerprint, kept.dev.overlap) == (task.fingerprint, shared)
    assert (len(dropped.dev), dropped.dev.overlap) == (100 - shared, 0)
    assert f"dropped {shared} of 100 rows" in dropped.dev.source.remarks[0]
    assert kept.validation_errors() == dropped.validation_errors() == []


def test_a_test_file_within_a_train_file_that_is_split_overlaps_whole(tmp_path):
    (tmp_path / "all.csv").write_text(rows(range(200)))
    (tmp_path / "test.csv").write_text(rows(range(100)))
    keys = {"kind": "regression", "text": "text", "label": "label", "train": "all.csv"}
    task = load_task("task", {"task": TaskSpec(**keys, test="test.csv")}, tmp_path)
    assert (task.dev.overlap, task.test.overlap, len(task.validation_errors())) == (0, 100, 1)
    with pytest.raises(InputError, match="leaves none"):
        load_task("task", {"task": TaskSpec(**keys, test="test.csv", overlap="drop")}, tmp_path)


def test_a_pairs_input_is_both_its_texts_in_either_order(load):
    task = load("a,b,label\nu,v,0\nw,x,1\n", dev="a,b,label\nv,u,0\nu,x,1\n", text=["a", "b"])
    assert task.dev.overlap == 1
