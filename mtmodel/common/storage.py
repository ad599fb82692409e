"""Files of a run folder. Each appears whole or not at all, and none is changed in place."""

import errno
import functools
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mtmodel.common.errors import InputError

_S3 = "s3://"
_PARTIAL = ".partial"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Location:
    """A file or folder on a disk. It offers only what an object store can do too."""

    address: str

    @staticmethod
    def of(address: str | Path, beside: Path = Path()) -> "Location":
        address = str(address)
        if "://" not in address:
            return Location(str((beside / Path(address).expanduser()).resolve()))
        if not address.startswith(_S3) or {"@", "?"} & set(address) or address == _S3:
            # Not repeated in the message: it may hold a secret.
            raise InputError(
                "give a path, or s3://BUCKET/PATH and no more. Credentials and the endpoint go "
                "in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        return _S3Location(address.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.address}/{name}")

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    def exists(self) -> bool:
        return Path(self.address).exists()

    def children(self) -> list["Location"]:
        """By name, and without hidden files; none if this is no folder."""
        return [self / path.name for path in sorted(Path(self.address).glob("[!.]*"))]

    def delete(self) -> None:
        path = Path(self.address)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def discard_partial_files(self) -> None:
        """What killed writers have left in this folder. No other may be writing to it."""
        for pattern in (f".*{_PARTIAL}", ".tmp*"):  # the second are safetensors' own
            for path in Path(self.address).glob(pattern):
                path.unlink(missing_ok=True)

    def free_bytes(self) -> float:
        path = Path(self.address)
        return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free

    def read_bytes(self) -> bytes:
        return Path(self.address).read_bytes()

    def read_many(self, files: Sequence["Location"]) -> Iterable[bytes]:
        return (file.read_bytes() for file in files)

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    def copy_from(self, source: Path) -> None:
        with self.writing() as path:
            shutil.copyfile(source, path)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """A local path with this file's content."""
        yield Path(self.address)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A local path to write to, which becomes this file when the block ends."""
        path = Path(self.address)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
        try:
            partial.touch()
            mode = partial.stat().st_mode  # by the user's umask, which safetensors ignores
            yield partial
            if partial.stat().st_mode != mode:
                partial.chmod(mode)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        """A local path to add to. It is for the log, the one file that need not be whole."""
        yield Path(self.address)


class _S3Location(Location):
    @property
    def _path(self) -> str:
        return self.address.removeprefix(_S3)

    @property
    def _store(self) -> Any:
        return _store_of(self._path.partition("/")[0])

    def exists(self) -> bool:
        return bool(self._store.get_file_info(self._path).type.name != "NotFound")

    def children(self) -> list[Location]:
        from pyarrow.fs import FileSelector

        found = self._store.get_file_info(FileSelector(self._path, allow_not_found=True))
        return [self / name for name in sorted(each.base_name for each in found) if name[0] != "."]

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            is_file = self._store.get_file_info(self._path).is_file
            (self._store.delete_file if is_file else self._store.delete_dir)(self._path)

    def discard_partial_files(self) -> None:
        """An upload that was cut short leaves no object."""

    def free_bytes(self) -> float:
        return math.inf

    def read_bytes(self) -> bytes:
        with self._store.open_input_file(self._path) as file:
            return bytes(file.read())

    def read_many(self, files: Sequence[Location]) -> Iterable[bytes]:
        with ThreadPoolExecutor(32) as pool:  # each is a round trip
            return list(pool.map(lambda file: file.read_bytes(), files))

    @contextmanager
    def reading(self) -> Iterator[Path]:
        with _scratch_file() as path:
            with self._store.open_input_file(self._path) as source:
                source.download(str(path))
            yield path

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with _scratch_file() as path:
            yield path
            with path.open("rb") as source, self._store.open_output_stream(self._path) as target:
                shutil.copyfileobj(source, target, 8 * 2**20)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        with self.writing() as path:
            path.write_bytes(self.read_bytes() if self.exists() else b"")
            yield path


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "file"


@functools.cache
def _store_of(bucket: str) -> Any:
    from pyarrow import fs

    if "AWS_ACCESS_KEY_ID" in os.environ:
        # With keys at hand, the SDK has no business asking the cloud's metadata address.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region is None:  # only Amazon's own buckets are looked up at Amazon
        region = "us-east-1" if endpoint else fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(region=region, endpoint_override=endpoint, allow_delayed_open=True)
