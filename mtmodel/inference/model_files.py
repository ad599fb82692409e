"""An exported model's small files. The user's own files beside them are never touched."""

import json
from collections.abc import Mapping
from contextlib import suppress

from mtmodel.common.errors import DamagedFile, InputError
from mtmodel.common.hashing import digest
from mtmodel.common.storage import Location
from mtmodel.inference.description import Description
from mtmodel.inference.layout import SETTINGS_FILE
from mtmodel.inference.model_card import model_card

PLUGINS = "plugins"
_CARD, _CONFIG = "README.md", "config.json"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")


def small_files(description: Description, encoder_files: Location) -> dict[str, bytes]:
    """By name: all but the weights and the settings."""
    files = _copied_files(encoder_files)
    # Without it, transformers cannot mistake pre-norm weights for a BERT's.
    if description.config.norm == "post":
        files[_CONFIG] = json.dumps(description.encoder.checkpoint_config(), indent=2).encode()
    return files | {_CARD: model_card(description).encode()}


def write_small_files(folder: Location, files: Mapping[str, bytes]) -> None:
    """Those that are missing or differ, but for a model card that the user has edited."""
    for name, content in files.items():
        found = _content(folder / name)
        if found != content and (name != _CARD or content.startswith(found or b"")):
            (folder / name).write_bytes(content)


def clear_earlier_model(
    folder: Location, encoder_files: Location, new: Mapping[str, bytes]
) -> None:
    """It may have had another of the run's encoders, whose files lie beside `encoder_files`."""
    own_cards = [new[_CARD]]
    with suppress(InputError):
        own_cards.append(model_card(Description.read(folder / SETTINGS_FILE)).encode())
    card = _content(folder / _CARD) or b""
    if not any(own.startswith(card) for own in own_cards):  # edited, but about the earlier model
        (folder / f"README.{digest(card.hex())[:8]}.md").write_bytes(card)
    for name in (SETTINGS_FILE, _CARD, _CONFIG):
        (folder / name).delete()
    for encoder in encoder_files.parent.children():
        for name, content in _copied_files(encoder).items():
            if name not in new and _content(folder / name) == content:
                (folder / name).delete()


def require_whole_tokenizer(folder: Location) -> None:
    """transformers would name no file, or fill in defaults that change the tokens."""
    for name in (*_TOKENIZER, _CONFIG):
        content = _content(folder / name)
        if content is not None or name in _TOKENIZER:
            try:
                json.loads(content or b"")
            except ValueError as error:
                raise DamagedFile(folder / name) from error


def _copied_files(encoder_files: Location) -> dict[str, bytes]:
    files = [*encoder_files.children(), *(encoder_files / PLUGINS).children()]
    return {
        str(file).removeprefix(f"{encoder_files}/"): file.read_bytes()
        for file in files
        if file.is_file()
    }


def _content(file: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return file.read_bytes()
    return None
