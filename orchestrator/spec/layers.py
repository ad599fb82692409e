"""One document from a sweep file, what it extends, and the --set options, later ones winning."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from mtmodel.config.settings import variant_settings
from orchestrator.spec import shipped
from orchestrator.spec.document import Document, dict_document, parse_document, read_document
from orchestrator.spec.past_run import PastRun, RunReader
from orchestrator.spec.space_parser import is_range, is_weights
from orchestrator.spec.workspace import workspace

SECTIONS = ("trial", "space", "ablation", "search", "workers")
TOP_KEYS = ("extends", "tasks", *SECTIONS, "score", "track")


class Layers:
    def __init__(
        self, source: Path | dict[str, Any], overrides: Sequence[str], read_run: RunReader
    ) -> None:
        self._read_run = read_run
        name = str(source) if isinstance(source, Path) else "the sweep's dict"
        self.document = Document(name, {section: {} for section in SECTIONS})
        self.bases: dict[str, Path] = {}  # the folder that each key's relative paths start from
        self.data_dir: Path | None = None  # of a run that is extended
        self.run_of_seed: PastRun | None = None  # if `trial.seed` is that of its winner
        self.pins: set[str] = set()  # the trial keys of --set, which override an arm's
        if isinstance(source, Path):
            self._add_file(source, chain=[])
        else:
            self._add_layer(dict_document(source, name), Path(), Path.cwd(), chain=[])
        for override in overrides:
            self._add_override(override)
        self.document.raise_problems()

    def find_run(self, name: str, beside: Path) -> PastRun | None:
        """Looks beside the sweep file first, and then in the current folder."""
        places = (Location.of(name, base) for base in (beside, workspace()))
        return next(filter(None, map(self._read_run, places)), None)

    def _add_file(self, file: Path, chain: list[Path]) -> None:
        if file.resolve() in chain:
            raise InputError(f"{chain[-1]}: extends: forms a cycle with {file}. Remove one.")
        found = file.resolve()
        self._add_layer(read_document(file), file.parent, found.parent, [*chain, found])

    def _add_layer(self, layer: Document, base: Path, beside: Path, chain: list[Path]) -> None:
        if (parent := layer.data.pop("extends", None)) is not None:
            self._extend(str(parent), layer.where("extends"), beside, chain)
        self.document.origins |= layer.origins
        self._add(layer.data, base)

    def _extend(self, parent: str, where: str, beside: Path, chain: list[Path]) -> None:
        try:
            run = self.find_run(parent, beside)
            if run is None:
                file = shipped.find(parent, beside, shipped.SPACES, "search space")
            else:
                self._add_winner(run)
                return
        except InputError as error:
            raise InputError(f"{where}: extends: {error}") from error
        self._add_file(file, chain)

    def _add_winner(self, run: PastRun) -> None:
        if run.winner is None:
            raise InputError(f"{run.folder} has no complete trial yet. Let that run finish first.")
        self._add(run.winner, Path())
        self.run_of_seed = run
        self.data_dir = Path(run.data_dir) if run.data_dir else None

    def _add_override(self, override: str) -> None:
        key, has_value, text = override.partition("=")
        if not has_value or not all(key.split(".")):
            raise InputError(f"--set {override}: write KEY=VALUE, such as --set trial.lr=3e-5.")
        if key == "extends":
            raise InputError("--set cannot change `extends`. Write it in the file.")
        value = parse_document(text, f"--set {key}").data
        origins = self.document.origins
        self.document.origins = {at: origins[at] for at in origins if not at.startswith(f"{key}.")}
        self.document.origins[key] = "--set"
        path = _regroup(key.split("."))
        if len(path) > {"space": 2, "ablation": 2, "workers": 2, "score": 1}.get(
            path[0], len(path)
        ):
            self._edit(path, value)
            return
        for name in reversed(path):
            value = {name: value}
        self.pins |= {key for key, _ in flat(self.document.mapping("trial", value.get("trial")))}
        self._add(value, Path())

    def _edit(self, path: list[str], value: Any) -> None:
        """Change a part of a dimension, the ablation, DeepSpeed's settings or the score."""
        parent = self.document.data
        for name in path[:-1]:
            name = next((key for key in parent if str(key) == name), name)
            if name == "deepspeed" and isinstance(parent.get(name), str):
                raise InputError(f"--set cannot reach into {parent[name]}. Edit that file.")
            if not isinstance(parent.get(name), dict):
                parent[name] = {}
            parent = parent[name]
        parent[path[-1]] = value
        self.document.data["space"] = self._flat_space("space", self.document.data["space"])

    def _add(self, layer: Mapping[Any, Any], base: Path) -> None:
        document, data = self.document, self.document.data
        for key, value in layer.items():
            if document.is_known(str(key), key, TOP_KEYS) and key not in SECTIONS:
                data[key], self.bases[key] = value, base
        if "tasks" in layer:  # the run's data folder was for the run's task set
            self.data_dir = None
        for key, value in flat(document.mapping("trial", layer.get("trial"))):
            data["trial"][key] = value
            self.run_of_seed = None if key == "seed" else self.run_of_seed
            data["space"] = _pin(data["space"], key, value)
        if "space" in layer and not layer["space"]:
            data["space"] = {}
        data["space"] |= self._flat_space("space", layer.get("space"))
        data["space"] = {key: value for key, value in data["space"].items() if value is not None}
        if "ablation" in layer and not layer["ablation"]:
            data["ablation"] = {}
        for section in ("ablation", "search", "workers"):
            for key, value in document.mapping(section, layer.get(section)).items():
                data[section][key], self.bases[f"{section}.{key}"] = value, base

    def _flat_space(self, place: str, raw: object) -> dict[str, Any]:
        space = dict(flat(self.document.mapping(place, raw)))
        for key, value in space.items():
            if is_weights(key, value):
                space[key] = [value]
            elif isinstance(value, dict) and not is_range(value):
                space[key] = {
                    choice: self._flat_space(f"{place}.{key}.{choice}", branch)
                    for choice, branch in value.items()
                }
        return space


def flat(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """`per_task: {sts: {pair: x}}` as `per_task.sts.pair: x`, and likewise `yogi.eps`."""
    for name, value in section.items():
        key = f"{prefix}{name}"
        if key.count(".") + 1 < _key_length(key.split(".")[0]) and isinstance(value, dict):
            yield from flat(value, f"{key}.")
        else:
            yield key, value


def _key_length(first: str) -> int:
    """The number of parts in a trial key that starts so."""
    return 3 if first == "per_task" else 2 if first in variant_settings() else 1


def _regroup(parts: list[str]) -> list[str]:
    """A dotted path in which per_task.TASK.KEY or VARIANT.SETTING is one step."""
    if not parts:
        return []
    length = _key_length(parts[0])
    if length == 2 and parts[1:2] and parts[1] not in variant_settings()[parts[0]].model_fields:
        length = 1  # a choice, as in space.optimizer.yogi.lr
    return [".".join(parts[:length]), *_regroup(parts[length:])]


def _pin(space: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """The space without `key`. Dimensions nested under the pinned value are still searched."""
    pinned: dict[str, Any] = {}
    for name, raw in space.items():
        has_branches = isinstance(raw, dict) and not is_range(raw)
        if name != key and has_branches:
            pinned[name] = {choice: _pin(branch, key, value) for choice, branch in raw.items()}
        elif name != key:
            pinned[name] = raw
        elif has_branches:
            pinned |= next((branch for choice, branch in raw.items() if choice == value), {})
    return pinned
