"""An encoder's own tokenizer. Importing this does not import torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtmodel.common.errors import InputError, describe

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
TOKENIZER_FILES = ["config.json", *_VOCABULARIES, "merges.txt", "tokenizer*.json", "*_tokens*.json"]


def load_tokenizer(folder: Path, name: str) -> "PreTrainedTokenizerFast":
    # transformers would make up a tokenizer that knows no word.
    if not any(file for pattern in _VOCABULARIES for file in folder.glob(pattern)):
        raise InputError(f"encoder '{name}' has no tokenizer.json or vocab.txt. Add its tokenizer.")
    from transformers import AutoTokenizer  # takes seconds, and workers never need it

    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
    except Exception as error:
        raise InputError(
            f"encoder '{name}': its tokenizer does not load ({describe(error)}). Save it again "
            "as a fast tokenizer, with a tokenizer.json."
        ) from error
    if not tokenizer.backend_tokenizer.encode("").ids:
        raise InputError(f"encoder '{name}': its tokenizer must put a token such as CLS first.")
    return tokenizer
