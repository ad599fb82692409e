"""The files that a folder or a glob stands for."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mtmodel.common import hub
from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.tables.files import address_of, ending_of
from mtmodel.tables.formats import ENDINGS
from mtmodel.tables.in_memory import TABLES

_WILDCARD = re.compile(r"[*?[]")


def find_shards(name: str, folder: Path) -> list[str]:
    """Their addresses, sorted. A name that is neither a folder nor a glob stands for itself."""
    wildcard = _WILDCARD.search(name)
    if name in TABLES or ("://" in name and not wildcard and ending_of(name) in ENDINGS):
        return [address_of(name, folder)]  # so that reading one file needs no right to list
    if name.startswith("hf://"):
        found = hub.list_data(name)
        return found if wildcard or len(found) == 1 else _data_files(found, name)
    try:
        return _stored_shards(name, folder)
    except OSError as error:
        raise InputError(f"{name} cannot be listed: {error}. Check it, or name files.") from error


def _stored_shards(name: str, folder: Path) -> list[str]:
    wildcard = _WILDCARD.search(name)
    if wildcard and ("://" in name or not Location.of(name, folder).exists()):
        start = name.rfind("/", 0, wildcard.start()) + 1
        root = Location.of(name[:start], folder)
        if found := sorted({*map(str, _matches(root, name[start:].split("/")))}):
            return found
        raise InputError(f"{root}: no file matches {name[start:]}. Check the pattern.")
    address = address_of(name, folder)
    children = [str(each) for each in Location.of(address).children()]
    return _data_files(children, address) if children else [address]


def _matches(location: Location, parts: Sequence[str]) -> Iterator[Location]:
    """`*` stops at a slash, and `**` stands for any number of folders."""
    if not parts:
        yield from [] if location.children() else [location]
        return
    if parts[0] == "**":
        yield from _matches(location, parts[1:])
    for child in location.children():
        if fnmatch.fnmatchcase(child.name, parts[0]):
            yield from _matches(child, parts if parts[0] == "**" else parts[1:])


def _data_files(addresses: Sequence[str], folder: str) -> list[str]:
    """Without the READMEs, and the _SUCCESS and _metadata files, that lie beside shards."""
    by_ending: dict[str, list[str]] = {}
    for address in addresses:
        name = Path(address).name
        if ending_of(name) in ENDINGS and not name.upper().startswith(("_", "README", "LICEN")):
            by_ending.setdefault(ending_of(name), []).append(address)
    if len(by_ending) != 1:
        raise InputError(
            f"{folder} has {' and '.join(sorted(by_ending)) or 'no data'} files. Name those to "
            f"read with a glob, such as {Path(folder).name}/*{min(by_ending, default='.csv')}."
        )
    return by_ending.popitem()[1]
