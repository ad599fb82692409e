"""The command line. Each command is a module whose `run` takes the options and gives the status."""

from orchestrator.cli.parser import main, sweep_main

__all__ = ["main", "sweep_main"]
