"""Which files make up which task and split, by their names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.tables.conll import CONLL_ENDINGS
from mtmodel.tables.files import address_of, ending_of
from mtmodel.tables.formats import ENDINGS
from mtmodel.tables.shards import find_shards
from orchestrator.cli.draft.layouts import find_layout
from orchestrator.cli.draft.names import FILE_SPLITS

_SHARD = re.compile(r"-\d{5}-of-\d{5}.*|^part-\d+.*|^\d+$")
_NO_DATA = re.compile(
    r"[._]|readme|licen[cs]e|dataset_(infos?|dict)\.|sample_?submission", re.IGNORECASE
)
_NO_CORPUS = re.compile(
    r"label_?names|^labels?$|classes|categories|vocab|stop_?words|predict|submission|hold_?out|^new$"
)
_WORD_BREAK = re.compile(rf"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=(?:{'|'.join(FILE_SPLITS)})$)")
_NO_NAME = ("data", "default", "plain_text")


@dataclass
class TaskFiles:
    folder: Path
    stem: str
    splits: dict[str, list[list[str]]] = field(default_factory=dict)  # rivals, each with its shards
    is_held_out: bool = False  # its train file is a dev or test file, for want of another

    @property
    def train(self) -> str:
        return self.splits["train"][0][0]

    @property
    def may_be_corpus(self) -> bool:
        return not self.is_held_out and not _NO_CORPUS.search(self.stem)

    @property
    def name(self) -> str:
        folders = [each for each in self.folder.parts if each not in _NO_NAME]
        stem = "" if re.fullmatch(r"v?[\d_]*|data", self.stem) else self.stem
        name = re.sub(r"\W", "_", stem or folders[-1]).strip("_")
        return name if name[:1].isalpha() and name != "score" else f"task_{name}".strip("_")


def group_files(
    names: Sequence[str], reading: Mapping[str, Any], notes: list[str]
) -> list[TaskFiles]:
    """Files whose names differ only in their split and shard are one task's."""
    shards: dict[tuple[Path, str, str, str], list[str]] = {}
    for address in dict.fromkeys(each for name in names for each in _expanded(name, reading)):
        if len(names) > 1 and _NO_DATA.match(Path(address).name):
            notes.append(f"Left out {address}, which by its name is no data.")
        else:
            folder, stem, split = _parsed(address)
            key = folder, stem, split or "train", ending_of(address)
            shards.setdefault(key, []).append(address)
    groups: dict[tuple[Path, str], TaskFiles] = {}
    for (folder, stem, split, _), addresses in shards.items():
        group = groups.setdefault((folder, stem), TaskFiles(folder, stem))
        if split == "train" and split in group.splits:
            raise InputError(f"{addresses[0]} is a second train file of one task. Leave one out.")
        group.splits.setdefault(split, []).append(sorted(addresses))
    tasks = [group for group in groups.values() if "train" in group.splits]
    strays = [group for group in groups.values() if "train" not in group.splits]
    for stray in strays:
        beside = [task for task in tasks if task.folder == stray.folder]
        homes = [task for task in beside if not stray.stem or stray.stem.startswith(task.stem)]
        if len(homes) > 1:  # such as a corpus beside the train file
            homes = [task for task in homes if _parsed(task.train)[2]]
        if not homes and (home := _conll_home(stray, strays, beside, reading)):
            homes = [home]
            notes.append(f"The files named {stray.stem} are taken to go with {home.train}.")
        if len(homes) == 1:  # such as dev.tsv beside in_domain_train.tsv
            for split, rivals in stray.splits.items():
                homes[0].splits.setdefault(split, []).extend(rivals)
        elif beside:
            files = [file for rivals in stray.splits.values() for own in rivals for file in own]
            notes += [f"Left out {file}, as no one train file has its name." for file in files]
        else:
            stray.splits["train"] = stray.splits.pop(min(stray.splits))[:1]
            stray.is_held_out = True
            notes.append(f"There is no train file, so {stray.train} is trained on.")
            tasks.append(stray)
    return tasks


def _conll_home(
    stray: TaskFiles,
    strays: Sequence[TaskFiles],
    beside: Sequence[TaskFiles],
    reading: Mapping[str, Any],
) -> TaskFiles | None:
    """Shared tasks name their splits freely: WNUT has wnut17train and emerging.dev."""
    if [each for each in strays if each.folder == stray.folder] != [stray]:
        return None
    files = [shards[0] for rivals in stray.splits.values() for shards in rivals]
    if any(find_layout(file, reading) != "words" for file in files):
        return None
    homes = [task for task in beside if find_layout(task.train, reading) == "words"]
    return homes[0] if len(homes) == 1 and homes[0].splits.keys().isdisjoint(stray.splits) else None


def _expanded(name: str, reading: Mapping[str, Any]) -> Iterator[str]:
    """A folder stands for the data files at any depth below it."""
    is_stored = not name.startswith("hf://") and ending_of(name) not in ENDINGS
    children = Location.of(address_of(name, Path())).children() if is_stored else []
    if not children:
        yield from find_shards(name, Path())
    for child in sorted(children, key=str):
        if not _NO_DATA.match(child.name) and (child.children() or _is_data(str(child), reading)):
            yield from _expanded(str(child), reading)


def _is_data(address: str, reading: Mapping[str, Any]) -> bool:
    """CoNLL files come under any ending, but so do train.py and train.log."""
    ending = ending_of(address)
    if ending in (*ENDINGS, *CONLL_ENDINGS) or ending[1:] in FILE_SPLITS:
        return True
    return bool(_parsed(address)[2]) and find_layout(address, reading) == "words"


def _parsed(address: str) -> tuple[Path, str, str]:
    """The task's folder, the rest of the file's name, and its split if it names one."""
    path = Path(address.removesuffix(".gz"))
    name = path.name if ending_of(address)[1:] in FILE_SPLITS else path.stem  # eng.train
    spaced = _WORD_BREAK.sub(" ", _SHARD.sub("", name))
    words = re.findall(r"[^\W_]+", spaced.lower())
    folder, split = path.parent, FILE_SPLITS.get(path.parent.name.lower(), "")
    folder = folder.parent if split else folder
    if places := [at for at, word in enumerate(words) if word in FILE_SPLITS]:
        at = min(places, key=lambda at: FILE_SPLITS[words[at]] != "train")
        split = FILE_SPLITS[words.pop(at)]
    stem = "_".join(words)
    return folder, "" if stem.isdecimal() else stem, split  # train_1 is a shard
