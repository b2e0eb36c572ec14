"""From a Python type to its JSON Schema and a converter: msgspec, or pydantic for a type that uses it."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time
from functools import partial, reduce
from importlib.util import find_spec
from operator import or_
from os import PathLike
from pathlib import PurePath
from types import GenericAlias, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

import msgspec
import typing_extensions

from ferrule.core.schemas import Schema, alternatives, is_recursive, walk

NO_DEFAULT: Any = inspect.Parameter.empty


class Shape(msgspec.Struct):
    """One value's schema. `convert` takes JSON that fits it; `None` means that JSON is already the value."""

    schema: Schema
    convert: Callable[[Any], Any] | None = None
    default: Any = NO_DEFAULT
    make_default: Callable[[], Any] | None = None
    alias: str | None = None

    @property
    def required(self) -> bool:
        return self.default is NO_DEFAULT and not self.make_default


def _whole_number(value: int | float) -> int:
    if type(value) is float and abs(value) >= 2**53:
        raise ValueError("a number this large loses digits unless it is written as an integer")
    return int(value)


_FORMATS = {datetime: "date-time", time: "time"}  # msgspec names these only if a time zone is required
# 5.0 is an integer to JSON Schema, and 5 a number, so both need converting.
_PLAIN: dict[type, tuple[str, Any]] = {
    str: ("string", None),
    bool: ("boolean", None),
    int: ("integer", _whole_number),
    float: ("number", float),
}


def shape_of(annotation: Any, default: Any = NO_DEFAULT) -> Shape:
    """Raises `TypeError` or `NameError` if no JSON can stand for the type."""
    if _is_pydantic(default) and type(default).__name__ == "FieldInfo":
        return _with_pydantic(annotation, default)
    if type(annotation) is type and annotation in _PLAIN:
        name, convert = _PLAIN[annotation]
        return Shape({"type": name}, convert, default)
    if _uses_pydantic(annotation, set()):
        return _with_pydantic(annotation, default)
    try:
        return _with_msgspec(annotation, default)
    except TypeError as error:
        # msgspec takes no union of two dataclasses or of two kinds of string, and pydantic does.
        if not find_spec("pydantic"):
            raise TypeError(f"{error} (with pydantic installed, more types work)") from None
        try:
            return _with_pydantic(annotation, default)
        except TypeError:
            raise error from None


def output_schema(annotation: Any) -> Schema:
    """Of a value that goes out, in which pydantic's fields have their own names and the computed ones are there."""
    if not _uses_pydantic(annotation, set()):
        return shape_of(annotation).schema
    from pydantic import TypeAdapter

    return TypeAdapter(_for_pydantic(annotation)).json_schema(mode="serialization", by_alias=False)


def _with_msgspec(annotation: Any, default: Any) -> Shape:
    annotation = _simplified(annotation)
    schema = msgspec.json.schema(annotation, schema_hook=_path_schema)
    return Shape(_described(schema, annotation), partial(_convert, annotation), default)


def _simplified(annotation: Any) -> Any:
    """An equivalent for the common types that msgspec refuses or describes too little."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        kept = [part for part in inner if not (str in inner and _is_path(part))]
        return reduce(or_, map(_simplified, kept))
    if origin in (list, Iterable, Sequence) and inner:
        return GenericAlias(list, _simplified(inner[0]))
    if annotation is datetime or annotation is time:
        return Annotated[annotation, msgspec.Meta(extra_json_schema={"format": _FORMATS[annotation]})]
    return Any if annotation is object else annotation


def _is_path(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    return isinstance(cls, type) and issubclass(cls, PathLike)


def _path_schema(cls: type) -> Schema:
    if issubclass(cls, PurePath):
        return {"type": "string"}
    raise TypeError(f"{cls.__name__} has no JSON form")


def _convert(annotation: Any, value: Any) -> Any:
    convert = partial(msgspec.convert, type=annotation, str_keys=True, dec_hook=_from_json)
    try:
        return convert(value)
    except msgspec.ValidationError:
        return convert(_with_integers(value))


def _with_integers(value: Any) -> Any:
    """5.0 as 5. msgspec's lax mode would do this, but it also reads "2027" as a time in 1970."""
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


def _from_json(cls: type, value: Any) -> Any:
    return cls(value)


def _with_pydantic(annotation: Any, default: Any) -> Shape:
    from pydantic import Field, PydanticUserError, TypeAdapter
    from pydantic.fields import FieldInfo

    if default is NO_DEFAULT:
        info = FieldInfo.from_annotation(annotation)
    else:
        info = FieldInfo.from_annotated_attribute(annotation, default)
    # A default or an alias belongs to the parameter, and pydantic warns if a bare type is given one.
    kept = ("description", "examples", "discriminator", "json_schema_extra")
    field = Field(**{name: getattr(info, name) for name in kept if getattr(info, name) is not None})
    annotated: Any = Annotated[(_for_pydantic(info.annotation), *info.metadata, field)]
    try:
        adapter = TypeAdapter(annotated)
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise TypeError(error.message.partition(". Set `arbitrary")[0]) from None
    validate: Callable[[bytes], Any] = adapter.validate_json
    recurs = "$defs" in schema and is_recursive(schema)
    if _has_union_of(schema, "object") or (recurs and _has_union_of(schema, "array")):
        from ferrule.tools.schema.unions import union_validator

        validate = union_validator(adapter, recurs)
    shape = Shape(_described(schema, annotation), lambda value: validate(msgspec.json.encode(value)))
    shape.alias = info.alias
    if not info.is_required():
        shape.make_default = partial(info.get_default, call_default_factory=True, validated_data={})
        shape.default = NO_DEFAULT if info.default_factory else info.default
    return shape


def _has_union_of(schema: Schema, kind: str) -> bool:
    """Whether a value may have to be told apart from another of its JSON type by what it holds."""
    for node in walk(schema):
        if "anyOf" in node and sum(option.get("type") == kind for option in alternatives(node, schema)) > 1:
            from pydantic import VERSION

            if tuple(map(int, VERSION.split(".")[:2])) < (2, 12):
                raise TypeError(f"a union of {kind}s needs pydantic 2.12 or later, and this is {VERSION}")
            return True
    return False


def _for_pydantic(annotation: Any) -> Any:
    """Before Python 3.12, pydantic refuses `typing.TypedDict` and wants the one in typing_extensions."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        fields = {}
        for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
            fields[name] = _for_pydantic(hint)
            if get_origin(hint) not in (Required, NotRequired):
                marker: Any = Required if name in annotation.__required_keys__ else NotRequired
                fields[name] = marker[fields[name]]
        copy = typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[misc]
        copy.__doc__ = annotation.__doc__
        return copy
    origin, inner = get_origin(annotation), get_args(annotation)
    portable = tuple(map(_for_pydantic, inner))
    if portable == inner:
        return annotation
    generic: Any = Union if origin is UnionType else origin
    return generic[portable if len(portable) > 1 else portable[0]]


def _described(schema: Schema, annotation: Any) -> Schema:
    """Take the text in `Annotated[int, "text"]` as the description."""
    options = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    extras = [extra for option in options if get_origin(option) is Annotated for extra in get_args(option)[1:]]
    texts = [text for extra in extras if isinstance(text := getattr(extra, "documentation", extra), str)]
    return schema | {"description": " ".join(texts)} if texts else schema


def _is_pydantic(thing: Any) -> bool:
    return type(thing).__module__.startswith(("pydantic", "annotated_types"))


def _uses_pydantic(annotation: Any, seen: set[int]) -> bool:
    """Look through the whole type, because msgspec would pass over a `Field`'s constraints in silence."""
    if id(annotation) in seen or not ("pydantic" in sys.modules or "annotated_types" in sys.modules):
        return False
    if _is_pydantic(annotation) or hasattr(annotation, "__pydantic_validator__"):
        return True
    inner = list(get_args(annotation))
    if isinstance(annotation, type) and getattr(annotation, "__annotations__", None):
        seen.add(id(annotation))
        inner += typing.get_type_hints(annotation, include_extras=True).values()
        if dataclasses.is_dataclass(annotation):
            inner += [field.default for field in dataclasses.fields(annotation)]
    elif hasattr(annotation, "__value__"):  # a `type` statement
        seen.add(id(annotation))
        inner.append(annotation.__value__)
    return any(_uses_pydantic(part, seen) for part in inner)
