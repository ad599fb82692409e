"""Uses exported folders as their libraries' users do, where mtsweep cannot be imported.

It reads jobs.json, and writes what each folder gives to found.json.
"""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer
from transformers import pipeline


def onnx(folder, kind, rows):
    """With the tokenizers library alone."""
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    is_pair = kind != "tagging" and isinstance(rows[0], list)
    encoded = tokenizer.encode_batch([*map(tuple, rows)] if is_pair else rows, kind == "tagging")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {
        each.name: np.array([getattr(row, fields[each.name]) for row in encoded])
        for each in session.get_inputs()
    }
    first, *others = session.run(None, inputs)
    names = np.array([*json.loads(Path(folder, "config.json").read_text())["id2label"].values()])
    if kind == "tagging":
        firsts = [
            [row.word_ids.index(at) for at in sorted({*row.word_ids} - {None})] for row in encoded
        ]
        return {"outputs": np.vstack([own[at] for own, at in zip(first, firsts, strict=True)])}
    if kind == "mlm":
        best = first[inputs["input_ids"] == tokenizer.token_to_id("[MASK]")].argmax(axis=1)
        return {"labels": [[tokenizer.id_to_token(each).removeprefix("##")] for each in best]}
    if kind == "multilabel":
        return {"outputs": first, "labels": [names[row == 1] for row in others[0]]}
    return {"outputs": first} | ({"labels": names[others[0][:, 0]]} if others else {})


def transformers(folder, kind, rows):
    if kind == "mlm":
        found = pipeline("fill-mask", folder)(rows, top_k=1)
        return {"labels": [[each[0]["token_str"].removeprefix("##")] for each in found]}
    if kind == "tagging":
        tag = pipeline("token-classification", folder, aggregation_strategy="first")
        found = tag([*map(" ".join, rows)])
        return {"spans": [[[e["entity_group"], e["start"], e["end"]] for e in r] for r in found]}
    classify, is_pair = pipeline("text-classification", folder), isinstance(rows[0], list)
    given = [{"text": a, "text_pair": b} for a, b in rows] if is_pair else rows
    numbers = classify.model.config.label2id
    found = classify(given, top_k=None, truncation=True, batch_size=4)
    ordered = (sorted(row, key=lambda each: numbers[each["label"]]) for row in found)
    outputs = {"outputs": [[each["score"] for each in row] for row in ordered]}
    return outputs | ({"again": CrossEncoder(folder).predict(rows)} if is_pair else {})


def sentence_transformers(folder, kind, rows):
    saved = json.loads(Path(folder, "config_sentence_transformers.json").read_text())
    if saved["model_type"] == "CrossEncoder":
        return {"outputs": CrossEncoder(folder).predict(rows)}
    model = SentenceTransformer(folder)
    found = {"width": model.get_embedding_dimension()}
    if isinstance(rows[0], list):
        return found | {"vectors": model.encode([row[0] for row in rows])}
    scores = np.stack(model.encode(rows, output_value="scores"))
    return found | {"vectors": model.encode(rows), "outputs": scores}


jobs = json.loads(Path("jobs.json").read_text())
results = {
    folder: globals()[library.replace("-", "_")](folder, kind, rows)
    for folder, (library, kind, rows) in jobs["folders"].items()
}
for example in jobs["examples"]:
    exec(example, {})
Path("found.json").write_text(json.dumps(results, default=np.ndarray.tolist))
