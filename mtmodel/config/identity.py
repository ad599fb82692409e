"""Which parts of a trial's config go into its id."""

import dataclasses
from typing import Any

from mtmodel.config.resolved import TrialConfig
from mtmodel.config.settings import VARIANTS
from mtmodel.tasks.kinds import KINDS

# Raise it when code that every trial runs changes. For one variant, raise its `revision` instead.
NUMERICS_VERSION = 2
# The seed is hashed apart, the data's hash has the kind, and a class's spelling changes nothing.
_LEFT_OUT = ("seed", "kind", "classes", "is_declared")
# These have defaults, and were in the first release's ids.
_ALWAYS_IN = ("low", "high", "is_multilabel", "has_positive", "weights")


def identity_of(value: Any) -> Any:
    """As JSON, without the fields that are at their default. So a new field changes no old id."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: identity_of(own)
            for field in dataclasses.fields(value)
            if field.name not in _LEFT_OUT
            and ((own := getattr(value, field.name)) != _default(field) or field.name in _ALWAYS_IN)
        }
    if isinstance(value, dict):
        return {key: identity_of(each) for key, each in value.items()}
    return list(map(identity_of, value)) if isinstance(value, tuple) else value


def revisions_of(config: TrialConfig) -> dict[str, int]:
    """The revision of each variant and task kind in use, if it is above 0."""
    used = [each for stage in config.stages for each in stage.variants_used()]
    used += [("kind", task.kind) for stage in config.stages for task in stage.tasks.values()]
    registries = VARIANTS | {"kind": KINDS}
    found = {f"{key}: {name}": registries[key].revisions.get(name) for key, name in used}
    return {variant: revision for variant, revision in found.items() if revision}


def _default(field: "dataclasses.Field[Any]") -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default
