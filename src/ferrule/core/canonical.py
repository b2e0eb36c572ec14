"""One spelling for one JSON value, so that it can be compared and named alike in every process."""

import json
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec

canonical_json = msgspec.json.Encoder(order="deterministic").encode


def digest(value: Any) -> str:
    return blake2b(canonical_json(value), digest_size=16).hexdigest()


def order_free(schema: Any, keyword: str = "") -> Any:
    """The schema with its lists sorted, but for those that give an array's items by position.

    Lists that were made from sets come in another order in each process.
    """
    if isinstance(schema, dict):
        return {key: order_free(item, key) for key, item in schema.items()}
    if isinstance(schema, list | tuple | set | frozenset):
        items = [order_free(item) for item in schema]
        return items if keyword in ("items", "prefixItems") else sorted(items, key=canonical_json)
    return schema


def value_of(text: str, is_json: bool) -> Any:
    """A journalled value. One such as a date is given as plain text."""
    if is_json:
        for decode in msgspec.json.decode, json.loads:  # only the slower reads NaN and infinity
            with suppress(ValueError):
                return decode(text)
    return text
