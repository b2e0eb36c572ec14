"""Where a user's code joins the loop: a policy that rules on calls, and middleware around requests and calls."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs

from ferrule.core.context import Deps, RunContext
from ferrule.core.entries import Finished
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request
from ferrule.tools.context import Context
from ferrule.tools.tool import Tool

Subject = TypeVar("Subject")
Value = TypeVar("Value")
Proceed = Callable[[Subject], Awaitable[Value]]
Hook = Callable[[Subject, Proceed[Subject, Value]], Awaitable[Value]]


class Invocation(Struct, frozen=True):
    """A call whose arguments have passed their check."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool
    context: Context[Any]

    def replace(self, *, arguments: dict[str, Any]) -> "Invocation":
        """The same call with other arguments, which are checked, authorized and journalled before it runs."""
        return structs.replace(self, arguments=arguments)


Verdict = Literal["allow", "ask", "deny"]
Ruling = Verdict | tuple[Verdict, str]  # the text is the reason
Policy = Callable[[Invocation], Ruling | Awaitable[Ruling]]


Instructions = str | Callable[[RunContext[Deps]], str | Awaitable[str]]
Check = Callable[[Value, RunContext[Deps]], object]  # raises `ToolError` to have the answer mended; may be async


class Middleware:
    """Override any of the hooks. The first middleware in an agent's list is the outermost."""

    inherited = False  # whether it also wraps the agent's children
    replaceable = False  # whether a child's or a hand-off's own layer of the same class takes its place

    async def on_run(self, run: RunContext[Any], proceed: Proceed[RunContext[Any], Finished], /) -> Finished:
        """Wrap a whole `ask` or `resume`."""
        return await proceed(run)

    async def on_request(self, request: Request, proceed: Proceed[Request, Assistant], /) -> Assistant:
        """Wrap a model request, its retries included."""
        return await proceed(request)

    async def on_call(self, call: Invocation, proceed: Proceed[Invocation, Any], /) -> Any:
        """Wrap an allowed call. What it returns or raises is taken as the tool's own."""
        return await proceed(call)


def hooks(middleware: Sequence[Middleware], hook: Callable[..., Any]) -> list[Hook[Any, Any]]:
    """The layers' own versions of a hook, such as `Middleware.on_call`. A layer need not derive from `Middleware`."""
    found = (getattr(layer, hook.__name__, None) for layer in middleware)
    return [method for method in found if method and getattr(method, "__func__", None) is not hook]


def combined(outer: Iterable[Middleware], own: Sequence[Middleware]) -> list[Middleware]:
    """An agent's own layers, inside those that another agent passes on to it. None runs twice."""

    def gives_way(layer: Middleware) -> bool:
        is_replaceable = getattr(layer, "replaceable", False)
        return any(each is layer or (is_replaceable and type(each) is type(layer)) for each in own)

    return [*(layer for layer in outer if not gives_way(layer)), *own]


def chain(layers: Sequence[Hook[Subject, Value]], innermost: Proceed[Subject, Value]) -> Proceed[Subject, Value]:
    proceed = innermost
    for hook in reversed(layers):
        proceed = partial(_through, hook, proceed)
    return proceed


def _through(hook: Hook[Subject, Value], proceed: Proceed[Subject, Value], subject: Subject) -> Awaitable[Value]:
    return hook(subject, proceed)


def with_appendix(instructions: Instructions[Any], appendix: Instructions[Any]) -> Instructions[Any]:
    async def extended(context: RunContext[Any]) -> str:
        texts = (each if isinstance(each, str) else each(context) for each in (instructions, appendix))
        return "\n\n".join([text if isinstance(text, str) else await text for text in texts]).lstrip()

    return extended
