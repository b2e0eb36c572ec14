"""Asking the model for its next message, with a request that fits its context."""

from typing import TYPE_CHECKING

from ferrule.core.errors import ProviderError
from ferrule.core.messages import Assistant, Usage
from ferrule.core.protocols import Request
from ferrule.core.usage import cost_of
from ferrule.loop.answers import vetted
from ferrule.loop.call_ids import with_usable_calls
from ferrule.loop.requests import build_request, send
from ferrule.loop.run import Run
from ferrule.prompt.window import is_nearly_full

if TYPE_CHECKING:
    from ferrule.loop.refusals import Recovery


async def model_step(run: Run) -> None:
    """The step counts against the limits from its start, so that children side by side cannot overrun them."""
    model = run.model
    for scope in run.scopes:
        if scope.limits.cost is not None:
            cost_of(Usage(model=model.name, provider=model.provider))  # fail before any money is spent
    message: Assistant | None = None
    recovery = None
    run.count_in_flight(1)
    try:
        while not message:
            request = await next_request(run)
            try:
                message = vetted(run, request, await send(run, request))
            except ProviderError as error:
                recovery = recovery or _recovery(run)
                message = await recovery.after_error(request, error)
            else:
                if message.stop == "refused":
                    recovery = recovery or _recovery(run)
                    message = await recovery.after_refusal(request, message)
    finally:
        run.count_in_flight(-1)
    for secret in model.secrets:  # a token may have been fetched for this request
        if secret not in run.secrets:
            run.secrets += (secret,)
    run.record(with_usable_calls(run, message))


async def next_request(run: Run) -> Request:
    """Choose the tools and, if the window is nearly full, make room. Both are journalled."""
    request = await build_request(run)
    if not is_nearly_full(run.model, run.state):
        return request
    from ferrule.loop.compacting import make_room

    return await make_room(run, request)


def _recovery(run: Run) -> "Recovery":
    from ferrule.loop.refusals import Recovery

    return Recovery(run)
