"""What a plug-in builds on. docs/plugins.md has an example of each."""

from mtmodel.common.registry import Settings
from mtmodel.nn.losses import LOSSES, BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from mtmodel.nn.pooling import POOLINGS, Pooling
from mtmodel.optim.balancers import BALANCERS
from mtmodel.optim.balancing import Balancer
from mtmodel.optim.optimizers import OPTIMIZERS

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
    "Settings",
    "SquaredError",
]
