"""From data files to rows of cells. It knows nothing of tasks."""
