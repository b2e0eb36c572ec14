"""Programs that call tools: the model writes Python, and only the outcome enters its context."""

from importlib.util import find_spec

from ferrule.core.errors import MissingExtra

if not find_spec("pydantic_monty"):
    raise MissingExtra("Running programs", "code")

from ferrule.code.toolset import Code

__all__ = ["Code"]
