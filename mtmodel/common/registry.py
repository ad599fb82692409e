"""Named variants, so that adding one is a single definition and the loop knows none by name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

from mtmodel.common.errors import excerpt, suggest

T = TypeVar("T")
VariantValues = Mapping[str, Any]  # by VARIANT.SETTING, such as yogi.eps


class Settings(BaseModel):
    """The base of a variant's own settings. Give each one a type and a default."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Registry(dict[str, T]):
    def __init__(self, **variants: T) -> None:
        super().__init__(variants)
        self.settings: dict[str, type[Settings]] = {}
        self.revisions: dict[str, int] = {}
        self._capturable: dict[str, bool] = {}

    def register(
        self,
        name: str,
        *,
        settings: type[Settings] | None = None,
        revision: int = 0,
        capturable: bool = False,
    ) -> Callable[[T], T]:
        """A variant with `settings` is given their values as its keyword argument `settings`.

        Raise `revision` when a change makes the variant compute something else. The trials that
        use it then get new ids, and no others do.

        `capturable` is a plug-in's promise that a CUDA graph can replay it; see docs/plugins.md.
        """

        def add(variant: T) -> T:
            if name in self:
                raise ValueError(f"the name '{name}' is taken")
            if settings:
                settings()  # raises for one that has no default
                self.settings[name] = settings
            if revision:
                self.revisions[name] = revision
            self[name], self._capturable[name] = variant, capturable
            return variant

        return add

    def remove(self, name: str) -> None:
        for part in (self, self.settings, self.revisions, self._capturable):
            part.pop(name, None)

    def check(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"{excerpt(name)} is not known. {suggest(name, self)}")
        return name

    def configured(self, name: str, values: VariantValues) -> Any:
        """The variant, with its own settings among `values` filled in."""
        variant: Any = self[name]
        if name not in self.settings:
            return variant
        model = self.settings[name]
        own = {
            key: values[dotted]
            for key in model.model_fields
            if (dotted := f"{name}.{key}") in values
        }
        return partial(variant, settings=model(**own))

    def is_capturable(self, name: str) -> bool:
        return not self.is_plugin(name) or self._capturable.get(name, False)

    def is_plugin(self, name: str) -> bool:
        return not getattr(self[name], "__module__", "").startswith(("mtmodel.", "torch.nn."))
