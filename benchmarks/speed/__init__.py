"""mtsweep's speed beside its peers'."""
