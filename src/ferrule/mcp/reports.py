"""Showing a person text that came from a server or a model."""

import logging
import sys

from ferrule.core.secrets import redact_error
from ferrule.core.text import is_visible

log = logging.getLogger("ferrule.mcp")


def report(text: str) -> None:
    """Warn so that it is seen, also in a program that has not set up logging."""
    log.warning("%s", text := printable(redact_error(text)))
    if not (logging.root.handlers or log.handlers):
        print(f"ferrule: {text}", file=sys.stderr)


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or hide text."""
    return "".join(c if is_visible(c) or c in "\n\t" else ascii(c)[1:-1] for c in text)
