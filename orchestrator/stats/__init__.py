"""The score, intervals and verdicts, on arrays alone. docs/ablations.md gives the method."""
