"""Mocked ablations whose arms have a known quality, for the tests of the views."""

import numpy as np
from offline import OfflineSweep

from mtmodel.common.hashing import generator_from

LADDER = """
tasks: sample
trial: {pooling: cls, epochs: 1}
search: {seeds: 4}
ablation:
  carry: better
  tune: {lr: {times: [1, 3]}}
  margin: 0.05
  steps:
    pooling: {mean: {pooling: mean}, max: {pooling: max}}
    head: {wide: {head_layers: 2, head_width: 99}}
    rates: {heads: {head_lr: 1.5e-3}}
    averaging: {slow: {averaging: 0.9995}}
"""


def mock_ladder(file, *overrides, diverges=lambda settings: False):
    """Mean pooling helps, a wide head hurts, `head_lr` does nothing, and max pooling is erratic."""

    def predict(settings, epoch, task):
        pooling, seed, targets = settings["pooling"], settings["seed"], task.dev.targets
        skill = 0.4 + 0.4 * (pooling == "mean") - 0.5 * ("head_width" in settings)
        skill += (pooling == "max") * (0.3 if seed % 2 else -0.25)
        random = generator_from(seed, task.spec.kind, task.is_pair)
        return np.where(random.random(len(targets)) < skill, targets, random.permutation(targets))

    sweep = OfflineSweep(file, *overrides)
    return sweep.mock(lambda settings, _: None if diverges(settings) else 0, predict=predict)
