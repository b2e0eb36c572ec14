"""Data and rules with no I/O: messages, entries, events, protocols, errors, fold and plan."""
