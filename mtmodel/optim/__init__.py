"""Optimizers, schedules, weight averaging and balancers."""
