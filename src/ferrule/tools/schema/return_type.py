"""From a function's return annotation to the schema of the JSON that code gets from calling it as a tool."""

import inspect
from collections import abc
from functools import reduce
from operator import or_
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from typing_extensions import TypedDict

from ferrule.core.messages import Media, Text
from ferrule.core.schemas import Schema
from ferrule.tools.returns import Final, Result
from ferrule.tools.schema.annotations import resolve
from ferrule.tools.schema.shapes import output_schema
from ferrule.tools.schema.signature import layers

_LISTS = (list, abc.Iterable, abc.Iterator, abc.Generator, abc.AsyncIterable, abc.AsyncIterator, abc.AsyncGenerator)


def return_schema(function: Any) -> Schema | None:
    """`None` if the annotation is missing, cannot be evaluated or has no JSON form. A tool needs none."""
    source = layers(function)[-1]
    try:
        annotation = source if isinstance(source, type) else inspect.signature(source).return_annotation
        return output_schema(_as_returned(resolve(annotation, source))) or None
    except Exception:  # evaluating an annotation runs the user's code
        return None


def _as_returned(annotation: Any) -> Any:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Result, Final, abc.Awaitable, abc.Coroutine):
        return _as_returned(inner[-1])
    if origin in (list, tuple) and any(Media in (each, *get_args(each)) for each in inner):
        return str  # its text, as for one alone
    if origin in _LISTS and inner:
        return GenericAlias(list, _as_returned(inner[0]))
    if origin in (Union, UnionType):
        return reduce(or_, map(_as_returned, inner))
    if isinstance(annotation, type) and issubclass(annotation, tuple) and hasattr(annotation, "_fields"):
        make: Any = TypedDict
        return make(annotation.__name__, get_type_hints(annotation))
    return str if annotation in (bytes, Media, Text) else annotation
