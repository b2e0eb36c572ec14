"""Asking the model for its next message."""

from time import time
from zlib import crc32

from msgspec.structs import replace

from ferrule.core.entries import CHILD_CALL, CHILD_THREAD
from ferrule.core.events import StepFinished
from ferrule.core.messages import Assistant, Call
from ferrule.core.protocols import Request
from ferrule.loop.hooks import wrap
from ferrule.loop.run import Run


async def generate(run: Run) -> None:
    setup = run.setup
    listing = await setup.catalog.open()
    output = setup.output.schema if setup.output else None
    request = Request(setup.instructions, run.state.messages, listing.specs, output, run.memo)
    message = await ask_model(run, request)
    run.record(_with_unique_ids(message, run.state.ids))
    if run.sink:
        run.emit(StepFinished(message.usage))
    run.budget.add((message.usage,), steps=0)


async def ask_model(run: Run, request: Request) -> Assistant:
    """Make one request through the middleware, and time it."""
    model, began = run.setup.model, time()
    if run.setup.middleware:
        message = await wrap(run.setup.middleware, "on_request", lambda r: model.generate(r, run.sink))(request)
    else:
        message = await model.generate(request, run.sink)
    return replace(message, at=began, seconds=round(time() - began, 4))  # type: ignore[no-any-return]


def _with_unique_ids(message: Assistant, taken: set[str]) -> Assistant:
    """Servers leave ids out, repeat them, or start again at call_0; a result needs one of its own."""
    parts, seen = list(message.parts), set()
    for index, part in enumerate(parts):
        if type(part) is Call:
            id, attempt = part.id, 0
            while not id or id in taken or id in seen or CHILD_CALL in id or CHILD_THREAD in id:
                attempt += 1
                id = f"call_{crc32(b'%d.%d.%d' % (len(taken), index, attempt)):08x}"
            seen.add(id)
            if attempt:
                parts[index] = replace(part, id=id)
    return replace(message, parts=tuple(parts))
