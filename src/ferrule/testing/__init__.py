"""Testing an agent without a real model."""

from ferrule.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
