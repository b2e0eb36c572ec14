"""Asking the model for its next message, with a request that fits its context."""

import re
from time import time
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from ferrule.core import json_repair
from ferrule.core.canonical import canonical_json
from ferrule.core.entries import Compacted
from ferrule.core.errors import ContextOverflow
from ferrule.core.messages import Assistant, Call, Part, Usage
from ferrule.core.protocols import Request
from ferrule.core.text import valid_unicode
from ferrule.core.tokens import text_size, tools_size
from ferrule.core.usage import cost_of
from ferrule.loop.answers import checked
from ferrule.loop.middleware import Middleware, hooks
from ferrule.loop.request_middleware import WrappedRequest
from ferrule.loop.run import Run
from ferrule.prompt.compaction import FULL, Compactor
from ferrule.prompt.window import corrected, used, window

_USABLE_ID = re.compile(r"[^\x00-\x1f/~\ud800-\udfff]{1,400}")  # a store takes it, and it cannot pass for a child's
_OVERFLOWS = 5  # in a row, each followed by a further compaction


async def model_step(run: Run) -> None:
    """The step counts against the limits from its start, so that children side by side cannot overrun them."""
    for scope in run.scopes:
        if scope.limits.cost is not None:
            cost_of(Usage(model=run.model.name, provider=run.model.provider))  # fail before any money is spent
    run.count_in_flight(1)
    try:
        message = await _ask_until_it_fits(run)
    finally:
        run.count_in_flight(-1)
    run.record(_with_usable_calls(run, message))


async def next_request(run: Run) -> Request:
    """Choose the tools and, if the window is nearly full, make room. Both are journalled."""
    request = await _request(run)
    size = window(run.model, run.state)
    if used(run.state) > size * FULL and await _compact(run, size, overflowed=False):
        return await _request(run)
    return request


async def _ask_until_it_fits(run: Run) -> Assistant:
    overflows = 0
    while True:
        request = await next_request(run)
        try:
            return checked(run, request, await _ask(run, request, is_step=True))
        except ContextOverflow as error:
            overflows += 1
            if overflows > _OVERFLOWS or not await _recover(run, request, error):
                raise


async def _request(run: Run) -> Request:
    setup = run.setup
    await run.open_tools()
    instructions = setup.instructions
    if setup.registry.toolsets and (guidance := setup.registry.guidance()):
        instructions = f"{instructions}\n\n{valid_unicode(guidance)}".lstrip()
    tools = await run.tools.specs(text_size(instructions))
    output = setup.output.schema if setup.output else None
    hosted = setup.registry.hosted
    return Request(instructions, run.state.messages, tools, output, run.memo, run.context, setup.borrowed, hosted)


async def _recover(run: Run, refused: Request, error: ContextOverflow) -> bool:
    """Take the overflow as word of the true window. False if the request cannot be made smaller."""
    model = run.model
    size = corrected(model, run.state, error.window)
    if run.state.windows.get(model.name) != size:
        run.record(Compacted(0, window=size, model=model.name, at=time()))
        if tools_size((await _request(run)).tools) < tools_size(refused.tools) / 2:
            return True
    return await _compact(run, size, overflowed=True)


async def _compact(run: Run, size: int, *, overflowed: bool) -> bool:
    compactor = Compactor(run.state, size, overflowed)
    if not (plan := compactor.plan()):
        return False
    entry = Compacted(plan.count, reader=run.tools.reader, at=time())
    if plan.summarise:
        request = replace(compactor.summary_request(plan.count), context=run.context, borrowed=True)
        try:
            written = await _ask(run, request, is_step=False)
        except ContextOverflow:
            written = None
        usage = (written.usage,) if written else ()
        entry = replace(entry, summary=valid_unicode(compactor.summary(plan.count, written)), usage=usage)
    run.record(entry)
    await run.journal.save()
    return True


async def _ask(run: Run, request: Request, *, is_step: bool) -> Assistant:
    """Make one request through the middleware, and time it. Only a step is streamed, not a summary."""
    began = time()
    if run.setup.middleware and (request_hooks := hooks(run.setup.middleware, Middleware.on_request)):
        message = await WrappedRequest(run, request_hooks, is_step).ask(request)
    else:
        if is_step and run.state.hidden:
            run.tools.declared(request.tools)
        message = await run.model.generate(request, run.sink if is_step else None)
    return replace(message, at=began, seconds=time() - began)


def _with_usable_calls(run: Run, message: Assistant) -> Assistant:
    """Servers send one call twice, leave ids out, or start again at call_0. A result needs an id of its own."""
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
            if part.id in ids or part.id in run.state.results or not _USABLE_ID.fullmatch(part.id):
                part, changed = replace(part, id=_new_id(run, part, index, ids)), True
            ids.add(part.id)
        parts.append(part)
    return replace(message, parts=tuple(parts)) if changed else message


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
    may_ask = run.journal.store and (run.setup.policy or run.lineage or run.tools.listing.may_ask)
    salt = crc32(f"{call.name}{call.arguments}".encode(errors="replace")) if may_ask else 0
    attempt = 1
    while True:
        id = f"call_{crc32(b'%d.%d.%d' % (len(run.state.results), index, attempt), salt):08x}"
        if id not in taken and id not in run.state.results:
            return id
        attempt += 1
