"""Converting unions of objects with pydantic: losing no field, and in linear time.

With no discriminator, pydantic tries each member of a union on the whole value, so a value that is n levels deep
is converted once for every choice of members above it. Here each union keeps its result for each value.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import InitErrorDetails, PydanticCustomError, core_schema

_WRONG_MEMBER = ("extra_forbidden", "unexpected_keyword_argument", "missing", "literal_error", "enum")
_KEPT_ERRORS = 8
# By union and value. Each holds its value too, so that no other takes that id.
_results: ContextVar[dict[tuple[str, int], tuple[Any, Any]]] = ContextVar("results")


def union_validator(adapter: TypeAdapter[Any], is_recursive: bool) -> Callable[[bytes], Any]:
    return partial(_validate_whole, _memoized_validator(adapter) if is_recursive else adapter.validate_json)


def _validate_whole(validate: Callable[..., Any], text: bytes) -> Any:
    """If the member that was meant refuses a value, pydantic takes another that fits by dropping that field."""
    try:
        return validate(text, extra="forbid")
    except ValidationError as error:
        if not all(_is_wrong_member(fault["type"]) for fault in _faults(error)):
            raise
    return validate(text)  # no value is at fault, so the further fields are ones that a model allows


def _memoized_validator(adapter: TypeAdapter[Any]) -> Callable[..., Any]:
    """Stands in for `adapter.validate_json`."""

    class Memoized:
        @classmethod
        def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
            return _with_memos(adapter.core_schema)

    holder = create_model("Holder", value=(Memoized, ...))
    holder.model_rebuild(force=True)  # else the models inside keep their own validators, which have no memos

    def validate(text: bytes, **options: Any) -> Any:
        token = _results.set({})
        try:
            # The schema has checked the JSON types. Behind a memo, strict mode would want Python's own.
            return vars(holder.model_validate_json(b'{"value":%b}' % text, strict=False, **options))["value"]
        except ValidationError as error:
            raise _rebuilt([fault | {"loc": fault["loc"][1:]} for fault in _faults(error)]) from None
        finally:
            _results.reset(token)

    return validate


def _with_memos(node: Any) -> Any:
    """A copy of a core schema."""
    if type(node) in (list, tuple):
        return type(node)(map(_with_memos, node))
    if type(node) is not dict:
        return node
    copy = {key: _with_memos(value) for key, value in node.items()}
    if copy.get("type") != "union":
        return copy
    reference = copy.pop("ref", None)
    # Each field that holds the union has a copy of its own, and they must share their results.
    key = sys.intern(repr(copy))
    return core_schema.no_info_wrap_validator_function(partial(_convert_once, key), copy, ref=reference)


def _convert_once(union: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict | list):
        return convert(value)
    results, key = _results.get(), (union, id(value))
    if key not in results:
        try:
            results[key] = (value, convert(value))
        except ValidationError as error:
            results[key] = (value, _rebuilt(_distinct(_faults(error))))
    result = results[key][1]
    if isinstance(result, ValidationError):
        raise result.with_traceback(None)
    return result


def _is_wrong_member(kind: str) -> bool:
    """Whether a fault of this type only says that another member of a union was meant."""
    return kind in _WRONG_MEMBER or kind.endswith("_type")


def _faults(error: ValidationError) -> list[Any]:
    return error.errors(include_url=False, include_context=False)


def _distinct(faults: list[Any]) -> list[Any]:
    """Every member repeats the faults under it, so their number too would grow with each level."""
    real = [fault for fault in faults if not _is_wrong_member(fault["type"])]
    distinct = {(fault["msg"], fault["loc"][-1:], id(fault["input"])): fault for fault in real or faults}
    return list(distinct.values())[:_KEPT_ERRORS]


def _rebuilt(faults: list[Any]) -> ValidationError:
    details = [
        InitErrorDetails(type=PydanticCustomError(fault["type"], fault["msg"]), loc=fault["loc"], input=fault["input"])
        for fault in faults
    ]
    return ValidationError.from_exception_data("value", details)
