"""Giving each call of a model's message an id of its own. Servers send a call twice, leave ids out, or reuse them."""

from typing import Any
from zlib import crc32

from msgspec.structs import replace

from ferrule.core import json_repair
from ferrule.core.canonical import canonical_json
from ferrule.core.messages import USABLE_ID, Assistant, Call, Part
from ferrule.loop.run import Run


def with_usable_calls(run: Run, message: Assistant) -> Assistant:
    """The same id, name and arguments twice are one call."""
    if len(message.parts) == 1 and (type(only := message.parts[0]) is not Call or _is_usable(run, only.id)):
        return message
    parts: list[Part] = []
    ids: set[str] = set()
    kept: dict[str, list[Call]] = {}  # by the id that the server gave
    changed = False
    for index, part in enumerate(message.parts):
        if type(part) is Call:
            if part.id and any(_is_twin(part, earlier) for earlier in kept.get(part.id, ())):
                changed = True
                continue
            kept.setdefault(part.id, []).append(part)
            if part.id in ids or not _is_usable(run, part.id):
                part, changed = replace(part, id=_new_id(run, part, index, ids)), True
            ids.add(part.id)
        parts.append(part)
    return replace(message, parts=tuple(parts)) if changed else message


def _is_usable(run: Run, call_id: str) -> bool:
    was_used = call_id in run.state.results or run.state.had(call_id)
    return not was_used and USABLE_ID.fullmatch(call_id) is not None


def _is_twin(call: Call, earlier: Call) -> bool:
    return call.name == earlier.name and _comparable(call.arguments) == _comparable(earlier.arguments)


def _comparable(arguments: str) -> Any:
    try:
        return canonical_json(json_repair.read_object(arguments)[0])
    except json_repair.Unreadable:
        return arguments


def _new_id(run: Run, call: Call, index: int, taken: set[str]) -> str:
    """The same in every run, as recordings need.

    A stored thread may be deleted and begun again, and an old approval must not fit another call of the new one.
    """
    may_ask = run.journal.store and (run.setup.policies or run.lineage or run.tools.listing.may_ask)
    salt = crc32(f"{call.name}{call.arguments}".encode(errors="replace")) if may_ask else 0
    attempt = 1
    while True:
        id = f"call_{crc32(b'%d.%d.%d' % (run.state.result_count, index, attempt), salt):08x}"
        if id not in taken and _is_usable(run, id):
            return id
        attempt += 1
