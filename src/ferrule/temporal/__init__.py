"""Runs on many machines: Temporal says which worker has a thread, and the store holds all that it says and does."""

from importlib.util import find_spec

from ferrule.core.errors import MissingExtra, RunFailed

if not find_spec("temporalio"):
    raise MissingExtra("Running on Temporal", "temporal")

from ferrule.temporal.client import Client, TemporalError, connect
from ferrule.temporal.worker import Worker

__all__ = ["Client", "RunFailed", "TemporalError", "Worker", "connect"]
