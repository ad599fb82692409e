"""One trial: task data, minBERT, heads, the training loop and scoring. It knows nothing of Ray."""
