"""Which files make up which task and split, by their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.tables.files import address_of, ending_of
from mtmodel.tables.formats import ENDINGS
from mtmodel.tables.shards import find_shards
from orchestrator.cli.draft.names import SPLITS

_SHARD = re.compile(r"-\d{5}-of-\d{5}.*|^part-\d+.*|^\d+$")
_NO_DATA = re.compile(
    r"[._]|readme|licen[cs]e|dataset_(infos?|dict)\.|sample_?submission", re.IGNORECASE
)
_NO_NAME = ("data", "default", "plain_text")


@dataclass
class TaskFiles:
    folder: Path
    stem: str
    splits: dict[str, list[list[str]]] = field(default_factory=dict)  # rivals, each with its shards

    @property
    def name(self) -> str:
        folders = [each for each in self.folder.parts if each not in _NO_NAME]
        stem = "" if re.fullmatch(r"v?[\d_]*|data", self.stem) else self.stem
        name = re.sub(r"\W", "_", stem or folders[-1]).strip("_")
        return name if name[:1].isalpha() and name != "score" else f"task_{name}".strip("_")


def group_files(names: Sequence[str], notes: list[str]) -> list[TaskFiles]:
    """Files whose names differ only in their split and shard are one task's."""
    shards: dict[tuple[Path, str, str, str], list[str]] = {}
    for address in dict.fromkeys(each for name in names for each in _expanded(name)):
        if len(names) > 1 and _NO_DATA.match(Path(address).name):
            notes.append(f"Left out {address}, which by its name is no data.")
        else:
            shards.setdefault((*_parsed(address), ending_of(address)), []).append(address)
    groups: dict[tuple[Path, str], TaskFiles] = {}
    for (folder, stem, split, _), addresses in shards.items():
        group = groups.setdefault((folder, stem), TaskFiles(folder, stem))
        if split == "train" and split in group.splits:
            raise InputError(f"{addresses[0]} is a second train file of one task. Leave one out.")
        group.splits.setdefault(split, []).append(sorted(addresses))
    tasks = [group for group in groups.values() if "train" in group.splits]
    for stray in [group for group in groups.values() if "train" not in group.splits]:
        beside = [task for task in tasks if task.folder == stray.folder]
        homes = [task for task in beside if not stray.stem or stray.stem.startswith(task.stem)]
        if len(homes) == 1:  # such as dev.tsv beside in_domain_train.tsv
            for split, rivals in stray.splits.items():
                homes[0].splits.setdefault(split, []).extend(rivals)
        elif beside:
            files = [file for rivals in stray.splits.values() for own in rivals for file in own]
            notes += [f"Left out {file}, as no one train file has its name." for file in files]
        else:
            stray.splits["train"] = stray.splits.pop(min(stray.splits))[:1]
            notes.append(f"There is no train file, so {stray.splits['train'][0][0]} is trained on.")
            tasks.append(stray)
    return tasks


def _expanded(name: str) -> Iterator[str]:
    """A folder stands for the data files at any depth below it."""
    is_stored = not name.startswith("hf://") and ending_of(name) not in ENDINGS
    children = Location.of(address_of(name, Path())).children() if is_stored else []
    if not children:
        yield from find_shards(name, Path())
    for child in sorted(children, key=str):
        if not _NO_DATA.match(child.name) and (
            ending_of(child.name) in ENDINGS or child.children()
        ):
            yield from _expanded(str(child))


def _parsed(address: str) -> tuple[Path, str, str]:
    """The task's folder, the rest of the file's name, and its split."""
    path = Path(address.removesuffix(".gz"))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _SHARD.sub("", path.stem))
    words = re.findall(r"[^\W_]+", spaced.lower())
    folder, split = path.parent, SPLITS.get(path.parent.name.lower(), "")
    folder = folder.parent if split else folder
    if places := [at for at, word in enumerate(words) if word in SPLITS]:
        at = min(places, key=lambda at: SPLITS[words[at]] != "train")
        split = SPLITS[words.pop(at)]
    stem = "_".join(words)
    return folder, "" if stem.isdecimal() else stem, split or "train"  # train_1 is a shard
