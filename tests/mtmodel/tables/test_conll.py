"""Sentences and their tags, however a file holds them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from every_kind import conll, sentence

from mtmodel.common.errors import InputError
from mtmodel.tables.options import DataFile
from mtmodel.tables.table import read_chunks
from mtmodel.tables.words import words_of
from mtmodel.tasks.spec import TaskSpec
from mtmodel.tasks.task import load_task

ODD = [("#tag", "O"), ('"', "O"), ("_", "B-PER"), ("#", "O"), ("NA", "O"), ("a,b", "O")]
SENTENCES = [ODD, ODD[3:], *(sentence(np.random.default_rng(seed)) for seed in range(30))]
WORDS, TAGS = ([[pair[at] for pair in own] for own in SENTENCES] for at in (0, 1))
NAMES = ["B-LOC", "B-PER", "I-LOC", "I-PER", "O"]
NUMBERS = [[NAMES.index(tag) for tag in own] for own in TAGS]
CLEAN = conll(SENTENCES)
BY_NAME = {"text": "words", "label": "tags"}


def lines(line_of, before=lambda number: ""):
    return "".join(
        before(number) + "".join(line_of(at, *pair) for at, pair in enumerate(own, 1)) + "\n"
        for number, own in enumerate(SENTENCES)
    )


def conllu_word(at, word, tag):
    line = "{}\t{}\t_\t{}" + "\t_" * 6 + "\n"
    extra = line.format(f"{at}-{at + 1}", "both", "_") if at == 1 else ""
    return extra + line.format(at, word, tag) + line.format(f"{at}.1", "none", "X") * (at == 2)


def json_lines(words, tags):
    return "".join(
        json.dumps({"words": w, "tags": t}) + "\n" for w, t in zip(words, tags, strict=True)
    )


def quoted(cell):
    return '"' + str(cell).replace('"', '""') + '"'


def sheet(as_cell):
    rows = (
        f"{quoted(as_cell(w))},{quoted(as_cell(t))}\n" for w, t in zip(WORDS, TAGS, strict=True)
    )
    return "words,tags\n" + "".join(rows)


def parquet():
    tag = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": NAMES}}
    notes = {"huggingface": json.dumps({"info": {"features": {"tags": tag}}})}
    content = pa.BufferOutputStream()
    pq.write_table(pa.table({"words": WORDS, "tags": NUMBERS}, metadata=notes), content)
    return content.getvalue().to_pybytes()


FORMS = {
    "a lone tab between sentences": ("a.annotated", CLEAN.replace("\n\n", "\n\t\n"), {}),
    "Windows": ("a.txt", ("\ufeff" + CLEAN.strip()).replace("\n", "\r\n"), {}),
    "more blank lines and tabs": (
        "a.tsv",
        "\n" + CLEAN.replace("\n", "\t\n").replace("\n\t", "\n\n"),
        {},
    ),
    "CoNLL-2003": (
        "eng.train",
        lines(
            lambda _, w, t: f"{w} NN I-NP {t}\n",
            lambda n: "-DOCSTART- -X- -X- O\n\n" * (n % 9 == 0),
        ),
        {"label": 3},
    ),
    "tags first": ("a.bio", lines(lambda _, w, t: f"{t}\t{w}\n"), {"text": 1, "label": 0}),
    "comments": (
        "a.conll",
        lines(lambda _, w, t: f"{w} _ _ {t}\n", "# id {}\tdomain=en\n".format),
        {"label": 3},
    ),
    "CoNLL-U": (
        "a.conllu",
        lines(conllu_word, "# sent_id = {}\n#\n".format),
        {"text": "FORM", "label": "upos"},
    ),
    "CoNLL-U as .txt": ("a.txt", lines(conllu_word), {"text": 1, "label": 3}),
    "JSON Lines": ("a.jsonl", json_lines(WORDS, TAGS), BY_NAME),
    "numbered tags": ("a.jsonl", json_lines(WORDS, NUMBERS), BY_NAME | {"tag_names": NAMES}),
    "Parquet": ("a.parquet", parquet(), BY_NAME),
    "pandas' lists": ("a.csv", sheet(str), BY_NAME),
    "numpy's arrays": ("a.csv", sheet(np.array), BY_NAME),
    "spaces": ("a.csv", sheet(" ".join), BY_NAME),
}


@pytest.fixture
def tagged(load):
    def read(content, name="a.conll", **keys):
        return load(content, name, **{"kind": "tagging", "text": 0, "label": 1} | keys)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_task(tagged, form):
    name, content, keys = FORMS[form]
    task, clean = tagged(content, name, **keys), tagged(CLEAN)
    assert [*map(words_of, task.train.texts[0])] == WORDS
    assert task.kind.spell(task.labels.classes, task.train.targets) == TAGS
    assert task.fingerprint == clean.fingerprint and (task.dev.blocks == clean.dev.blocks).all()
    assert (task.spec.metric_name, task.labels.scheme) == ("span_f1", "BIO")


def test_words_with_spaces_or_no_letters_keep_their_tags(tagged):
    words, tags = ["", "New York", " ", "\n"], ["O", "B-LOC", "O", "B-PER"]
    task = tagged(json_lines([words, *WORDS], [tags, *TAGS]), "a.jsonl", **BY_NAME)
    assert words_of(task.train.texts[0][0]) == words
    assert task.kind.spell(task.labels.classes, task.train.targets)[0] == tags


def test_skipped_tags_leave_single_words_unlabelled(tagged):
    task = tagged("a\tX\nb\tB-PER\n\nc\tX\n\n" + CLEAN, skip_labels=["X"])
    assert task.kind.spell(task.labels.classes, task.train.targets)[0] == [None, "B-PER"]
    assert task.train.source.skipped_lines == [4] and "X" not in task.labels.classes


def test_plain_and_numbered_tags_are_scored_by_accuracy(tagged):
    plain = tagged(CLEAN.replace("B-", "").replace("I-", ""))
    assert (plain.spec.metric_name, plain.labels.scheme) == ("accuracy", None)
    numbered = tagged(json_lines(WORDS, NUMBERS), "a.jsonl", **BY_NAME)
    assert (
        numbered.spec.metric_name == "accuracy" and "tag_names" in numbered.train.source.remarks[0]
    )


def test_tasks_on_one_column_of_lists_in_csv_share_its_split(tmp_path):
    rows = (f"{quoted(w)},{quoted(t)},{len(w) % 2}\n" for w, t in zip(WORDS, TAGS, strict=True))
    (tmp_path / "a.csv").write_text("words,tags,intent\n" + "".join(rows))
    keys = {"text": "words", "train": "a.csv", "dev_share": 0.3}
    specs = {
        "slots": TaskSpec(kind="tagging", label="tags", **keys),
        "intent": TaskSpec(kind="classification", label="intent", **keys),
    }
    slots, intent = (load_task(name, specs, tmp_path) for name in specs)
    assert slots.dev.texts == intent.dev.texts and slots.train.texts == intent.train.texts


@pytest.mark.parametrize("form", ["CoNLL-2003", "CoNLL-U", "JSON Lines", "pandas' lists"])
def test_masked_lm_reads_the_words_alone_and_guesses_no_column(load, form):
    name, content, keys = FORMS[form]
    task = load(content, name, kind="mlm", text=keys.get("text", 0), label=None)
    assert task.train.texts[0] == [*map(" ".join, WORDS)]
    with pytest.raises(InputError, match="no column 'text'"):
        load(content, name, kind="mlm", text=None, label=None)


@pytest.mark.parametrize(
    "texts",
    [
        ["我住在北京", "他去了上海", "你好"],
        ["new york", "cheap flights"] * 3 + [""],
        ["a b", "", "c d", "", "e f"],
    ],
)
def test_short_raw_texts_are_not_taken_for_one_sentence(tmp_path, texts):
    (tmp_path / "a.txt").write_text("\n".join(texts) + "\n")
    (table,) = read_chunks(DataFile(file="a.txt"), tmp_path, [0], layout="words")
    assert table.columns[0] == texts


def test_tags_that_tag_names_leaves_out_are_classes_too(tagged):
    assert {*tagged(CLEAN, tag_names=["O", "B-PER"]).labels.classes} == {*NAMES}


def test_other_kinds_take_a_list_of_words_as_one_text(load):
    rows = [{"text": own, "label": at % 2} for at, own in enumerate([["100 000", "euros"], *WORDS])]
    task = load("\n".join(map(json.dumps, rows)), "a.jsonl")
    assert task.train.texts[0] == ["100 000 euros", *map(" ".join, WORDS)]


def test_a_plain_file_has_a_text_on_each_line_whatever_its_commas_and_quotes(load):
    texts = ['"Well, no', "a,b\tc", 'he said." Then', "x,y"]
    task = load("\n\n".join(texts), "a.txt", kind="mlm", text=None, label=None)
    assert task.train.texts[0] == texts and task.train.lines.tolist() == [1, 3, 5, 7]
    assert not task.train.source.skipped


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("a.conll", "a\tO\nb\n\n" + CLEAN, {}, "a.conll:2: 1 columns where other words have 2"),
        ("a.conll", "New York B-LOC\n\n" + CLEAN.replace("\t", " "), {}, "a.conll:1: 3 columns"),
        ("a.conll", CLEAN + "a\t0\n", {}, r"a.conll:\d+: this sentence has the tag '0'"),
        ("a.conll", CLEAN, {"label": 2}, "a.conll:1: "),
        ("a.conll", CLEAN, {"text": [0, 2]}, "takes one column"),
        ("a.conllu", lines(conllu_word), {"text": "FORM", "label": "POS"}, "Choose from: FORM"),
        ("a.jsonl", json_lines([["a"], *WORDS], [["O", "O"], *TAGS]), BY_NAME, ":1: 1 words and 2"),
        ("a.jsonl", json_lines(WORDS, NUMBERS), BY_NAME | {"tag_names": NAMES[:4]}, "'4' has none"),
        ("a.csv", "words,tags\n" + "a,O\nb,B-X\n" * 20, BY_NAME, "every sentence has one word"),
        ("a.csv", "words,tags\na b,\"['O' ... 'O']\"\n", BY_NAME, "a.csv:2: .* whole, flat list"),
    ],
)
def test_bad_files_are_named(tagged, name, content, keys, message):
    with pytest.raises((InputError, ValueError), match=message):
        tagged(content, name, **keys)


def test_one_huge_sentence_among_many_is_refused(tagged, monkeypatch):
    monkeypatch.setattr("mtmodel.tasks.tag_cells._MOST_CELLS", 3300)
    with pytest.raises(InputError, match=r"a.conll:1: a sentence of 101 words.* is 100"):
        tagged("a\tO\n" * 101 + "\n" + CLEAN)
