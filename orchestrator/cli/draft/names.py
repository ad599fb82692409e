"""What the names of columns and files say."""

import re

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("dev", "development", "val", "valid", "validation", "eval", "trial"), "dev"
)
FILE_SPLITS = SPLITS | {"testa": "dev", "testb": "test"}  # CoNLL-2002's and CoNLL-2003's


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({words.replace(' ', '|')})s?\b")


def _last_word(words: str) -> re.Pattern[str]:
    """`review_text` is a text, and `text_length` is not. `sentence_A` and `text2` are."""
    return re.compile(rf"\b({words.replace(' ', '|')})s?( [ab]| \d+)?$")


THE_LABEL = re.compile(r"^(gold |true )?labels?( gold)?$")
LABEL = _any_word(
    "label class classes target y gold sentiment polarity emotion stance score similarity "
    "relatedness relevance category categories rating star grade quality duplicate topic tag "
    "intent judge?ment entailment verdict spam toxic toxicity"
)
CLASS = _any_word("label class classes category categories topic intent tag code")
AMOUNT = _any_word("score rating price point age amount salary percent")
SIGNED = _any_word("sentiment polarity stance score rating")
TEXT = _last_word(
    r"\w?text sentence sent premise hypothesis question answer query passage document doc review "
    "comment tweet post message body content title subject headline summary abstract description "
    "article paragraph utterance statement claim evidence argument prompt response reply essay "
    "context string input sms email"
)
SUBJECT = _last_word("target aspect entity term")  # what a stance or a sentiment is about
HEADING = _last_word("title subject headline summary")
ID = _last_word("id idx index guid uid uuid key")
CONFIDENCE = _any_word(
    "confidence conf certainty probability prob proba agreement weight std stdev variance"
)
# About a row, or derived from it: neither what a model reads nor what it learns.
ASIDE = _last_word(
    "date time timestamp created at timezone location url link path user username author "
    "annotator rater worker count length len split fold note explanation rationale parse token "
    "qid pid docid docno"
)
COPY = _any_word("clean cleaned processed preprocessed normalized selected translated masked")
WORDS = _last_word("token word form")
TAGS = _any_word("tag label ner pos upos xpos chunk slot entity entities bio iob")
NO_TAGS = _any_word("head lemma mask offset space whitespace start end")
QUERY = _last_word("query question qtext")
QUERY_ID = re.compile(r"^(q|query|question|topic) ?id$")
SEARCH = _last_word("query")
RELEVANCE = _any_word("relevance relevancy relevant rel qrel")
NO_RANKING = _any_word(
    "premise hypothesis entailment stance sentiment polarity emotion class category intent"
)
NAMELESS = re.compile(r"^(unnamed \d+|index level \d+)$")


def words_of(name: object) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold())
