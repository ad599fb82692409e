import numpy as np
import pytest

from mtmodel.common.errors import InputError
from mtmodel.tasks.overlap import hash_of
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task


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


@pytest.fixture
def pairs(tmp_path):
    """Tasks of one file of pairs. The second label column is empty in every third row."""

    def read(rows, **tasks):
        lines = [f"{a},{b},{n % 2},{n % 3 or ''}" for n, (a, b) in enumerate(rows)]
        (tmp_path / "pairs.csv").write_text("\n".join(["a,b,label,sparse", *lines]))
        base = {"kind": "classification", "train": "pairs.csv", "label": "label", "text": [*"ab"]}
        specs = {name: TaskSpec(**base | keys) for name, keys in (tasks or {"task": {}}).items()}
        return [load_task(name, specs, tmp_path) for name in specs]

    return read


def texts_of(split):
    return {text.lower() for column in split.texts for text in column}


ANSWERS = [(f"q{n // 10}", f"answer {n}") for n in range(1200)]
CHAINS = [(f"t{n}", f"T{n + 1}") for n in range(1500) if n % 5]
SINGLES = [(f"left {n}", f"right {n}") for n in range(1200)]


@pytest.mark.parametrize("rows", [ANSWERS, [row[::-1] for row in ANSWERS], CHAINS])
def test_pairs_that_share_a_text_stay_on_one_side_and_in_one_block(pairs, rows):
    (task,) = pairs(rows)
    assert 0.04 < len(task.dev) / 1200 < 0.16 and len(task.train) + len(task.dev) == 1200
    assert not texts_of(task.train) & texts_of(task.dev)
    for dev in task.dev, pairs(rows, task={"dev": "pairs.csv"})[0].dev:
        placed = {(t.lower(), b) for own in dev.texts for t, b in zip(own, dev.blocks, strict=True)}
        assert len(placed) == len(texts_of(dev))


def test_pairs_that_share_no_text_are_split_by_their_own_hash(pairs):
    (task,) = pairs(SINGLES)
    assert [*zip(*task.dev.texts, strict=True)] == [r for r in SINGLES if hash_of(r) < 0.1 * 2**64]


@pytest.mark.parametrize("prompts", [1, 4])
def test_a_fixed_prompt_ties_no_rows_but_the_text_beside_it_does(pairs, prompts):
    (task,) = pairs([(f"prompt {n % prompts}", f"text {n // 2}") for n in range(1200)])
    assert 0.06 < len(task.dev) / 1200 < 0.14
    assert texts_of(task.train) & texts_of(task.dev) == {f"prompt {n}" for n in range(prompts)}


def test_a_chain_too_long_for_dev_stays_in_train_and_dev_keeps_its_share(pairs):
    (task,) = pairs([(f"t{n}", f"t{n + 1}") for n in range(800)] + SINGLES)
    assert task.dev.lines.min() > 801 and 0.08 < len(task.dev) / 2000 < 0.12
    assert "chain 800 rows together" in task.train.source.remarks[0]


def test_one_question_with_many_answers_among_others_is_no_prompt(pairs):
    (task,) = pairs([("popular", f"reply {n}") for n in range(200)] + ANSWERS)
    assert not texts_of(task.train) & texts_of(task.dev)


def test_a_chain_through_most_rows_is_refused_until_a_group_is_given(pairs):
    rows = [(f"q{n // 30}", f"d{n % 30}") for n in range(1800)]
    with pytest.raises(InputError, match=r"chain 100% of the rows.*`group`.*: a or b"):
        pairs(rows)
    (task,) = pairs(rows, task={"group": "a"})
    assert not {*task.train.texts[0]} & {*task.dev.texts[0]}


def test_tasks_that_label_other_rows_of_a_file_of_pairs_share_its_split(pairs):
    whole, sparse, single = pairs(
        CHAINS, whole={}, sparse={"label": "sparse"}, single={"text": "b"}
    )
    assert whole.dev.lines.tolist() == single.dev.lines.tolist()
    assert {*sparse.dev.lines} == {line for line in whole.dev.lines if (line - 2) % 3}
    assert not texts_of(whole.train) & texts_of(sparse.dev)
    some = {"train": {"file": "pairs.csv", "where": {"sparse": 1}}}
    with pytest.raises(InputError, match="but not all its rows"):
        pairs(CHAINS, whole={}, some=some)
