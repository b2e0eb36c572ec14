"""Asking the model for its next message, with a request that fits its context."""

import logging
from time import time

from msgspec.structs import replace

from ferrule.core.entries import Compacted, Discarded, Omitted
from ferrule.core.errors import ContextOverflow, ProviderError, RequestTooLarge
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant, Message, ToolResult, Usage
from ferrule.core.planner import limit_reached
from ferrule.core.protocols import Request
from ferrule.core.shrink import without
from ferrule.core.text import valid_unicode
from ferrule.core.tokens import text_size, tools_size
from ferrule.core.usage import cost_of
from ferrule.loop.answers import checked
from ferrule.loop.call_ids import with_usable_calls
from ferrule.loop.middleware import Middleware, hooks
from ferrule.loop.partial_output import PartialOutputSink
from ferrule.loop.request_middleware import LimitReached, WrappedRequest
from ferrule.loop.run import Run
from ferrule.prompt.compaction import FULL, CompactionPlan, Compactor
from ferrule.prompt.omission import is_filtered_again, is_refusal, may_be_in_history, omissions, search
from ferrule.prompt.summary import Summariser
from ferrule.prompt.window import corrected, used, window

log = logging.getLogger("ferrule")

_SHRINKINGS = 6  # in a row, each after the provider has found the request too large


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
    for secret in run.model.secrets:  # a token may have been fetched for this request
        if secret not in run.secrets:
            run.secrets += (secret,)
    run.record(with_usable_calls(run, message))


async def next_request(run: Run) -> Request:
    """Choose the tools and, if the window is nearly full, make room. Both are journalled."""
    request = await _request(run)
    size = window(run.model, run.state)
    try:
        is_compacted = used(run.state) > size * FULL and await _compact(run, size, overflowed=False)
    except ProviderError as error:
        if not may_be_in_history(run.state, error):
            raise
        return request  # it may still fit, and its own failure leads to the cause
    return await _request(run) if is_compacted else request


async def _ask_until_it_fits(run: Run) -> Assistant:
    shrinkings, has_searched = 0, False
    while True:
        request = await next_request(run)
        try:
            answer = checked(run, request, await _ask(run, request, is_step=True))
        except ProviderError as error:
            if is_refusal(error) and (message := await _ask_without_refused(run, request, error)):
                return message
            if not has_searched and may_be_in_history(run.state, error):
                has_searched = True
                if await _leave_out_cause(run, request, str(error)):
                    continue
            shrinkings += 1
            if shrinkings > _SHRINKINGS or not await _shrink_after(run, request, error):
                raise
        else:
            if has_searched or not is_filtered_again(run.state, answer):
                return answer
            has_searched = True
            if not await _leave_out_cause(run, request, answer.detail):
                return answer
            run.record(Discarded(answer.usage, time()))


async def _leave_out_cause(run: Run, refused: Request, why: str) -> bool:
    """Search the history for what the provider objects to. True if the request is worth making again."""
    has_paid = False

    async def accepts(omitted: Omitted) -> bool:
        nonlocal has_paid
        if has_paid and (limit := limit_reached(run.scopes)):
            raise LimitReached(limit)
        try:
            message = await _ask(run, _without(refused, omitted), is_step=True, is_trial=True)
        except ProviderError as error:
            if may_be_in_history(run.state, error) or is_refusal(error) or isinstance(error, ContextOverflow):
                return False
            raise
        has_paid = True
        run.record(Discarded(message.usage, time()))
        return message.stop != "refused"

    if not (omitted := await search(run.state, accepts)):
        return False
    if omitted.media or omitted.results or omitted.messages:
        log.warning("Part of the conversation is left out from here on. %s", why)
        run.record(omitted)
    if run.sink:
        run.sink.emit(Reset(why))
    return True


def _without(request: Request, omitted: Omitted) -> Request:
    return request.replace(messages=[without(message, omitted) for message in request.messages])


async def _ask_without_refused(run: Run, refused: Request, error: ProviderError) -> Assistant | None:
    for omitted in omissions(run.state, error):
        request = _without(refused, omitted)
        try:
            message = checked(run, request, await _ask(run, request, is_step=True))
        except ProviderError as again:
            if not is_refusal(again):
                raise
        else:
            log.warning("Part of the conversation is left out from here on. %s", error)
            run.record(omitted)
            return message
    return None


async def _request(run: Run) -> Request:
    setup = run.setup
    await run.open_tools()
    instructions = run.instructions or await run.make_instructions()
    if setup.registry.toolsets and (guidance := setup.registry.guidance(run.verdicts)):
        instructions = f"{instructions}\n\n{valid_unicode(guidance)}".lstrip()
    tools = await run.tools.specs(text_size(instructions))
    output = setup.output.schema if setup.output else None
    hosted = setup.registry.hosted
    return Request(instructions, run.tools.messages, tools, output, run.memo, run.context, setup.borrowed, hosted)


async def _shrink_after(run: Run, refused: Request, error: ProviderError) -> bool:
    """False if the request was not too large, or cannot be made smaller."""
    model = run.model
    if isinstance(error, RequestTooLarge):  # a limit in bytes, which says nothing of the window
        return await _compact(run, int(used(run.state) * 0.9), overflowed=True)
    if not isinstance(error, ContextOverflow):
        return False
    size = corrected(model, run.state, error.window)
    if run.state.windows.get(model.name) != size:
        run.record(Compacted(0, window=size, model=model.name, at=time()))
        if tools_size((await _request(run)).tools) < tools_size(refused.tools) / 2:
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
            return await _ask(run, replace(request, context=run.context, borrowed=True), is_step=False)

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


async def _ask(run: Run, request: Request, *, is_step: bool, is_trial: bool = False) -> Assistant:
    """Make one request through the middleware, and time it. Neither a summary nor a trial is streamed."""
    began, sink = time(), run.sink if is_step and not is_trial else None
    if sink and run.setup.output:
        sink = PartialOutputSink(sink, run.setup.output)
    if run.setup.middleware and (request_hooks := hooks(run.setup.middleware, Middleware.on_request)):
        message = await WrappedRequest(run, request_hooks, sink, is_step).ask(request)
    else:
        if is_step and run.state.hidden:
            run.tools.declared(request.tools)
        run.has_asked = True
        message = await run.model.generate(request, sink)
    return replace(message, at=began, seconds=time() - began)
