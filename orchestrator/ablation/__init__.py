"""Which differences are real. docs/ablations.md gives the method."""
