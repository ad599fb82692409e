"""minBERT, other transformers encoders behind the same interface, and their checkpoints."""
