"""The arguments of `mtsweep.sweep` as plain data, which another process can take."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mtmodel.common.errors import InputError, listed
from mtsweep.tables import as_parquet, is_table
from orchestrator.spec.document import as_yaml
from orchestrator.spec.task_dict import TaskDict

_SPLITS = ("train", "dev", "test")


def request_fields(
    space: object,
    tasks: object = None,
    out: str | Path | None = None,
    data_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    address: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> dict[str, Any]:
    """Those of a `SweepRequest`, whose module imports torch."""
    started = time.monotonic()
    if isinstance(space, Mapping) and isinstance(space.get("tasks"), Mapping):
        tasks = space["tasks"] if tasks is None else tasks
        space = {key: value for key, value in space.items() if key != "tasks"}
    return {
        "space": _plain(space, "space") if isinstance(space, Mapping) else _name(space, "space"),
        "tasks": _tasks(tasks),
        "out": None if out is None else _path(out, "out"),
        "data_dir": None if data_dir is None else Path(_path(data_dir, "data_dir")),
        "overrides": _overrides(overrides or ()),
        "address": address or os.environ.get("RAY_ADDRESS") or None,
        "plugins": [_path(each, "plugins") for each in _as_list(plugins)],
        "started": started,
    }


def refit_fields(
    out: object, trial: object, data_dir: object, encoder: object, plugins: object
) -> dict[str, Any]:
    """Those of a `RefitRequest` that name something."""
    return {
        "out": _path(out, "out"),
        "trial": None if trial is None else str(trial),
        "data_dir": None if data_dir is None else Path(_path(data_dir, "data_dir")),
        "encoder": None if encoder is None else _path(encoder, "encoder"),
        "plugins": [_path(each, "plugins") for each in _as_list(plugins)],
    }


def _path(value: object, argument: str, expected: str = "a path") -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{argument}` takes {expected}, not this {type(value).__name__}.")
    return os.fspath(value)


def _name(value: object, argument: str) -> str:
    return _path(value, argument, "a name, a path or a dict")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _overrides(given: Mapping[str, Any] | Sequence[str]) -> list[str]:
    if not isinstance(given, Mapping):
        return list(map(str, _as_list(given)))
    return [f"{key}={as_yaml(value)}" for key, value in _plain(given, "overrides").items()]


def _plain(value: Any, place: str) -> Any:
    """With only the types that YAML has."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_key(key, place): _plain(own, f"{place}.{key}") for key, own in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(each, place) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise InputError(
        f"{place}: this {type(value).__name__} has no meaning here. Give a text, a number, a list "
        "or a dict; train, dev and test also take a pandas, Arrow or `datasets` table."
    )


def _key(key: object, place: str) -> object:
    if isinstance(plain := _plain(key, place), list):
        raise InputError(f"{place}: a key must be a plain name or number.")
    return plain


def _tasks(tasks: object) -> str | TaskDict | None:
    if not isinstance(tasks, Mapping):
        return None if tasks is None else _name(tasks, "tasks")
    found: dict[str, Any] = {}  # each table, by its place
    columns = [*_columns(_replacing_tables(tasks, found.__setitem__))]
    places: dict[bytes, list[str]] = {}
    contents: dict[int, bytes] = {}  # a stream can be read only once
    for place, table in found.items():
        if id(table) not in contents:
            contents[id(table)] = as_parquet(table, columns, f"table {place}")
        places.setdefault(contents[id(table)], []).append(place)
    # Equal tables get one name, so that their tasks are split alike, as if they shared a file.
    tables = {f"table {' and '.join(own)}": content for content, own in places.items()}
    names = {place: name for name, content in tables.items() for place in places[content]}
    return TaskDict(_replacing_tables(tasks, lambda place, table: names[place]), tables)


def _replacing_tables(tasks: Mapping[Any, Any], new: Callable[[str, Any], object]) -> Any:
    """As plain data. `new` gets each table with its place, such as `sst.train`."""

    def split(value: Any, place: str) -> object:
        if is_table(value):
            return new(place, value)
        if isinstance(value, list | tuple):
            return [split(each, f"{place}.{at}") for at, each in enumerate(value)]
        if isinstance(value, Mapping) and "file" in value:
            return {**value, "file": split(value["file"], place)}
        if isinstance(value, Mapping) and any(map(is_table, value.values())):
            raise InputError(f"tasks.{place}: give one of its tables: {listed([*value])}.")
        return value

    def task(name: object, keys: Mapping[Any, Any]) -> object:
        return {**keys, **{e: split(keys[e], f"{name}.{e}") for e in _SPLITS if e in keys}}

    replaced = {k: task(k, own) if isinstance(own, Mapping) else own for k, own in tasks.items()}
    return _plain(replaced, "tasks")


def _columns(value: object, is_where: bool = False) -> Iterator[Any]:
    """All that could name a column: each value of a task set, and the keys of its `where`."""
    if isinstance(value, dict):
        yield from value if is_where else ()
        for key, own in value.items():
            yield from _columns(own, key == "where")
    elif isinstance(value, list):
        for each in value:
            yield from _columns(each)
    elif type(value) in (str, int):
        yield value
