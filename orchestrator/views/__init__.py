"""A run for people: the terminal, the report, dashboards and trackers."""
