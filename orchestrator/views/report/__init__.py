"""A run's results for people: tables, plots and report.html."""
