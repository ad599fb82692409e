"""Batches, the step and its capture, the loop, scoring and checkpoints."""
