"""The commands other than `sweep`. Each module's `run` takes the options and gives the status."""
