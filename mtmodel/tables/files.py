"""A data file's content: from a disk, the hub or S3, and out of gzip."""

import gzip
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import webencodings

from mtmodel.common import hub
from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.tables.in_memory import TABLES

MAX_FILE_BYTES = 2 * 2**30  # unpacked
_CHUNK_BYTES = 2**20


def address_of(file: str, folder: Path) -> str:
    """The same for every spelling of one file."""
    return file if file.startswith("hf://") or file in TABLES else str(Location.of(file, folder))


def ending_of(address: str) -> str:
    return Path(address.lower().removesuffix(".gz")).suffix


@contextmanager
def local_file(address: str) -> Iterator[Path]:
    """A path with the unpacked content, which can be read any number of times."""
    try:
        with _local_copy(address) as path:
            require_size(path.stat().st_size, address)
            if not path.is_file():
                raise InputError(f"{address} is a folder or a pipe. Name a file.")
            if not address.lower().endswith(".gz"):
                yield path
                return
            with gzip.open(path) as packed, tempfile.NamedTemporaryFile() as unpacked:
                while chunk := packed.read(_CHUNK_BYTES):
                    require_size(packed.tell(), address)
                    unpacked.write(chunk)
                unpacked.flush()
                yield Path(unpacked.name)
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


@dataclass(frozen=True)
class TextFile:
    path: Path
    address: str
    encoding: str

    def lines(self) -> Iterator[str]:
        """A byte-order mark beats `encoding`. Nothing is guessed: a wrong guess would be silent."""
        with self.path.open("rb") as file:
            codec = webencodings.decode(file.read(3), self.encoding)[1].codec_info
        number = 0
        try:
            with self.path.open(encoding=codec.name) as text:
                for number, line in enumerate(text, start=1):
                    if "\0" in line:
                        raise InputError(
                            f"{self.address}:{number}: a NUL character. If this is UTF-16, give "
                            "the file `encoding: utf-16le` or utf-16be; else remove the character."
                        )
                    yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeDecodeError as error:  # in the block that follows the lines so far
            number += error.object.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{self.address}:{number}: this is not {error.encoding}. Save the file as UTF-8, "
                "or give it an `encoding`; Excel on Windows writes windows-1252 in the West."
            ) from error


@contextmanager
def _local_copy(address: str) -> Iterator[Path]:
    if address.startswith("hf://"):
        yield hub.download_data(address)
    else:
        with Location.of(address).reading() as path:
            yield path
