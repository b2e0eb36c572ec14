"""Reading a callable: its name, its docstring, and what each parameter takes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.core.errors import DefinitionError
from ferrule.tools.context import Context
from ferrule.tools.schema import docstrings
from ferrule.tools.schema.annotations import is_context, resolve
from ferrule.tools.schema.fields import object_schema
from ferrule.tools.schema.shapes import Shape, shape_of


class Signature:
    """A callable as a model sees it, and the way back to a Python call."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        self.shapes: dict[str, Shape] = {}
        self.contexts: list[str] = []
        self.positional: list[inspect.Parameter] = []
        source = layers(function)[-1]
        parameters, names = _open_parameters(function, name)
        self.description, described = docstrings.split(_docstring(function), names)
        for parameter in parameters:
            try:
                self._add(parameter, resolve(parameter.annotation, source))
            except (TypeError, NameError, AttributeError, SyntaxError, RecursionError) as error:
                raise DefinitionError(_unusable(name, parameter, error)) from None
        self.parameters = object_schema(self.shapes)
        for key, shape in self.shapes.items():
            if key in described:
                _describe(shape, described[key])

    def _add(self, parameter: inspect.Parameter, annotation: Any) -> None:
        if parameter.kind is parameter.POSITIONAL_ONLY:
            self.positional.append(parameter)
        if is_context(annotation):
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
        if len(found) > 100:
            raise DefinitionError(f"A {type(found[0]).__name__} cannot be a tool: it wraps without end.")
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


def _open_parameters(function: Callable[..., Any], name: str) -> tuple[list[inspect.Parameter], set[str]]:
    """All but `*args`, `**kwargs` and whatever a `partial` has bound; and the names of all."""
    try:
        parameters = inspect.signature(_without_wrapped(function)).parameters.values()
    except (TypeError, ValueError):
        raise DefinitionError(f"{name} cannot be a tool: it has no signature. Wrap it in a function.") from None
    bound = {key for layer in layers(function) if isinstance(layer, partial) for key in layer.keywords}
    unbound = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in bound]
    return unbound, bound.union(p.name for p in parameters)


def _without_wrapped(function: Any) -> Any:
    """`inspect` follows a partial's `__wrapped__` past the partial, and would offer the arguments that it has bound."""
    if not any(isinstance(layer, partial) and hasattr(layer, "__wrapped__") for layer in layers(function)):
        return function
    outer = next(layer for layer in layers(function) if isinstance(layer, partial))
    return partial(_without_wrapped(outer.func), *outer.args, **outer.keywords)


def _describe(shape: Shape, text: str) -> None:
    """Put the docstring's words first, and keep what the type says of itself."""
    own = shape.schema.get("description", "")
    shape.schema["description"] = own if text in own else f"{text} {own}".strip()


def _unusable(name: str, parameter: inspect.Parameter, error: Exception) -> str:
    if any(name in str(parameter.annotation) for name in ("RunContext", "ToolRuntime")):  # other frameworks' names
        fix = "Annotate it with ferrule.Context, whose `deps` is what you pass to ask(deps=…)."
    elif isinstance(error, NameError):
        fix = "Import the type at run time, not only under TYPE_CHECKING."
    else:
        fix = "Use a type that JSON can carry, or pass the value in through Context or functools.partial."
    return f"{name} cannot be a tool, because of its parameter `{parameter.name}`: {str(error).rstrip('.')}. {fix}"
