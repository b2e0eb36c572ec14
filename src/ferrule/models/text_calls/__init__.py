"""Calls that are written as text: noticing them on any model, and running them on one with no native calling."""
