"""An encoder's own tokenizer. Importing this does not import torch."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtmodel.common.errors import InputError, describe
from mtmodel.nn.encoders.checkpoint import VOCABULARIES, Checkpoint, read_json, require_content

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_MARKER = re.compile(r"\[.*\]|<.*>")  # [CLS] and <S> have capitals in any vocabulary
_CASED_SHARE = 0.05  # of the tokens with letters; bert-base-cased has 0.3, and the uncased one 0
_NO_WORDS = {"type": "WordLevel", "vocab": {}, "unk_token": ""}  # a large vocabulary takes a second
# From the keys of tokenizer.json's BertNormalizer to those of tokenizer_config.json.
_BERT_KEYS = {"strip_accents": "strip_accents", "handle_chinese_chars": "tokenize_chinese_chars"}


def load_tokenizer(folder: Path, name: str) -> "PreTrainedTokenizerFast":
    config = Checkpoint(name, name, folder).config() or {}
    vocabularies = [file for pattern in VOCABULARIES for file in folder.glob(pattern)]
    if not vocabularies:  # transformers would make up a tokenizer that knows no word
        raise InputError(f"encoder '{name}' has no tokenizer.json or vocab.txt. Add its tokenizer.")
    require_content(vocabularies[0])
    settings, saved = _read(folder / "tokenizer_config.json"), _read(folder / "tokenizer.json")
    _require_fast(name, settings.get("tokenizer_class") or config.get("tokenizer_class"), config)
    try:
        tokenizer = _load(folder, config, settings, saved)
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
        is_framed = bool(tokenizer.backend_tokenizer.encode("").ids)
    except ImportError as error:
        needs = " ".join(str(error).split())[:300]
        raise InputError(f"encoder '{name}': its tokenizer needs a package. {needs}") from error
    except Exception as error:
        raise InputError(
            f"encoder '{name}': its tokenizer does not load ({describe(error)}). Get its files "
            "again."
        ) from error
    if not is_framed:
        raise InputError(f"encoder '{name}': its tokenizer must put a token such as CLS first.")
    return tokenizer


def lowers_a_cased_vocabulary(tokenizer: "PreTrainedTokenizerFast") -> bool:
    """It does so only where the checkpoint's own files ask for it."""
    return _lowers(tokenizer.backend_tokenizer) and _is_cased(tokenizer)


def _read(file: Path) -> dict[str, Any]:
    return dict(read_json(file, dict)) if file.exists() else {}


def _load(
    folder: Path, config: dict[str, Any], settings: dict[str, Any], saved: dict[str, Any]
) -> "PreTrainedTokenizerFast":
    """transformers builds BERT's normalizer anew, and lower-cases unless `settings` forbid it."""
    from tokenizers import Tokenizer, normalizers
    from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedTokenizerFast  # slow

    # An old config.json names no family, and AutoTokenizer would fail on it.
    family, options = config.get("model_type", ""), {}
    if family in CONFIG_MAPPING:
        read = {key: config[key] for key in ("tokenizer_class", "model_name") if key in config}
        options["config"] = CONFIG_MAPPING[family](**read)

    def load(**changes: Any) -> Any:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **options, **changes)

    tokenizer, changes = load(), {}
    backend, normalizer = tokenizer.backend_tokenizer, saved.get("normalizer") or {}
    if saved and isinstance(backend.normalizer, normalizers.BertNormalizer):
        if normalizer.get("type") != "BertNormalizer":
            own = Tokenizer.from_str(json.dumps(saved))
            own.post_processor = own.post_processor or backend.post_processor
            return PreTrainedTokenizerFast(
                tokenizer_object=own,
                model_input_names=tokenizer.model_input_names,
                **tokenizer.special_tokens_map,
            )
        changes = {
            key: normalizer.get(field)
            for field, key in _BERT_KEYS.items()
            if key not in settings and normalizer.get(field) != getattr(backend.normalizer, field)
        }
    stated = {bool(settings["do_lower_case"])} if "do_lower_case" in settings else set()
    if saved:
        bare = {"normalizer": normalizer or None, "model": _NO_WORDS}
        stated.add(_lowers(Tokenizer.from_str(json.dumps(bare))))
    # Where the files are silent or disagree, the vocabulary decides.
    wanted = stated.pop() if len(stated) == 1 else _lowers(backend) and not _is_cased(tokenizer)
    if wanted != _lowers(backend):
        changes["do_lower_case"] = wanted
    return load(**changes) if changes else tokenizer


def _lowers(backend: Any) -> bool:
    return backend.normalizer is not None and "a" in backend.normalizer.normalize_str("A")


def _is_cased(tokenizer: "PreTrainedTokenizerFast") -> bool:
    tokens = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    words = [
        each for each in tokens if each.lower() != each.upper() and not _MARKER.fullmatch(each)
    ]
    return sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)


def _require_fast(name: str, stated: str | None, config: dict[str, Any]) -> None:
    """Before it loads, as installing what such a tokenizer asks for would not help."""
    from transformers import PreTrainedTokenizer
    from transformers.models.auto import tokenization_auto as auto

    class_name = stated or auto.TOKENIZER_MAPPING_NAMES.get(config.get("model_type", ""))
    found = class_name and auto.tokenizer_class_from_name(class_name)
    is_slow = isinstance(found, type) and issubclass(found, PreTrainedTokenizer)
    # RoFormer's splits words with Python code, which cannot be saved with a model.
    if (is_slow and found is not PreTrainedTokenizer) or "RoFormer" in str(class_name):
        raise InputError(
            f"encoder '{name}': its tokenizer, {class_name}, has no fast form, and such tokenizers "
            "are not supported. Choose another encoder, such as the multilingual "
            "FacebookAI/xlm-roberta-base."
        )
