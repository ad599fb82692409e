"""One file for each balancer. Importing it registers it."""

from mtmodel.optim.balancers import cagrad, famo, gradnorm, mgda, pcgrad, uncertainty, upgrad
from mtmodel.optim.balancing import BALANCERS

__all__ = ["BALANCERS", "cagrad", "famo", "gradnorm", "mgda", "pcgrad", "uncertainty", "upgrad"]
