"""Ferrule's logger, which holds no secret and is silent until the program sets up logging."""

import logging
import sys

from ferrule.core.secrets import redact_error, redact_record
from ferrule.core.text import printable

log = logging.getLogger("ferrule")
log.addHandler(logging.NullHandler())
log.addFilter(redact_record)

FOR_TOOL_AUTHOR = {"for_tool_author": True}  # marks a record that a program may hide from its end users


def warn_visibly(logger: logging.Logger, text: str) -> None:
    """Warn so that it is seen, also in a program that has not set up logging."""
    text = printable(redact_error(text))
    logger.warning("%s", text)
    if not is_heard(logger):
        print(f"ferrule: {text}", file=sys.stderr)


def is_heard(logger: logging.Logger | None) -> bool:
    """Whether the program has set up a handler that this logger's records reach."""
    while logger:
        if not all(isinstance(handler, logging.NullHandler) for handler in logger.handlers):
            return True
        logger = logger.parent if logger.propagate else None
    return False
