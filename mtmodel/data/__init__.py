"""From the files of a task set to labelled tokens."""
