"""From a task's files to labelled tokens, and how its predictions are scored."""
