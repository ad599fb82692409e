"""A run folder and what is derived from it. Reading one imports neither torch nor Ray."""
