"""A policy against instructions that are planted in what an agent reads: no new recipient without a question."""

from ferrule.guard.policy import Guard

__all__ = ["Guard"]
