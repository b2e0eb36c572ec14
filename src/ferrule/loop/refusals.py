"""Getting an answer after the provider has refused a request, so that no one message can end a thread."""

from time import time

from ferrule._runtime.logs import log
from ferrule.core.entries import Discarded, Omitted
from ferrule.core.errors import ContextOverflow, LimitReached, ProviderError
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant
from ferrule.core.planner import limit_reached
from ferrule.core.protocols import Request
from ferrule.core.shrink import without
from ferrule.loop.answers import vetted
from ferrule.loop.compacting import shrink_after
from ferrule.loop.requests import send
from ferrule.loop.run import Run
from ferrule.prompt.omission import is_filtered_again, is_refusal, may_be_in_history, omissions, search

_SHRINKINGS = 6  # in a row, each after the provider has found the request too large


class Recovery:
    """One step's attempts. The history is searched for the cause at most once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._shrinkings = 0
        self._has_searched = False

    async def after_error(self, request: Request, error: ProviderError) -> Assistant | None:
        """The answer to a smaller request, or `None` if the next is worth making. Else it raises the error."""
        run = self._run
        if is_refusal(error) and (message := await _ask_without_refused(run, request, error)):
            return message
        if may_be_in_history(run.state, error) and await self._leave_out_cause(request, str(error)):
            return None
        self._shrinkings += 1
        if self._shrinkings > _SHRINKINGS or not await shrink_after(run, request, error):
            raise error
        return None

    async def after_refusal(self, request: Request, message: Assistant) -> Assistant | None:
        """The message if it stands, or `None` if the next request is worth making."""
        if is_filtered_again(self._run.state, message) and await self._leave_out_cause(request, message.detail):
            self._run.record(Discarded(message.usage, time()))
            return None
        return message

    async def _leave_out_cause(self, refused: Request, why: str) -> bool:
        if self._has_searched:
            return False
        self._has_searched = True
        return await _search_history(self._run, refused, why)


async def _search_history(run: Run, refused: Request, why: str) -> bool:
    """Search the history for what the provider objects to. True if the request is worth making again."""
    has_paid = False

    async def accepts(omitted: Omitted) -> bool:
        nonlocal has_paid
        if has_paid and (limit := limit_reached(run.scopes)):
            raise LimitReached(limit)
        try:
            message = await send(run, _without(refused, omitted), is_trial=True)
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
            message = vetted(run, request, await send(run, request))
        except ProviderError as again:
            if not is_refusal(again):
                raise
        else:
            log.warning("Part of the conversation is left out from here on. %s", error)
            run.record(omitted)
            return message
    return None
