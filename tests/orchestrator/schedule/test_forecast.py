"""The time that is left."""

import pytest
from offline import ManualSweep, by_lr

from orchestrator.schedule.forecast import Forecast


def test_time_left_follows_the_pace_so_far(sweep_file):
    sweep = ManualSweep(
        sweep_file("space: {lr: [0.1, 0.2, 0.3]}\nsearch: {method: grid, seeds: 2}")
    )
    forecast = Forecast(sweep.coordinator)
    assert (forecast.at(0).left, forecast.at(0).seconds_left) == (6, None)
    sweep.mock(by_lr, trials=1)
    forecast.at(100)
    sweep.mock(by_lr, trials=3)
    assert forecast.at(120).seconds_left == pytest.approx(30)
