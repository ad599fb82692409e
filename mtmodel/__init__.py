"""One trial: task data, minBERT, heads, the training loop and scoring. It knows nothing of Ray."""

# Part of every trial's id. Raise it when a change makes the same settings compute something else.
NUMERICS_VERSION = 2
