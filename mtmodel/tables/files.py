"""A data file's content: from a disk, the hub or S3, and out of gzip."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import webencodings

from mtmodel.common import hub
from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location

MAX_FILE_BYTES = 2 * 2**30  # unpacked
_CHUNK_BYTES = 2**24


def address_of(file: str, folder: Path) -> str:
    """The same for every spelling of one file."""
    return file if file.startswith("hf://") else str(Location.of(file, folder))


def ending_of(address: str) -> str:
    return Path(address.lower().removesuffix(".gz")).suffix


def read_content(address: str) -> bytes:
    try:
        with _local_copy(address) as path:
            if not address.lower().endswith(".gz"):
                require_size(path.stat().st_size, address)
                return path.read_bytes()
            with gzip.open(path) as file:
                while file.read(_CHUNK_BYTES):  # measured first, so that a bomb fills no memory
                    require_size(file.tell(), address)
                file.seek(0)
                return file.read()
    except FileNotFoundError as error:
        raise InputError(
            f"{address} does not exist. Check the name; a task set's files are looked for in "
            "--data-dir, or else beside it."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{address} cannot be read: {error}. Check it, or get it again."
        ) from error


def require_size(size: int, address: str) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{address} unpacks to more than the limit of {MAX_FILE_BYTES // 2**30} GiB. "
            "Use part of it."
        )


def as_text(content: bytes, encoding: str, address: str) -> str:
    """A byte-order mark beats `encoding`. Nothing is guessed: a wrong guess would be silent."""
    try:
        text: str = webencodings.decode(content, encoding, errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{address}:{line}: this is not {error.encoding}. Save the file as UTF-8, or give "
            "it an `encoding`; Excel on Windows writes windows-1252 in the West."
        ) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{address}:{line}: a NUL character. If this is UTF-16, give the file "
            "`encoding: utf-16le` or utf-16be; else remove the character."
        )
    return text


@contextmanager
def _local_copy(address: str) -> Iterator[Path]:
    if address.startswith("hf://"):
        yield hub.download_data(address)
    else:
        with Location.of(address).reading() as path:
            yield path
