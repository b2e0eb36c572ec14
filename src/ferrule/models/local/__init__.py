"""A model on this machine, with no key: llama.cpp in a child process."""

from ferrule.models.local.files import is_downloaded
from ferrule.models.local.model import LocalConfig

__all__ = ["LocalConfig", "is_downloaded"]
