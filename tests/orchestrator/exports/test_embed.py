"""`embed` and `model.embed`, held against transformers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from many_heads import MAX_LENGTH, train
from transformers import AutoModel, AutoTokenizer

import mtsweep
from orchestrator.cli import main

pytestmark = pytest.mark.slow

TEXTS = ["good cats", "the old maps " * 9, "bad", "good cats", "Anna saw Springfield."]


def states(run):
    """Each text's last states and its pooler's output."""
    tokenizer, encoder = (each.from_pretrained(run / "best") for each in (AutoTokenizer, AutoModel))
    options = {"truncation": True, "max_length": MAX_LENGTH, "return_tensors": "pt"}
    with torch.no_grad():
        return [encoder(**tokenizer(text, **options)) for text in TEXTS]


def means(run):
    return np.vstack([each.last_hidden_state.mean(dim=1) for each in states(run)])


def embed(run, *arguments):
    return main(["embed", str(run), *arguments, "-o", "out.parquet"])


def vectors():
    return np.stack(pq.read_table("out.parquet")["embedding"].to_numpy())


def test_a_tasks_vector_is_its_pooling_of_the_encoders_states(run, model):
    assert model.embed(TEXTS, "same") == pytest.approx(means(run), abs=1e-5)
    pooled = np.vstack([each.pooler_output for each in states(run)])
    assert model.embed(TEXTS, "topic") == pytest.approx(pooled, abs=1e-5)


def test_by_default_the_vectors_give_the_cosine_tasks_predictions(pooled_lm):
    model = mtsweep.load_model(train(Path.cwd(), pooled_lm, ["topic", "cosine"]), device="cpu")
    first, second = (model.embed(each, normalize=True) for each in (TEXTS, TEXTS[::-1]))
    values = [
        each.label for each in model.predict("cosine", [*zip(TEXTS, TEXTS[::-1], strict=True)])
    ]
    assert 2.5 * (1 + (first * second).sum(axis=1)) == pytest.approx(values, abs=1e-5)
    assert (first.dtype, first.shape, model.embed([]).shape) == (np.float32, (5, 6), (0, 6))


@pytest.mark.parametrize("tasks", [["names"], ["topic", "labels"]])
def test_with_no_shared_pooling_the_vector_is_the_mean(pooled_lm, tasks):
    run = train(Path.cwd(), pooled_lm, tasks)
    model = mtsweep.load_model(run, device="cpu")
    before = model.predict(tasks[0], TEXTS)
    assert model.embed(TEXTS) == pytest.approx(means(run), abs=1e-5)
    assert model.predict(tasks[0], TEXTS) == before


@pytest.mark.parametrize(
    ("texts", "task", "message"),
    [
        ("one text", None, "a list of texts"),
        ([("a", "pair")], None, "a list of texts"),
        (["a", None], None, "not None"),
        (["a"], "names", "has no vector"),
        (["a"], "plan", "Did you mean"),
    ],
)
def test_bad_input_is_refused(model, texts, task, message):
    with pytest.raises(mtsweep.InputError, match=message):
        model.embed(texts, task)


def test_the_file_has_a_row_for_each_row(run, model, capsys, monkeypatch):
    monkeypatch.setattr("orchestrator.cli.embed._ROWS_AT_ONCE", 2)
    rows = (f"n{at},{text}\n" for at, text in enumerate([*TEXTS, ""]))
    Path("in.csv").write_text("id,text\n" + "".join(rows))
    assert embed(run, "in.csv") == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == [f"n{at}" for at in range(6)]
    assert vectors() == pytest.approx(np.vstack([model.embed(TEXTS), np.zeros(16)]), abs=1e-5)
    said = capsys.readouterr().out
    assert "1 row with no text" in said and "cut the text of 1 row" in said
    Path("in.txt").write_text("\n".join(TEXTS))
    assert embed(run, "in.txt", "--task", "topic", "--normalize") == 0  # over its own file
    assert pq.read_table("out.parquet")["row"].to_pylist() == [1, 2, 3, 4, 5]
    assert vectors() == pytest.approx(model.embed(TEXTS, "topic", normalize=True), abs=1e-5)


def test_the_users_own_file_is_kept(run, capsys):
    Path("in.csv").write_text("title,body\ngood,cats\n")
    pq.write_table(pa.table({"id": [1], "embedding": [[0.5]]}), "out.parquet")
    assert embed(run, "in.csv", "--text", "title", "body") == 2
    assert "--force" in capsys.readouterr().err and vectors() == 0.5
    assert embed(run, "in.csv", "--force") == 2 and "--text" in capsys.readouterr().err
    assert embed(run, "in.csv", "--text", "title", "body", "--force") == 0
    assert vectors().shape == (1, 16)
    assert main(["embed", str(run), "in.csv", "-o", "out.csv"]) == 2
