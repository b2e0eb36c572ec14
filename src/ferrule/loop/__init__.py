"""The driver: `advance` does one planned step and journals what happened."""
