"""A task of each kind that reads tokens or ranks, on generated rows, and a BERT with an LM head."""

import numpy as np
import torch

# The words that start a name, and those that continue one.
NAMES = {"PER": (["anna", "bo"], ["carlson"]), "LOC": (["oslo", "rome", "springfield"], ["dee"])}
TOPICS = ["cats", "ships", "rain", "bread", "music", "maps"]
FILLERS = ["saw", "the", "and", "likes", "a", "new", "old", "of", "went", "to"]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "anna", "bo", "carl", "##son", "dee", "oslo"),
    *("rome", "spring", "##field", "good", "bad", ".", ",", *TOPICS, *FILLERS),
]
TASKS = """
names: {kind: tagging, text: 0, label: 1, train: names-train.conll, dev: names-dev.conll, test: names-test.conll}
answers: {kind: ranking, text: [query, answer], label: good, train: answers-train.csv, dev: answers-dev.csv, test: answers-test.csv}
text: {kind: mlm, train: text-train.txt, dev: text-dev.txt}
mood: {kind: classification, text: text, label: mood, train: mood-train.csv, dev: mood-dev.csv}
"""  # noqa: E501


def filler(random, least=3, most=7):
    return [*map(str, random.choice(FILLERS, random.integers(least, most)))]


def sentence(random):
    """Its words, each with its tag."""
    pairs = []
    for _ in range(random.integers(1, 4)):
        kind = str(random.choice([*NAMES]))
        names = [random.choice(own) for own in NAMES[kind]][: random.integers(1, 3)]
        pairs += [(word, "O") for word in filler(random, 1, 4)]
        pairs += [(str(name), f"{'I' if at else 'B'}-{kind}") for at, name in enumerate(names)]
    return [*pairs, (".", "O")]


def conll(sentences):
    return "".join("".join(f"{word}\t{tag}\n" for word, tag in own) + "\n" for own in sentences)


def answers(random, queries):
    """Right answers come first, and have the word `good`."""
    rows = ["query,answer,good"]
    for _ in range(queries):
        query = " ".join([str(random.choice(TOPICS)), *filler(random, 4)])
        for at in range(random.integers(3, 6)):
            is_good = at < 1 + len(query) % 2
            words = " ".join([*filler(random), "good" if is_good else "bad"])
            rows.append(f"{query},{words},{int(is_good)}")
    return "\n".join(rows) + "\n"


def write_every_kind(folder):
    random = np.random.default_rng(0)
    for split, size in (("train", 61), ("dev", 43), ("test", 29)):
        moods = [("good", "bad")[at % 2] for at in range(size)]
        files = {
            "names-{}.conll": conll(sentence(random) for _ in range(size)),
            "answers-{}.csv": answers(random, size // 3),
            # A word can be told from the others, as each text has one word over and over.
            "text-{}.txt": "".join(
                " ".join([TOPICS[at % 6]] * (3 + at // 6 + 20 * (split == "dev"))) + "\n"
                for at in range(size)
            ),
            "mood-{}.csv": "text,mood\n"
            + "".join(f"{' '.join(filler(random, 5))} {mood},{mood}\n" for mood in moods),
        }
        for name, content in files.items():
            (folder / name.format(split)).write_text(content)
    (folder / "kinds.yaml").write_text(TASKS)
    return folder / "kinds.yaml"


def write_masked_lm(folder, model_type="bert", **settings):
    from transformers import AutoConfig, AutoModelForMaskedLM, BertTokenizerFast

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 32
    sizes |= {"vocab_size": len(VOCABULARY), "max_position_embeddings": 130, "pad_token_id": 0}
    torch.manual_seed(0)
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(model_type, **sizes, **settings))
    with torch.no_grad():  # fresh norms and biases are all alike, and would hide a mix-up
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(folder)
    vocabulary = {word: at for at, word in enumerate(VOCABULARY)}
    BertTokenizerFast(vocab=vocabulary).save_pretrained(folder)
    return folder
