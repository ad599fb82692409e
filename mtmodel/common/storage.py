"""Files of a run folder. Each appears whole or not at all, and none is changed in place."""

import errno
import math
import os
import re
import shutil
import stat
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from mtmodel.common.errors import InputError

if TYPE_CHECKING:
    from mtmodel.common.s3 import Bucket

_S3 = "s3://"
_PARTIAL = re.compile(r"\.[0-9a-f]{32}\.partial")

_buckets: dict[str, "Bucket"] = {}
_buckets_lock = threading.Lock()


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
        location = _S3Location(address.rstrip("/"))
        location.connect(is_known=False)
        return location

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.address}/{name}")

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.address.rpartition("/")[0])

    def exists(self) -> bool:
        return Path(self.address).exists()

    def is_file(self) -> bool:
        return Path(self.address).is_file()

    def children(self) -> list["Location"]:
        """By name, and without hidden files; none if this is no folder."""
        return [self / path.name for path in sorted(Path(self.address).glob("[!.]*"))]

    def delete(self) -> None:
        path = Path(self.address)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def delete_if_empty(self) -> None:
        with suppress(OSError):
            Path(self.address).rmdir()

    def discard_partial_files(self) -> None:
        """Delete what killed writers left in this folder. Nobody else may be writing to it."""
        for path in Path(self.address).glob(".*"):
            if _PARTIAL.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    (self / path.name).delete()

    def free_bytes(self) -> float:
        path = Path(self.address)
        return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free

    def read_bytes(self) -> bytes:
        return Path(self.address).read_bytes()

    def read_many(self, files: Sequence["Location"]) -> Iterable[bytes]:
        return (file.read_bytes() for file in files)

    def write_bytes(self, content: bytes, check: Callable[[], None] | None = None) -> None:
        """`check` may forbid the write. It is asked before each try: the last can come late."""
        if check:
            check()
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
        new_folders = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        # In a folder, as safetensors makes temporary files of its own beside the one it writes.
        partial = path.with_name(f".{uuid.uuid4().hex}.partial") / "file"
        try:
            partial.parent.mkdir()
            partial.touch()
            mode = _mode(partial)  # by the user's umask, which safetensors ignores
            with suppress(FileNotFoundError):
                mode = _mode(path)
            _set_mode(partial, mode | stat.S_IRUSR | stat.S_IWUSR)  # private from its first byte
            yield partial
            with partial.open("rb") as file:
                _set_mode(partial, mode)
                os.fsync(file.fileno())
            partial.replace(path)
            for entry in (path, *new_folders):
                _sync_folder(entry.parent)
        finally:
            shutil.rmtree(partial.parent, ignore_errors=True)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        """A local path to add to. It is for the log, the one file that need not be whole."""
        yield Path(self.address)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _set_mode(path: Path, mode: int) -> None:
    if _mode(path) != mode:  # some mounts refuse any chmod
        path.chmod(mode)


def _sync_folder(folder: Path) -> None:
    """A file's name is its folder's data, which a power cut could otherwise lose."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # some mounts cannot, and a folder may be write-only
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise


class _S3Location(Location):
    def connect(self, is_known: bool) -> "Bucket":
        from mtmodel.common.s3 import Bucket  # a run on a disk is spared boto3's import

        name = self.address.removeprefix(_S3).partition("/")[0]
        with _buckets_lock:
            if name not in _buckets:
                _buckets[name] = Bucket(name, is_known)
            return _buckets[name]

    @property
    def _bucket(self) -> "Bucket":
        """For a worker: the driver has already reached this server."""
        return self.connect(is_known=True)

    @property
    def _key(self) -> str:
        return self.address.removeprefix(_S3).partition("/")[2]

    def exists(self) -> bool:
        return self.is_file() or self._bucket.is_folder(self._key)

    def is_file(self) -> bool:
        return self._bucket.is_file(self._key)

    def children(self) -> list[Location]:
        return [self / name for name in sorted(self._bucket.names_in(self._key)) if name[0] != "."]

    def delete(self) -> None:
        self._bucket.delete(self._key)

    def delete_if_empty(self) -> None:
        """A bucket has no empty folders."""

    def discard_partial_files(self) -> None:
        self._bucket.abort_uploads(self._key)

    def free_bytes(self) -> float:
        return math.inf

    def read_bytes(self) -> bytes:
        return self._bucket.read(self._key)

    def read_many(self, files: Sequence[Location]) -> Iterable[bytes]:
        from mtmodel.common.s3 import CONNECTIONS

        with ThreadPoolExecutor(CONNECTIONS) as pool:  # each is a round trip
            return list(pool.map(lambda file: file.read_bytes(), files))

    def write_bytes(self, content: bytes, check: Callable[[], None] | None = None) -> None:
        self._bucket.upload(self._key, content, check)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        with _scratch_file() as path:
            self._bucket.download(self._key, path)
            yield path

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with _scratch_file() as path:
            yield path
            self._bucket.upload(self._key, path, check=None)

    @contextmanager
    def appending(self) -> Iterator[Path]:
        with _scratch_file() as path:
            with suppress(FileNotFoundError):
                self._bucket.download(self._key, path)
            try:
                yield path
            finally:  # after an exception the log is needed most
                self._bucket.upload(self._key, path, check=None)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "file"
