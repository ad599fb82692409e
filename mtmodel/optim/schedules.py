"""The share of the learning rate that a step uses."""

from collections.abc import Callable

from mtmodel.common.registry import Registry

# Each takes the share of the steps after the warm-up that are done, from 0 to just under 1.
SCHEDULES: Registry[Callable[[float], float]] = Registry(
    constant=lambda done: 1.0,
    linear=lambda done: 1.0 - done,
)


def rate_factor(schedule: Callable[[float], float], warmup: float, step: int, steps: int) -> float:
    """`step` counts from 0, and none has a rate of 0, which would waste its examples."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / (rising + 1)
    return schedule((step - rising) / (steps - rising))
