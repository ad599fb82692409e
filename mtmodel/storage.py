"""Files of a run folder. Each appears whole or not at all, and none is changed in place."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Location:
    """A file or folder. It offers only what an object store can do too."""

    address: str

    @staticmethod
    def of(address: str | Path) -> "Location":
        return Location(str(Path(address).expanduser().resolve()))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.address}/{name}")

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

    def read_bytes(self) -> bytes:
        return Path(self.address).read_bytes()

    def write_bytes(self, content: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(content)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """A local path with this file's content."""
        yield Path(self.address)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A local path to write to, which becomes this file when the block ends."""
        path = Path(self.address)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def copy_from(self, source: Path) -> None:
        with self.writing() as path:
            shutil.copyfile(source, path)
