"""A run folder: its parts, and which folder a sweep belongs in."""

import json
import re
from typing import TYPE_CHECKING

from mtmodel.common.errors import InputError
from mtmodel.common.hashing import digest
from mtmodel.common.storage import Location
from mtmodel.training.trial_folder import TrialFolder
from orchestrator.run.history import History
from orchestrator.run.ledger import Ledger
from orchestrator.run.ranking import rank_configs, winner_of
from orchestrator.spec.past_run import PastRun, Trained
from orchestrator.spec.space import Space
from orchestrator.spec.task_dict import FROM_A_DICT
from orchestrator.spec.workspace import workspace

if TYPE_CHECKING:
    from orchestrator.plan.definition import Definition

FORMAT_VERSION = 2
_ID = re.compile("[0-9a-f]{12}")


class RunFolder:
    def __init__(self, root: Location) -> None:
        self.root, self.manifest, self.ledger = root, root / "run.json", root / "ledger"
        self.leases, self.log = root / "leases", root / "sweep.log"
        self.best, self.report = root / "best", root / "report.html"
        self.reproduce = root / "reproduce"
        self.task_set = self.reproduce / "tasks.yaml"
        self.pretrained = root / "pretrained"
        self.features = root / "features"  # frozen encoders' vectors, until the run has finished
        self.phases = root / "phases"  # those of `pretrain_tasks`, for as long

    def trial(self, trial_id: str) -> TrialFolder:
        return TrialFolder(self.root / "trials" / trial_id)

    def dev_rows(self, task: str) -> Location:
        return self.root / "dev" / f"{task}.parquet"

    def encoder_files(self, encoder_id: str) -> Location:
        """An encoder's tokenizer and the plug-ins, which go into every exported model."""
        return self.root / "encoders" / encoder_id[:12]

    def base_weights(self, encoder_id: str) -> Location:
        """A pre-trained encoder, of which its LoRA trials hold no copy."""
        return self.pretrained / f"{encoder_id[:12]}.safetensors"

    def feature_store(self, encoder_id: str) -> Location:
        return self.features / encoder_id[:12]

    def feature_stores(self) -> list[Location]:
        return [e for e in self.features.children() if _ID.fullmatch(e.name)]

    def pretrained_phase(self, phase_id: str, seed: int) -> Location:
        return self.phases / digest([phase_id, seed])[:12]

    def pretrained_phases(self) -> list[TrialFolder]:
        return [TrialFolder(e) for e in self.phases.children() if _ID.fullmatch(e.name)]

    def is_run(self) -> bool:
        return self.manifest.exists()

    def definition(self) -> dict[str, str]:
        if not self.is_run():
            raise InputError(f"{self.root} is not a run folder: it has no run.json.")
        try:
            manifest = json.loads(self.manifest.read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.root} was written by a newer mtsweep. Upgrade mtsweep.")
            return dict(manifest["definition"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.manifest} is damaged. Restore it, or give --out.") from error

    def history(self) -> History:
        self.definition()  # raises if this is not a run, or its format is too new
        return Ledger(self.ledger).history

    def mismatch(self, definition: "Definition") -> str | None:
        """Why a sweep with this definition cannot use the folder, if it cannot."""
        if not self.is_run():
            others = [child for child in self.root.children() if child != self.leases]
            return "holds other files" if others else None
        changes = definition.changes_from(self.definition())
        if not changes or definition.keeps(changes, self._trained):
            return None
        lines = (
            f"\n  {key}: {_brief(old)} -> {_brief(new)}" for key, (old, new) in changes.items()
        )
        return "holds a run with other settings or data:" + "".join(lines)

    def _trained(self) -> Trained | None:
        history = self.history()
        if not history.launches:
            return None
        is_search = history.launch.method != "ablation"  # it goes back to all that it proposed
        points = {
            config.id: config.point
            for config in history.configs.values()
            if is_search or any(trial.epochs for trial in config.trials.values())
        }
        return Trained(Space.from_json(history.launch.space), points, history.launch.auto_precision)

    def claim(self, definition: "Definition") -> None:
        """Call it with the lease held."""
        self.require(definition)
        for part in (self.root, self.ledger, self.best, self.reproduce, self.pretrained):
            part.discard_partial_files()
        # An older run gets records of today's format from here on.
        manifest = {"format_version": FORMAT_VERSION, "definition": definition.entries}
        self.manifest.write_bytes(json.dumps(manifest, indent=2).encode())

    def require(self, definition: "Definition") -> None:
        if mismatch := self.mismatch(definition):
            hint = " search.start_from takes over the trials that still fit." * self.is_run()
            raise InputError(f"{self.root} {mismatch}\nGive another --out, or leave it out.{hint}")


def read_past_run(root: Location) -> PastRun | None:
    folder = RunFolder(root)
    if not folder.is_run():
        return None
    history = folder.history()
    ranked = [each.config.settings for each in rank_configs(history) if each.is_ranked]
    if (winner := winner_of(history)) is None:
        return PastRun(root, ranked)
    launch, trial = history.launch, history.settings_of(winner)
    tasks = str(folder.task_set) if launch.tasks == FROM_A_DICT else launch.tasks
    keys = {"tasks": tasks, "score": launch.score, "trial": trial}
    has_searched = len(history.configs) > 1 and launch.method != "ablation"
    return PastRun(
        root, ranked, keys, launch.data_dir, launch.seeds[0], has_searched, history.looks
    )


def choose_folder(out: str | None, default_name: str, definition: "Definition") -> RunFolder:
    if out is not None:
        folder = RunFolder(Location.of(out, workspace()))
        folder.require(definition)
        return folder
    runs = Location.of("runs", workspace())
    numbered = (f"{default_name}-{number}" for number in range(2, len(runs.children()) + 2))
    taken = [child.name for child in runs.children() if _is_numbered(child.name, default_name)]
    folders = [RunFolder(runs / name) for name in (default_name, *taken, *numbered)]
    fitting = [folder for folder in folders if not folder.mismatch(definition)]
    runs_first = sorted(fitting, key=lambda folder: not folder.is_run())
    same = (e for e in fitting if e.is_run() and not definition.changes_from(e.definition()))
    return next(same, runs_first[0])


def _is_numbered(name: str, stem: str) -> bool:
    return name.startswith(f"{stem}-") and name.removeprefix(f"{stem}-").isdecimal()


def _brief(value: str | None) -> str:
    if value is None:
        return "(not set)"
    is_hash = len(value) == 64 and value.isalnum()
    return f"hash {value[:8]}" if is_hash else value
