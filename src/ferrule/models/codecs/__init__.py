"""Each API's wire format, with no I/O."""
