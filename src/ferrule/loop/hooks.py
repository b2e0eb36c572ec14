"""Where a user's code joins the loop: a policy that judges calls, and middleware around requests and calls."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, structs

from ferrule.core.entries import Finished
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request
from ferrule.tools.context import Context
from ferrule.tools.tool import Tool

if TYPE_CHECKING:
    from ferrule.loop.run import Run


class Invocation(Struct, frozen=True):
    """A call whose arguments have passed their check."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool
    context: Context[Any]

    def replace(self, *, arguments: dict[str, Any]) -> "Invocation":
        """The same call with other arguments, which are checked again before it runs."""
        return structs.replace(self, arguments=arguments)


Verdict = Literal["allow", "ask", "deny"]
Ruling = Verdict | tuple[Verdict, str]  # the text is the reason
Policy = Callable[[Invocation], Ruling | Awaitable[Ruling]]


class Middleware:
    """Override any of the hooks. The first middleware in an agent's list is the outermost."""

    inherited = False  # whether it also wraps the agent's children

    async def on_run(self, run: "Run", proceed: Callable[["Run"], Awaitable[Finished]]) -> Finished:
        """Wrap a whole `ask` or `resume`."""
        return await proceed(run)

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        """Wrap a model request, its retries included."""
        return await proceed(request)

    async def on_call(self, call: Invocation, proceed: Callable[[Invocation], Awaitable[Any]]) -> Any:
        """Wrap an allowed call. What it returns or raises is taken as the tool's own."""
        return await proceed(call)


def wrap(middleware: Sequence[Middleware], hook: str, inner: Callable[[Any], Any]) -> Callable[[Any], Any]:
    for layer in reversed(middleware):
        if method := getattr(layer, hook, None):
            inner = partial(_through, method, inner)
    return inner


def _through(method: Callable[[Any, Any], Any], inner: Callable[[Any], Any], subject: Any) -> Any:
    return method(subject, inner)
