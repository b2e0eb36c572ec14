"""Evaluating a parameter's annotation, wherever its names were defined."""

import inspect
import re
import sys
import typing
from contextlib import suppress
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ferrule.tools.context import Context

_NAMES_CONTEXT = re.compile(r"""['"]?(?:(?:\w+\.)*Optional\[)?(?:\w+\.)*Context\b""")


def resolve(annotation: Any, source: Any) -> Any:
    """Evaluate one annotation alone, so that a return type imported only for checkers does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any
    if getattr(annotation, "__module__", "") == "builtins" and type(annotation) is type:
        return annotation
    try:
        resolved = _evaluate(annotation, source)
    except NameError:
        if is_context(annotation) or (isinstance(annotation, str) and _NAMES_CONTEXT.match(annotation)):
            return Context  # the type of its dependencies matters only to checkers
        raise
    if not is_context(resolved):
        _resolve_local_classes(resolved, source, set())
    return resolved


def is_context(annotation: Any) -> bool:
    if type(annotation) is type:
        return issubclass(annotation, Context)
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(is_context, get_args(annotation)))
    return origin is Context or get_origin(getattr(annotation, "__value__", None)) is Context


def _evaluate(annotation: Any, source: Any) -> Any:
    module = sys.modules.get(getattr(source, "__module__", ""))
    scope = getattr(source, "__globals__", None) or (vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    postponed = isinstance(annotation, str) or "'" in repr(annotation)
    return typing.get_type_hints(holder, scope, _local_names(source) if postponed else {}, include_extras=True)["value"]


def _resolve_local_classes(annotation: Any, source: Any, seen: set[type]) -> None:
    """msgspec and pydantic look for a field's postponed type in its module, where a local class is not."""
    inner = list(get_args(annotation))
    is_local = isinstance(annotation, type) and "<locals>" in annotation.__qualname__
    if is_local and annotation not in seen and not hasattr(annotation, "__pydantic_validator__"):
        seen.add(annotation)
        names = _local_names(source) | {annotation.__name__: annotation}
        hints = typing.get_type_hints(annotation, None, names, include_extras=True)
        for cls in annotation.__mro__:
            own = vars(cls).get("__annotations__", {}) if "<locals>" in cls.__qualname__ else {}
            own.update({name: hints[name] for name in own})
        inner += hints.values()
    for part in inner:
        _resolve_local_classes(part, source, seen)


def _local_names(source: Any) -> dict[str, Any]:
    """The names around a nested function or a method: its class, its maker's frame and its closure."""
    names = {parameter.__name__: parameter for parameter in getattr(source, "__type_params__", ())}
    owner = getattr(source, "__self__", source)
    for cls in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
        names |= {name: kind for name, kind in vars(cls).items() if isinstance(kind, type) or get_origin(kind)}
        names[cls.__name__] = cls
    frame = inspect.currentframe()
    place = getattr(source, "__qualname__", "")
    while frame and "<locals>" in place:
        if place.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    for index, cell in enumerate(getattr(source, "__closure__", None) or ()):
        with suppress(ValueError):  # the cell is still empty
            names[source.__code__.co_freevars[index]] = cell.cell_contents
    return names
