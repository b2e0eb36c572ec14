"""Making room in the context: before it is full, after the provider has refused a request, or when asked to."""

from time import time

from msgspec.structs import replace

from ferrule.core.entries import Compacted
from ferrule.core.errors import ContextOverflow, ProviderError, RequestTooLarge
from ferrule.core.messages import Assistant, Message, ToolResult
from ferrule.core.protocols import Request
from ferrule.core.text import valid_unicode
from ferrule.core.tokens import tools_size
from ferrule.loop.requests import build_request, send
from ferrule.loop.run import Run
from ferrule.prompt.compaction import CompactionPlan, Compactor
from ferrule.prompt.omission import may_be_in_history
from ferrule.prompt.summary import Summariser
from ferrule.prompt.window import corrected, used, window


async def make_room(run: Run, request: Request) -> Request:
    """The request to send in place of this one, which nearly fills the window."""
    try:
        is_compacted = await _compact(run, window(run.model, run.state), overflowed=False)
    except ProviderError as error:
        if not may_be_in_history(run.state, error):
            raise
        return request  # it may still fit, and its own failure leads to the cause
    return await build_request(run) if is_compacted else request


async def shrink_after(run: Run, refused: Request, error: ProviderError) -> bool:
    """False if the request was not too large, or cannot be made smaller."""
    model = run.model
    if isinstance(error, RequestTooLarge):  # a limit in bytes, which says nothing of the window
        return await _compact(run, int(used(run.state) * 0.9), overflowed=True)
    if not isinstance(error, ContextOverflow):
        return False
    size = corrected(model, run.state, error.window)
    if run.state.windows.get(model.name) != size:
        run.record(Compacted(0, window=size, model=model.name, at=time()))
        if tools_size((await build_request(run)).tools) < tools_size(refused.tools) / 2:
            return True
    return await _compact(run, size, overflowed=True)


async def summarise_now(run: Run) -> bool:
    """Summarise all but the latest step, however much room is left. False if there is too little to summarise."""
    compactor = Compactor(run.state, window(run.model, run.state), overflowed=False)
    if not (plan := compactor.full_summary()):
        return False
    await run.open_tools()
    run.record(await _compaction(run, plan, compactor.room))
    return True


async def _compact(run: Run, size: int, *, overflowed: bool) -> bool:
    compactor = Compactor(run.state, size, overflowed)
    if not (plan := compactor.plan()):
        return False
    run.record(await _compaction(run, plan, compactor.room))
    await run.journal.save()
    return True


async def _compaction(run: Run, plan: CompactionPlan, room: float) -> Compacted:
    entry = Compacted(plan.count, reader=run.tools.reader, cut_to=plan.cut_to)
    if plan.summarise:

        async def ask(request: Request) -> Assistant:
            return await send(run, replace(request, context=run.context, borrowed=True), is_step=False)

        old = run.state.messages[: plan.count]
        summariser = Summariser(old, await _original_results(run, old), room)
        summary = valid_unicode(await summariser.summarise(ask))
        entry = replace(entry, summary=summary, usage=tuple(summariser.usage))
    return replace(entry, at=time())


async def _original_results(run: Run, messages: list[Message]) -> dict[str, str]:
    originals = {}
    for message in messages:
        if isinstance(message, ToolResult) and message.shortened:
            original = await run.journal.result(run.state, message.call_id)
            originals[message.call_id] = (original or message).text
    return originals
