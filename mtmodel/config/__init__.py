"""A trial's settings, as written and as resolved."""
