"""Sending a codec's requests: connections, retries, timeouts and event streams."""
