"""From YAML files and --set to a validated sweep."""
