"""minBERT and the BERT checkpoints that it loads."""
