"""Model APIs: a codec for each, with no I/O in it, over one transport."""
