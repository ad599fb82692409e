import itertools
import warnings

import numpy as np
import pytest
from seqeval import metrics, scheme

from mtmodel.tasks.tag_metrics import SPAN_F1, WORD_ACCURACY, tag_breakdown
from mtmodel.tasks.tags import NO_WORD, UNLABELLED, TagSet, best_tags, find_scheme
from mtmodel.tasks.words import word_places


def tags_with(prefixes):
    return ["O", *(f"{prefix}-{name}" for name in ("a", "b-c") for prefix in prefixes)]


def coded(tags, sentences):
    codes = dict(zip(tags, TagSet.of(tags).codes, strict=True))
    rows = np.full((len(sentences), max(map(len, sentences))), NO_WORD, np.int16)
    for row, own in zip(rows, sentences, strict=True):
        row[: len(own)] = [codes[tag] for tag in own]
    return rows


@pytest.mark.parametrize("prefixes", ["BI", "BIES", "IE", "I"])
def test_scores_equal_seqevals_on_ill_formed_tags_too(prefixes):
    random, tags = np.random.default_rng(0), tags_with(prefixes)
    true = [random.choice(tags, random.integers(1, 9)).tolist() for _ in range(300)]
    found = [
        [t if random.random() < 0.8 else str(random.choice(tags)) for t in own] for own in true
    ]
    values, targets = coded(tags, found), coded(tags, true)
    assert SPAN_F1(values, targets) == pytest.approx(metrics.f1_score(true, found), abs=1e-12)
    assert WORD_ACCURACY(values, targets) == pytest.approx(metrics.accuracy_score(true, found))
    assert abs(SPAN_F1(values, targets) - WORD_ACCURACY(values, targets)) > 0.01
    is_kept = np.arange(300) % 7 > 0
    for metric in (SPAN_F1, WORD_ACCURACY):
        sums = metric.sums(values, targets, np.arange(300) % 7, 7)
        assert metric.value(sums[1:].sum(axis=0)) == metric(values[is_kept], targets[is_kept])
    parts = tag_breakdown(TagSet.of(tags), values, targets, np.arange(300) % 7)
    report = metrics.classification_report(true, found, output_dict=True)
    for name, hits, predicted, count in zip(
        parts.classes, *parts.class_sums.sum(axis=1), strict=True
    ):
        expected = [report[name][key] for key in ("precision", "recall", "support")]
        assert [hits / predicted, hits / count, count] == pytest.approx(expected)
    assert (parts.confusion.counts.sum(axis=0)[:-1] == parts.class_sums[1].sum(axis=0)).all()
    assert (parts.confusion.counts.sum(axis=1)[:-1] == parts.class_sums[2].sum(axis=0)).all()


def test_unlabelled_words_count_neither_way():
    tags = tags_with("BI")
    targets = coded(tags, [["B-a", "O", "O"]])
    targets[0, 2] = UNLABELLED
    values = coded(tags, [["B-a", "O", "B-a"]])
    assert SPAN_F1(values, targets) == WORD_ACCURACY(values, targets) == 1


def test_the_constant_guesses():
    targets = coded(tags_with("BI"), [["B-a", "O", "O"], ["O"]])
    assert (SPAN_F1.baseline(targets), WORD_ACCURACY.baseline(targets)) == (0, 0.75)


SCHEMES = {
    "BIO": ("BI", "B-a I-a O B-a B-a", scheme.IOB2),
    "IOB1": ("BI", "I-a I-a O I-a B-a", None),
    "BIOES": ("BIES", "B-a E-a O S-a S-a", scheme.IOBES),
    "IOE": ("IE", "I-a E-a O E-a E-a", scheme.IOE2),
}


def is_valid(tags, strict):
    if strict is None:
        return all(
            t[0] != "B" or before[1:] == t[1:] for before, t in itertools.pairwise(["O", *tags])
        )
    with warnings.catch_warnings(action="ignore"):
        spans = scheme.Entities([[*tags]], strict).entities[0]
    return sum(span.end - span.start for span in spans) == sum(tag != "O" for tag in tags)


@pytest.mark.parametrize("name", SCHEMES)
def test_decoding_gives_the_likeliest_valid_tags(name):
    prefixes, example, strict = SCHEMES[name]
    tags, random = tags_with(prefixes), np.random.default_rng(1)
    assert find_scheme(coded(tags, [example.split()])[0], np.array([5])) == name
    lengths = np.array([3, 0, 1, 2, 3, 3, 2, 3, 0])
    logs = random.normal(size=(lengths.sum(), len(tags)))
    found = best_tags(logs, lengths, TagSet.of(tags), name)
    assert (found != logs.argmax(axis=1)).any()
    for own, best in zip(*(np.split(e, lengths.cumsum()[:-1]) for e in (logs, found)), strict=True):
        paths = itertools.product(range(len(tags)), repeat=len(own))
        valid = [path for path in paths if is_valid([tags[at] for at in path], strict)]
        assert tuple(best) == max(
            valid, key=lambda path: own[range(len(own)), [*path]].sum() if path else 0
        )


@pytest.mark.parametrize(
    ("tags", "marks_spans"),
    [
        ("B I O", True),
        ("B M E S", True),
        ("O B_x I_x", True),
        ("S E B V FS", False),
        ("NOUN X", False),
    ],
)
def test_which_tags_mark_spans(tags, marks_spans):
    found = TagSet.of(tags.split())
    assert found.marks_spans == marks_spans and len({*found.codes}) == len(found.tags)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (" Ann's  car,\r\n3.5 km.", "Ann 's car , 3.5 km ."),
        (
            "'Bo' @cy #fun (https://a.example/b?c=1).",
            "' Bo ' @cy #fun ( https://a.example/b?c=1 ) .",
        ),
        ("東京に नमस्ते cafe\u0301 👍🏽", "東 京 に नमस्ते cafe\u0301 👍🏽"),
    ],
)
def test_the_words_of_raw_text(text, words):
    assert [text[start:end] for start, end in word_places(text)] == words.split()
