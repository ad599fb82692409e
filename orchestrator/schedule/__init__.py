"""What to train next and what to stop, decided from the ledger without Ray."""
