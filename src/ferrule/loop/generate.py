"""Asking the model for its next message, with a request that fits its context."""

import re
from time import time
from zlib import crc32

from msgspec.structs import replace

from ferrule.context.compaction import FULL, Compactor
from ferrule.context.window import corrected, used, window
from ferrule.core.entries import Compacted
from ferrule.core.errors import ContextOverflow
from ferrule.core.events import Compaction, StepFinished
from ferrule.core.messages import Assistant, Call
from ferrule.core.protocols import Request, Sink
from ferrule.core.sizes import text_size, tokens, tools_size
from ferrule.core.state import State
from ferrule.core.text import valid_unicode
from ferrule.loop.hooks import wrap
from ferrule.loop.run import Run

_USABLE_ID = re.compile(r"[^\x00-\x1f/~\ud800-\udfff]{1,400}")  # a store takes it, and it cannot pass for a child's
_OVERFLOWS = 5  # in a row, each followed by a further compaction


async def generate(run: Run) -> None:
    overflows = 0
    while True:
        request = await next_request(run)
        try:
            message = await _ask(run, request, run.sink)
            break
        except ContextOverflow as error:
            overflows += 1
            if overflows > _OVERFLOWS or not await _recover(run, request, error):
                raise
    run.record(_with_unique_ids(message, run.state))
    if run.sink:
        run.emit(StepFinished(message.usage))
    run.budget.add((message.usage,), steps=0)


async def next_request(run: Run) -> Request:
    """Choose the tools and, if the window is nearly full, make room. Both are journalled."""
    request = await _request(run)
    size = window(run.setup.model, run.state)
    if used(run.state) > size * FULL and await _compact(run, size, overflowed=False):
        return await _request(run)
    return request


async def _request(run: Run) -> Request:
    setup = run.setup
    tools = await run.offer.specs(await setup.catalog.open(), text_size(setup.instructions))
    output = setup.output.schema if setup.output else None
    return Request(setup.instructions, run.state.messages, tools, output, run.memo)


async def _recover(run: Run, refused: Request, error: ContextOverflow) -> bool:
    """Take the overflow as word of the true window. False if the request cannot be made smaller."""
    model = run.setup.model
    size = corrected(model, run.state, error.window)
    if run.state.windows.get(model.name) != size:
        run.record(Compacted(0, window=size, model=model.name, at=time()))
        if tools_size((await _request(run)).tools) < tools_size(refused.tools) / 2:
            return True
    return await _compact(run, size, overflowed=True)


async def _compact(run: Run, size: int, *, overflowed: bool) -> bool:
    compactor, before = Compactor(run.state, size, overflowed), run.state.size
    if not (plan := compactor.plan()):
        return False
    entry = Compacted(plan.count, reader=run.offer.reader, at=time())
    if plan.summarise:
        try:
            written = await _ask(run, compactor.summary_request(plan.count), None)
        except ContextOverflow:
            written = None
        usage = (written.usage,) if written else ()
        entry = replace(entry, summary=valid_unicode(compactor.summary(plan.count, written)), usage=usage)
    run.record(entry)
    run.emit(Compaction(plan.summarise, tokens(before - run.state.size)))
    run.budget.add(entry.usage, steps=0)
    await run.journal.save()
    return True


async def _ask(run: Run, request: Request, sink: Sink | None) -> Assistant:
    """Make one request through the middleware, and time it."""
    model, began = run.setup.model, time()
    message: Assistant
    if run.setup.middleware:
        message = await wrap(run.setup.middleware, "on_request", lambda r: model.generate(r, sink))(request)
    else:
        message = await model.generate(request, sink)
    return replace(message, at=began, seconds=time() - began)


def _with_unique_ids(message: Assistant, state: State) -> Assistant:
    """Servers leave ids out, repeat them, or start again at call_0; a result needs one of its own."""
    renamed, taken, seen = {}, state.results, set()
    for index, part in enumerate(message.parts):
        if type(part) is Call:
            id, attempt = part.id, 0
            while id in taken or id in seen or not _USABLE_ID.fullmatch(id):
                attempt += 1
                id = f"call_{crc32(b'%d.%d.%d' % (len(taken), index, attempt)):08x}"
            seen.add(id)
            if attempt:
                renamed[index] = replace(part, id=id)
    if not renamed:
        return message
    return replace(message, parts=tuple(renamed.get(index, part) for index, part in enumerate(message.parts)))
