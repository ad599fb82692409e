import pytest

from mtmodel.common.errors import InputError


@pytest.mark.parametrize("closing", ["", '"'])
def test_an_unmatched_quote_in_a_tsv_swallows_no_row(load, closing):
    texts = ["one", '"two', "three", f"four{closing}", "five", "six"]
    task = load("text\tlabel\n" + "".join(f"{text}\t{n % 2}\n" for n, text in enumerate(texts)))
    assert task.train.texts == [texts]
    assert task.train.source.dialect == "tab-separated, quotes are text"


def test_a_quoted_text_beside_a_bare_quote_keeps_its_quotes(load):
    assert load('text\tlabel\n"Hi"\t0\n5" nail\t1\n').train.texts == [['"Hi"', '5" nail']]
    assert load('text\tlabel\n"Hi"\t0\nb\t1\n', quoting="none").train.texts == [['"Hi"', "b"]]


def test_a_quoted_tsv_may_have_tabs_and_line_breaks_in_a_text(load):
    task = load('label\ttext\nbug\t"Steps:\n\tclick"\nok\t"say ""hi"""\n')
    assert task.train.texts == [["Steps:\n\tclick", 'say "hi"']]


def test_rows_with_more_cells_at_their_end_are_kept_and_named(load):
    rows = [f"{n / 4}\tone {n}\ttwo {n}" + "\tsource\turl" * (n in (3, 9, 15)) for n in range(20)]
    task = load("\n".join(rows), kind="regression", text=[1, 2], label=0)
    assert len(task.train) == 20
    assert "line 4, 10, 16" in task.train.source.remarks[0]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("closed_at", [21, 22, 120])
@pytest.mark.parametrize(
    ("kind", "label"),
    [("regression", "{n}.5"), ("classification", "c{n}"), ("multilabel", "a|b{n}")],
)
def test_stray_quotes_swallow_no_rows_in_any_kind(load, separator, closed_at, kind, label):
    texts = [f"text {n}" for n in range(300)]
    texts[20], texts[closed_at], texts[200] = '"so it starts', 'it is 5"', 'an empty "" pair'
    lines = [f"{text}{separator}{label.format(n=n)}\n" for n, text in enumerate(texts)]
    content = f"text{separator}label\n" + "".join(lines)
    with pytest.raises(InputError, match=r"rows\.csv:22: a quote opens.*`quoting: none`"):
        load(content, kind=kind)
    assert load(content, kind=kind, quoting="none").train.texts == [texts]


@pytest.mark.parametrize(
    "text",
    [
        "Dear Ann,\nthanks",
        "\nit starts on its second line",
        "Well, fine\nor not, really",
        "one\n\ntwo, three\n",
        "1,000 of\nthem\nall",
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_prose_with_line_breaks_is_one_text(load, text, order):
    rows = [("text", "label"), (f'"{text}"', "a"), ("plain", "b")]
    task = load("".join(",".join(row[::order]) + "\n" for row in rows))
    assert task.train.texts == [[text.strip(), "plain"]]


def test_among_many_texts_with_line_breaks_one_may_look_like_two_rows(load):
    content = "text,label\n" + '"one\ntwo",a\n' * 30
    assert len(load(content + '"1,000\nof them",b\n').train) == 31
    with pytest.raises(InputError, match="a quote opens"):
        load(content + '"x,a\ny,b\nz",b\n')


@pytest.mark.parametrize(
    "content",
    [
        "text,label,note\nI liked it, really,pos\nbad,neg\ngood,pos\n",
        "text,label,note\nI liked it,really,pos\nbad,neg,\ngood,pos,\n",
        "text,label,note\nIt cost 1,000,1\nbad,0\ngood,1\n",
        "text\tlabel\tnote\nI liked it\treally\tpos\nbad\tneg\t\ngood\tpos\tsure\n",
    ],
)
def test_a_label_that_a_stray_separator_has_shifted_is_refused(load, content):
    with pytest.raises(InputError, match=r"rows\.csv:2: .*shifted.*`quoting: csv`"):
        load(content)
    assert len(load(content, quoting="csv").train) == 3


def test_a_second_column_of_labels_is_no_shift(load):
    task = load("text,label,second\na,rare,pos\nb,neg,neg\nc,pos,\n")
    assert task.labels.classes == ("neg", "pos", "rare")
