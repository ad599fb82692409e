"""`mtsweep init` drafts tagging, ranking and masked LM, on generated rows."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from every_kind import conll, filler, sentence
from ruamel.yaml import YAML

from orchestrator.cli import main
from orchestrator.spec.task_set import read_task_set

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


def drafted():
    """The folder's tasks, which `check` takes as they are."""
    assert main(["init", ".", "data"]) == 0
    assert "will refuse" not in Path("tasks.yaml").read_text()
    task_set = read_task_set(Path("tasks.yaml"), None)
    loaded = task_set.load(task_set.specs)
    assert not any(task.validation_errors() for task in loaded.values())
    return YAML(typ="safe", pure=True).load(Path("tasks.yaml")), loaded


def sentences(seed=0, count=150):
    random = np.random.default_rng(seed)
    return [[*sentence(random), (f"no{seed}x{n}", "O")] for n in range(count)]


def write(name, columns, header=True):
    path, rows = Path("data", name), [*zip(*columns.values(), strict=True)]
    if name.endswith(".parquet"):
        pq.write_table(pa.table(columns), path)
    elif name.endswith(".jsonl"):
        path.write_text(
            "".join(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows)
        )
    else:
        with path.open("w", newline="") as file:
            writer = csv.writer(file, delimiter="," if name.endswith(".csv") else "\t")
            writer.writerows([list(columns)] * header + rows)


def part_of_speech(word):
    return ("NN", "VB", "DT")[len(word) % 3]


def word_lines(line, seed=0):
    def lines(own):
        for at, (word, tag) in enumerate(own, 1):
            cells = {"word": word, "tag": tag, "pos": part_of_speech(word), "lemma": word[:4]}
            yield line.format(at=at, head=at - 1 and 1, doc=len(own), **cells) + "\n"

    return "".join("".join(lines(own)) + "\n" for own in sentences(seed))


@pytest.mark.parametrize(
    ("line", "text", "labels"),
    [
        ("{word}\t{tag}", 0, [1]),
        ("{tag} {word}", 1, [0]),
        ("{at}\t{word}\t{tag}", 1, [2]),
        ("{word} {pos} I-NP {tag}", 0, [1, 3]),
        ("doc{doc} {at} {lemma} {word} {head} _ {tag}", 3, [6]),
    ],
)
def test_conll_columns_in_any_order(line, text, labels):
    Path("data/train.txt").write_text(word_lines(line))
    found = [(task["kind"], task["text"], task["label"]) for task in drafted()[0].values()]
    assert found == [("tagging", text, label) for label in labels]


@pytest.mark.parametrize(
    "files",
    [
        ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
        ("eng.train", "eng.testa", "eng.testb"),
        ("train.txt", "valid.txt", "test.txt"),
        ("train.tsv", "dev.tsv", "test.tsv"),
        ("train", "dev", "test"),
    ],
)
def test_conll_splits_under_any_name(files):
    for seed, name in enumerate(files):
        Path("data", name).write_text("-DOCSTART- O\n\n" + word_lines("{word} {tag}", seed))
    Path("data/train.py").write_text("import os\n\nprint(os.name)\n")
    Path("data/test.bin").write_bytes(bytes(range(256)))
    (task,) = drafted()[0].values()
    assert [task[split] for split in ("train", "dev", "test")] == [f"data/{e}" for e in files]


@pytest.mark.parametrize("line", ["{word}", "{word} O"])
def test_a_test_file_with_no_tags_is_left_out(line):
    Path("data/train.txt").write_text(word_lines("{word} {tag}"))
    Path("data/test.txt").write_text(word_lines(line, 1))
    (task,) = drafted()[0].values()
    assert "test" not in task


def test_a_header_is_no_word():
    Path("data/a.tsv").write_text("word\tpos\n" + word_lines("{word}\t{pos}"))
    assert drafted()[1]["a"].labels.classes == ("DT", "NN", "VB")


def test_a_table_of_single_words_is_not_conll():
    write("a.tsv", {0: [f"kettle{n}" for n in range(150)], 1: ["O", "B", "I"] * 50}, header=False)
    assert drafted()[0]["a"]["kind"] == "classification"


@pytest.mark.parametrize(("tags", "label"), [("{pos}\t{tag}", "UPOS"), ("_\t{pos}", "XPOS")])
def test_conllu(tags, label):
    text = word_lines("{at}\t{word}\t{lemma}\t" + tags + "\t_\t{head}\tdep\t_\t_")
    Path("data/a-train.conllu").write_text(text.replace("\tNN\t", "\t_\t", 1))
    tasks, loaded = drafted()
    assert [(task["text"], task["label"]) for task in tasks.values()] == [("FORM", label)]
    assert loaded["a"].labels.classes == ("DT", "NN", "VB")


def lists():
    words, tags = ([[pair[at] for pair in own] for own in sentences()] for at in (0, 1))
    return {"tokens": words, "ner_tags": tags}


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv", "tsv"])
def test_lists_give_a_task_for_each_tag_column_and_one_for_the_sentence(ending):
    columns = lists()
    columns["pos"] = [[*map(part_of_speech, own)] for own in columns["tokens"]]
    columns["lemmas"] = [[word[:4] for word in own] for own in columns["tokens"]]
    if ending == "tsv":
        columns = {name: [*map(" ".join, own)] for name, own in columns.items()}
    write(
        f"a.{ending}", columns | {"intent": ["ask", "tell"] * 75, "lang": ["en", "de", "fr"] * 50}
    )
    tasks, loaded = drafted()
    kinds = {name: task["kind"] for name, task in tasks.items()}
    assert kinds == {"a_ner_tags": "tagging", "a_pos": "tagging", "a_intent": "classification"}
    # Else one task would train on another's dev sentences.
    assert loaded["a_intent"].dev.texts == loaded["a_ner_tags"].dev.texts


@pytest.mark.parametrize("has_names", [True, False])
def test_numbered_tags(has_names):
    columns = lists()
    columns["ner_tags"] = [[*map(TAGS.index, own)] for own in columns["ner_tags"]]
    features = {"ner_tags": {"feature": {"_type": "ClassLabel", "names": TAGS}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata if has_names else None), "data/a.parquet")
    assert drafted()[1]["a"].spec.metric == ("span_f1" if has_names else "accuracy")
    assert ("tag_names" in Path("tasks.yaml").read_text()) != has_names


def test_pairs_of_equal_length_are_not_tags():
    words = lists()["tokens"]
    pair = {
        f"sentence{n}": [" ".join(own[::step]) for own in words] for n, step in ((1, 1), (2, -1))
    }
    write("a.csv", pair | {"label": [0, 1] * 75})
    assert drafted()[0]["a"]["kind"] == "classification"


def pairs(names, labels, queries=60):
    rows = [
        (f"what is thing {query} for", f"thing {query} is for use number {at}", label)
        for query in range(queries)
        for at, label in enumerate(labels)
    ]
    return dict(zip(names.split(), zip(*rows, strict=True), strict=True))


@pytest.mark.parametrize(
    ("names", "labels", "kind", "has_comment"),
    [
        ("qtext atext label", [1, 0, 0, 0, 0, 0], "ranking", True),
        ("question answer correct", ["yes", "no", "no", "no"], "ranking", True),
        ("query passage score", [3, 2, 1, 0, 0], "ranking", True),
        ("text1 text2 relevance", [0.5, 2.25, 1, 0, 0], "ranking", True),
        ("question answer score", [3, 2, 1, 0, 0], "classification", True),
        ("sentence1 sentence2 label", [1, 0, 0, 0, 0], "classification", True),
        ("question1 question2 is_duplicate", [1, 0, 0, 0, 0], "classification", True),
        ("question sentence label", [1, 0, 0], "classification", False),
        ("sentence1 sentence2 label", [0, 1, 2], "classification", False),
        ("premise hypothesis label", [0, 1, 2] * 3, "classification", False),
        ("query passage label", [*"abcde"], "classification", False),
    ],
)
def test_which_pairs_are_a_ranking(names, labels, kind, has_comment):
    write("a.csv", pairs(names, labels))
    task = drafted()[0]["a"]
    assert (task["kind"], task["text"]) == (kind, names.split()[:2])
    assert ("lists of candidates" in Path("tasks.yaml").read_text()) == has_comment


def test_the_query_comes_first_wherever_its_column_is():
    columns = pairs("query passage rel", [1, 0, 0, 0])
    write("a.csv", dict(reversed(columns.items())) | {"qid": [n // 4 for n in range(240)]})
    wanted = {"kind": "ranking", "text": ["query", "passage"], "label": "rel"}
    assert drafted()[0]["a"] == wanted | {"train": "data/a.csv"}


def test_an_id_parts_the_lists_of_one_question():
    columns = pairs("question answer label", [1, 0, 0, 0])
    columns |= {"question": ["which is the best one"] * 240, "qid": [n // 4 for n in range(240)]}
    write("a.csv", columns)
    task = drafted()[0]["a"]
    assert (task["kind"], task["group"]) == ("ranking", "qid")


def prose(seed=0, count=150):
    random = np.random.default_rng(seed)
    return [
        ", ".join(" ".join(filler(random, 4)) for _ in range(1 + n % 3)) + ' "so.' * (n % 7 == 0)
        for n in range(count)
    ]


def write_labelled():
    write("mood_train.csv", {"text": prose(1), "label": [0, 1] * 75})


@pytest.mark.parametrize("name", ["corpus.txt", "corpus.csv", "corpus.jsonl", "corpus.parquet"])
def test_unlabelled_text_is_for_masked_lm(name):
    write_labelled()
    write("dev.csv", {"text": prose(2), "label": [0, 1] * 75})
    if name.endswith(".txt"):
        Path("data", name).write_text("\n\n".join(prose()))
    else:
        write(name, {"id": range(150), "text": prose()})
    tasks, loaded = drafted()
    assert [(name, task["kind"]) for name, task in tasks.items()][1:] == [("corpus", "mlm")]
    assert tasks["mood"]["dev"] == "data/dev.csv"
    assert {*loaded["corpus"].train.texts[0], *loaded["corpus"].dev.texts[0]} == {*prose()}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("mood_test.txt", prose()),
        ("other/test.txt", prose()),
        ("to_predict.txt", prose()),
        ("notes.txt", prose(count=20)),
        ("terms.txt", [f"kettle{n}" for n in range(150)]),
        ("fast.txt", [f"__label__a {text}" for text in prose()]),
    ],
)
def test_text_that_is_not_for_masked_lm(name, lines):
    write_labelled()
    Path("data/other").mkdir()
    Path("data", name).write_text("\n".join(lines))
    assert [*drafted()[0]] == ["mood"]
    assert "Left out" in Path("tasks.yaml").read_text()


def test_a_labelled_table_may_be_called_txt():
    lines = (f"{text};{('joy', 'fear')[n % 2]}\n" for n, text in enumerate(prose()))
    Path("data/a.txt").write_text("".join(lines).replace('"', ""))
    assert drafted()[0]["a"]["kind"] == "classification"


def test_unlabelled_text_alone_is_refused(capsys):
    Path("data/a.txt").write_text("\n".join(prose()))
    assert main(["init", ".", "data"]) == 2
    assert "a.txt: no column looks like a label" in capsys.readouterr().err


def test_a_broken_conll_line_is_named(capsys):
    Path("data/a.conll").write_text(conll(sentences()).replace("\n", "\nlone\n", 1))
    assert main(["init", ".", "data"]) == 2
    assert "a.conll:2: 1 columns" in capsys.readouterr().err
