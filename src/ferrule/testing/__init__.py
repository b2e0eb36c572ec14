"""Testing an agent without a real model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.testing.replay import Offline, Replay, ReplayError
    from ferrule.testing.scripted import ScriptedModel, call

__all__ = ["Offline", "Replay", "ReplayError", "ScriptedModel", "call"]
_MODULES = {
    "Offline": "replay",
    "Replay": "replay",
    "ReplayError": "replay",
    "ScriptedModel": "scripted",
    "call": "scripted",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load on first use, because every pytest run imports this package for its plugin."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
