"""A user's own module of variants. It travels to the workers as its source."""

import sys
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mtmodel.common.errors import InputError, describe
from mtmodel.config.settings import VARIANTS, variant_settings

_REGISTRIES = list(VARIANTS.values())
_loaded: dict[str, tuple["Plugin", list[set[str]]]] = {}  # with what each added to the registries


@dataclass(frozen=True)
class Plugin:
    name: str  # of its file
    source: bytes

    @staticmethod
    def read(file: str | Path) -> "Plugin":
        try:
            return Plugin(Path(file).name, Path(file).read_bytes())
        except OSError as error:
            raise InputError(f"--plugin {file}: {error.strerror}. Name a Python file.") from error

    def load(self) -> None:
        """Run it, once. Another version of the same file takes the place of the earlier one."""
        if self.name in _loaded and _loaded[self.name][0] == self:
            return
        self.unload()
        before = [set(registry) for registry in _REGISTRIES]
        module = types.ModuleType(f"mtsweep_plugin_{Path(self.name).stem}")
        sys.modules[module.__name__] = module  # dataclasses look their module up
        try:
            exec(compile(self.source, self.name, "exec"), vars(module))
            problem = None
            variant_settings()  # raises if two variants' keys would clash
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [each.lineno for each in frames if each.filename == self.name]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            problem = f"{self.name}:{line}: {describe(error)}\nMend the plug-in."
        added = [set(now) - earlier for now, earlier in zip(_REGISTRIES, before, strict=True)]
        _loaded[self.name] = self, added
        if problem:
            self.unload()
            raise InputError(problem)

    def unload(self) -> None:
        if self.name in _loaded:
            for registry, names in zip(_REGISTRIES, _loaded.pop(self.name)[1], strict=True):
                for name in names:
                    registry.remove(name)


def load_plugins(files: Sequence[str | Path]) -> list[Plugin]:
    plugins = list(dict.fromkeys(map(Plugin.read, files)))
    if len({plugin.name for plugin in plugins}) < len(plugins):
        raise InputError("--plugin: two of the files have the same name. Rename one.")
    for plugin in plugins:
        plugin.load()
    return plugins
