"""The bounds on one program, and the values that leave it within them."""

from dataclasses import dataclass, fields
from math import isfinite
from typing import Any

from pydantic_monty import MontyClassProxy

from ferrule.core.errors import ConfigError, ToolError

_MAX_DEPTH = 100
_COLLECTIONS = (list, tuple, set, frozenset)


@dataclass(frozen=True)
class ProgramLimits:
    seconds: float
    memory: int
    calls: int
    output: int

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kinds, kind = ((int, float), "number") if field.type is float else ((int,), "whole number")
            if type(value) not in kinds or not (value > 0 and isfinite(value)):
                raise ConfigError(f"Code's {field.name} must be a positive {kind}, not {value!r}.")


class Allowance:
    """Room for what a program sends out, in characters.

    A list that holds another twice, fifty times over, is small in the interpreter and endless as text. So a value
    is measured while it is copied, before anything else reads it.
    """

    def __init__(self, size: int, complaint: str) -> None:
        self._left, self._complaint = size, complaint

    def spend(self, size: int) -> None:
        self._left -= size
        self.check()

    def check(self) -> None:
        if self._left < 0:
            raise ToolError(self._complaint)

    def copy(self, value: Any, depth: int = 0) -> Any:
        """The value with only dicts and lists as its containers. Raises `ToolError`."""
        if depth > _MAX_DEPTH:
            raise ToolError(f"A value that leaves a program may be nested only {_MAX_DEPTH} deep.")
        if isinstance(value, (str, bytes)):
            self.spend(len(value) + 1)
            return value
        if isinstance(value, int):
            self.spend(value.bit_length() // 3 + 1)  # `str` refuses a huge one
            return value
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, dict):
            self.spend(2)
            return {str(self.copy(key, depth + 1)): self.copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, _COLLECTIONS):
            self.spend(2)
            items = [self.copy(item, depth + 1) for item in value]
            # A set's order differs from process to process, and a resumed program must make the same calls.
            return items if isinstance(value, (list, tuple)) else sorted(items, key=_order)
        self.spend(len(str(value)))
        return value


def _order(item: Any) -> tuple[float, str]:
    return (item, "") if isinstance(item, int | float) else (0, repr(item))
