"""Many trials: search spaces, plans, Ray Tune and Train, the ledger and the ranking."""
