"""Servers that people run themselves, and that need more than their API's codec."""
