"""Testing an agent without a real model."""

from typing import TYPE_CHECKING

from ferrule._runtime.lazy import lazy_names

if TYPE_CHECKING:
    from ferrule.testing.replay import Offline, Replay, ReplayError
    from ferrule.testing.scripted import ScriptedModel, call

__all__ = ["Offline", "Replay", "ReplayError", "ScriptedModel", "call"]

_MODULES = {"replay": ("Offline", "Replay", "ReplayError"), "scripted": ("ScriptedModel", "call")}

if not TYPE_CHECKING:  # every pytest run imports this package, for its plugin
    __getattr__ = lazy_names(__name__, _MODULES)
