"""Named variants, so that adding one is a single definition and the loop knows none by name."""

from collections.abc import Callable
from typing import TypeVar

from mtmodel.common.errors import excerpt, suggest

T = TypeVar("T")


class Registry(dict[str, T]):
    def register(self, name: str) -> Callable[[T], T]:
        def add(variant: T) -> T:
            if name in self:
                raise ValueError(f"the name '{name}' is taken")
            self[name] = variant
            return variant

        return add

    def check(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"{excerpt(name)} is not known. {suggest(name, self)}")
        return name
