"""What a plug-in builds on. docs/plugins.md has an example of each."""

from mtmodel.balancing import BALANCERS, Balancer
from mtmodel.losses import LOSSES, BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from mtmodel.optimizers import OPTIMIZERS
from mtmodel.pooling import POOLINGS, Pooling

__all__ = [
    "BALANCERS",
    "LOSSES",
    "OPTIMIZERS",
    "POOLINGS",
    "Balancer",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "Loss",
    "Pooling",
    "SquaredError",
]
