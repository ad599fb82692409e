"""The `search` and `workers` sections of a sweep file."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from mtmodel.config.execution import Strategy

DEFAULT_TRIALS = 12
_MOST_TRIALS_BY_DEFAULT = 12  # of an arm under `seeds: auto`
_LOOKS = (5, 8, 12, 20, 30, 50, 80, 120, 200, 300, 500)  # in trials

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) *([smhd]) *")


def as_seconds(value: Any) -> float:
    parts = _DURATION.findall(value) if isinstance(value, str) else []
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not seconds or _DURATION.sub("", value):
        raise ValueError("needs a duration with its unit, such as 90s, 20m, 1h30m or 2d.")
    return seconds


Seconds = Annotated[float, BeforeValidator(as_seconds)]


def _as_seeds(value: Any) -> Any:
    if value != "auto" and (type(value) is not int or not 1 <= value <= 1000):
        raise ValueError("is a whole number from 1 to 1,000, or in an ablation `auto`.")
    return value


def _as_start(value: Any) -> Any:
    is_list = isinstance(value, list) and all(
        isinstance(each, dict) and all(isinstance(key, str) for key in each) for each in value
    )
    if not (is_list or isinstance(value, str | None)):
        raise ValueError("is a run folder, or a list of configurations such as [{lr: 1e-4}].")
    return value


def looks_up_to(most: int, folds: int) -> list[int]:
    """The numbers of trials at which an arm is judged, in whole rounds."""
    *looks, last = (folds * -(-count // folds) for count in (*_LOOKS, most))
    return [*dict.fromkeys(each for each in looks if each < last), last]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Search(_Section):
    method: Literal["tpe", "random", "grid", "ablation"] = "tpe"
    trials: Annotated[int, Field(ge=1, le=100_000)] | None = None  # a whole grid, or the default
    seeds: Annotated[
        Annotated[int, Field(ge=1, le=1000)] | Literal["auto"], BeforeValidator(_as_seeds)
    ] = 1
    max_seeds: Annotated[int, Field(ge=1, le=1000)] | None = None
    folds: Annotated[int, Field(ge=1, le=20)] = 1
    pruner: Literal["asha", "none"] | None = None  # by the method
    grace: Annotated[int, Field(ge=1)] = 1
    reduction: Annotated[int, Field(ge=2)] = 3
    seed: Annotated[int, Field(ge=0)] = 0
    time: Seconds | None = None
    start_from: Annotated[str | list[dict[str, Any]] | None, BeforeValidator(_as_start)] = None
    confirm: Annotated[int, Field(ge=0, le=100)] = 0
    confirm_seeds: Annotated[int, Field(ge=1, le=1000)] = 3
    keep: Annotated[int, Field(ge=1)] = 3

    @property
    def looks(self) -> list[int]:
        """The numbers of trials that a configuration may stop at; a seed has one for each fold."""
        if self.seeds != "auto":
            return [self.seeds * self.folds]
        most = self.max_seeds * self.folds if self.max_seeds else _MOST_TRIALS_BY_DEFAULT
        return looks_up_to(most, self.folds)

    @property
    def needs_every_epoch(self) -> bool:
        """Of a trial's predictions, as other rows than its own choose among them."""
        return self.method == "ablation" or self.folds > 1

    @property
    def prunes(self) -> bool:
        """Whoever asks for a grid usually wants every cell of it."""
        return self.pruner == "asha" if self.pruner else self.method in ("tpe", "random")


class Workers(_Section):
    per_trial: Annotated[int, Field(ge=1)] = 1
    strategy: Strategy = "ddp"
    cpus: Annotated[int, Field(ge=1)] | None = None
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    max_concurrent: Annotated[int, Field(ge=1)] | None = None
    micro_batch_size: Annotated[int, Field(ge=1)] | None = None
    activation_checkpointing: bool = False
    compile: bool | None = None  # on a GPU, if the sweep is long enough
    deepspeed: dict[str, Any] | str | None = None  # settings, or the file that holds them
    timeout: Seconds = 1800.0
    retries: Annotated[int, Field(ge=0)] = 3
    checkpoint_every: Seconds = 600.0
