"""Reading a callable: its name, its docstring, and what each parameter takes."""

import inspect
import sys
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ferrule.core.errors import DefinitionError
from ferrule.tools import docstrings
from ferrule.tools.context import Context
from ferrule.tools.fields import object_schema
from ferrule.tools.shapes import Shape, shape_of


class Signature:
    """A callable as a model sees it, and the way back to a Python call."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        self.shapes: dict[str, Shape] = {}
        self.contexts: list[str] = []
        self.positional: list[inspect.Parameter] = []
        source = layers(function)[-1]
        self.description, described = docstrings.split(_docstring(function))
        for parameter in _open_parameters(function, name):
            try:
                self._add(parameter, _resolve(parameter.annotation, source))
            except (TypeError, NameError, AttributeError, SyntaxError) as error:
                raise DefinitionError(_unusable(name, parameter, error)) from None
        self.parameters = object_schema(self.shapes)
        for key, shape in self.shapes.items():
            if key in described:
                _describe(shape, described[key])

    def _add(self, parameter: inspect.Parameter, annotation: Any) -> None:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            self.positional.append(parameter)
        if _is_context(annotation):
            self.contexts.append(parameter.name)
        else:
            self.shapes[parameter.name] = shape_of(annotation, parameter.default)

    def call(self, values: dict[str, Any], context: Context[Any]) -> Any:
        if not (self.contexts or self.positional):
            return self.function(**values)
        values = values | dict.fromkeys(self.contexts, context)
        positional = [values.pop(parameter.name, parameter.default) for parameter in self.positional]
        return self.function(*positional, **values)


def layers(function: Any) -> list[Any]:
    """A callable and those that it wraps, outermost first."""
    found = [function]
    while inner := function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None):
        found.append(function := inner)
    return found


def name_of(function: Any) -> str:
    names = (getattr(layer, "__name__", None) for layer in layers(function))
    return next(filter(None, names), None) or type(layers(function)[-1]).__name__


def _docstring(function: Any) -> str | None:
    for layer in layers(function):
        if isinstance(layer, partial):
            text = vars(layer).get("__doc__")
        elif inspect.isroutine(layer):
            text = layer.__doc__ or inspect.getdoc(layer)  # the second looks in base classes
        elif isinstance(layer, type):
            text = layer.__doc__
        else:
            method = type(layer).__call__
            text = (inspect.isfunction(method) and method.__doc__) or layer.__doc__
        if text:
            return str(text)
    return None


def _open_parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    """Leave out `*args`, `**kwargs` and whatever a `partial` has bound."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise DefinitionError(f"{name} cannot be a tool: it has no signature. Wrap it in a function.") from None
    bound = {key for layer in layers(function) if isinstance(layer, partial) for key in layer.keywords}
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in bound]


def _resolve(annotation: Any, source: Any) -> Any:
    """Evaluate one annotation alone, so that a return type imported only for checkers does no harm."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    module = sys.modules.get(getattr(source, "__module__", ""))
    scope = getattr(source, "__globals__", None) or (vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, scope, {}, include_extras=True)["value"]
    except NameError:
        return typing.get_type_hints(holder, scope, _local_names(source), include_extras=True)["value"]


def _local_names(source: Any) -> dict[str, Any]:
    """The names around a nested function or a method: its class, its maker's frame and its closure."""
    names: dict[str, Any] = {}
    owner = getattr(source, "__self__", source)
    for cls in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
        names |= {cls.__name__: cls, **vars(cls)}
    frame: FrameType | None = sys._getframe()
    while frame:
        if getattr(source, "__qualname__", "").startswith(f"{frame.f_code.co_qualname}.<locals>."):
            names = dict(frame.f_locals) | names
        frame = frame.f_back
    for index, cell in enumerate(getattr(source, "__closure__", None) or ()):
        with suppress(ValueError):  # the cell is still empty
            names[source.__code__.co_freevars[index]] = cell.cell_contents
    return names


def _is_context(annotation: Any) -> bool:
    if type(annotation) is type:
        return issubclass(annotation, Context)
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(annotation)))
    return origin is Context


def _describe(shape: Shape, text: str) -> None:
    """Put the docstring's words first, and keep what the type says of itself."""
    own = shape.schema.get("description", "")
    shape.schema["description"] = own if text in own else f"{text} {own}".strip()


def _unusable(name: str, parameter: inspect.Parameter, error: Exception) -> str:
    if isinstance(error, NameError):
        fix = "Import the type at run time, not only under TYPE_CHECKING."
    else:
        fix = "Use a type that JSON can carry, or pass the value in through Context or functools.partial."
    return f"{name} cannot be a tool, because of its parameter `{parameter.name}`: {str(error).rstrip('.')}. {fix}"
