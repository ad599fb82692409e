"""A checkpoint's own masked-LM head, under whichever names its family gives it."""

from collections.abc import Mapping

import torch
from torch import Tensor

_NAMES = (  # the dense layer, its norm, and the vocabulary's layer
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
    ("generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head"),
    ("predictions.dense", "predictions.LayerNorm", "predictions"),
    ("lm_predictions.lm_head.dense", "lm_predictions.lm_head.LayerNorm", "lm_predictions.lm_head"),
    ("head.dense", "head.norm", "decoder"),
)
_WORD_TABLES = ("word_embeddings.weight", "tok_embeddings.weight")


def find_lm_head(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """In the names of `MaskedLmHead`. Empty if there is none that is tied to the word table."""
    table = next((each for name, each in tensors.items() if name.endswith(_WORD_TABLES)), None)
    for dense, norm, words in _NAMES:
        if table is None or not {f"{dense}.weight", f"{norm}.weight"} <= tensors.keys():
            continue
        own = (tensors.get(f"{words}.{name}", table) for name in ("weight", "decoder.weight"))
        if not all(torch.equal(each, table) for each in own):
            return {}
        zeros = torch.zeros(table.shape[1])  # ModernBERT has no biases here
        bias = tensors.get(f"{words}.bias", tensors.get(f"{words}.decoder.bias"))
        return {
            "layers.dense.weight": tensors[f"{dense}.weight"],
            "layers.dense.bias": tensors.get(f"{dense}.bias", zeros),
            "layers.norm.weight": tensors[f"{norm}.weight"],
            "layers.norm.bias": tensors.get(f"{norm}.bias", zeros),
            "layers.words.bias": torch.zeros(len(table)) if bias is None else bias,
        }
    return {}
