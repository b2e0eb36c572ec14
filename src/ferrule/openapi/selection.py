"""Choosing operations by name, method, route or tag."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ferrule.core.errors import DefinitionError
from ferrule.core.text import clip, legal_name
from ferrule.openapi.operations import METHODS, Operation


def selects(selector: str, operation: Operation) -> bool:
    if selector == "*":
        return True
    if selector in METHODS:
        return selector == operation.method
    if selector.startswith("tag:"):
        selector, candidates = selector.removeprefix("tag:").strip(), operation.tags
    elif " /" in selector:
        candidates = (operation.route, operation.id)
    else:
        candidates = (operation.name, operation.id, legal_name(operation.name))
    return any(each == selector or fnmatchcase(each, selector) for each in candidates)


def check_selectors(selectors: Iterable[str], operations: list[Operation], api: str) -> None:
    """A misspelt one would leave a dangerous operation in, or unguarded. A method cannot be misspelt."""
    for selector in selectors:
        if selector in ("*", *METHODS) or any(selects(selector, operation) for operation in operations):
            continue
        if selector.startswith("tag:"):
            known = sorted({f"tag:{tag}" for operation in operations for tag in operation.tags})
        else:
            known = [operation.name for operation in operations]
        raise DefinitionError(
            f"No operation of {api} matches {selector!r}. Give a name, a method such as DELETE, a route such as "
            f"'GET /pets/*', or tag:NAME. It has: {clip(', '.join(known), 500) or 'none'}."
        )
