"""An agent as another agent's tool.

The child keeps a journal of its own. While it is paused its call stays open in the parent, which journals
the child's questions as its own and hands the decisions down when it calls the tool again.
"""

import dataclasses
from collections.abc import Awaitable, Callable
from os import urandom
from time import time
from typing import Any, Unpack

from msgspec.structs import replace

from ferrule.core.entries import CHILD_CALL, Decided, Finished
from ferrule.core.errors import FerruleError, StoreError, ToolError
from ferrule.core.events import ChildEvent, Event
from ferrule.core.limits import Limits
from ferrule.core.messages import ToolResult
from ferrule.core.protocols import Model, Sink
from ferrule.loop.advance import drive
from ferrule.loop.inputs import speak, user_message
from ferrule.loop.journal import Journal
from ferrule.loop.judge import CallContext
from ferrule.loop.run import Run, Setup, pending
from ferrule.tools.context import Context
from ferrule.tools.results import describe
from ferrule.tools.tool import Options, Tool

SetupFor = Callable[[Model | None], Setup]  # given the parent's model, for a child that names none


class AgentTool(Tool):
    def __init__(self, setup_for: SetupFor, close: Callable[[], Awaitable[None]], **options: Unpack[Options]) -> None:
        async def delegate(task: str, context: Context[Any]) -> Any:
            """Hand a task to an agent.

            Args:
                task: What to do, with all that it needs to know. It does not see this conversation.
            """
            if isinstance(context, CallContext):
                return await _run_child(setup_for(context.run.setup.model), task, context)
            return await _run_alone(setup_for(None), task, context)

        options.setdefault("timeout", None)
        super().__init__(delegate, **options)
        self.effect = "agent"
        self.close = close


class _Relay:
    def __init__(self, sink: Sink, call_id: str, agent: str) -> None:
        self.sink, self.call_id, self.agent = sink, call_id, agent

    def emit(self, event: Event) -> None:
        self.sink.emit(ChildEvent(self.call_id, self.agent, event))

    async def drain(self) -> None:
        await self.sink.drain()


def _inherit(setup: Setup, parent: Setup) -> Setup:
    own = {type(layer) for layer in setup.middleware}
    passed = [layer for layer in parent.middleware if getattr(layer, "inherited", False)]
    middleware = [*(layer for layer in passed if type(layer) not in own), *setup.middleware]
    limits = parent.limits if setup.limits == Limits() else setup.limits
    return dataclasses.replace(setup, middleware=middleware, limits=limits)


async def _run_child(setup: Setup, task: str, context: CallContext) -> Any:
    parent, id = context.run, context.slot.call.id
    journal, setup = parent.journal.child(id), _inherit(setup, parent.setup)
    try:
        async with journal.writing():
            run = Run(setup, journal, parent.deps, parent.sink and _Relay(parent.sink, id, setup.name), parent)
            if not journal.entries:
                speak(run, user_message(task))
            _hand_down(context, run)
            ending = await drive(run)
    except StoreError as error:
        context.failure = error
        return None
    except FerruleError as error:
        raise ToolError(f"{setup.name} failed. {describe(error)}{_work_done(journal)}") from None
    if ending.status == "paused" or (ending.status == "limit" and parent.budget.reached()):
        _hand_up(run, context)
        return None
    return _answer(run, ending)


async def _run_alone(setup: Setup, task: str, context: Context[Any]) -> Any:
    """With no run above it, as when it is served over MCP, whoever made the context may give its approvals."""
    run = Run(setup, Journal(urandom(8).hex()), context.deps)
    speak(run, user_message(task))
    while (ending := await drive(run)).status == "paused" and context.approver:
        try:
            for ask in map(pending, run.state.pending):
                run.record(
                    Decided(ask.id, await context.approver(ask.name, setup.name, ask.arguments, ask.reason), at=time())
                )
        except ToolError:
            break
    return _answer(run, ending)


def _hand_down(context: CallContext, child: Run) -> None:
    for ask in child.state.pending:
        if decision := context.slot.decisions.get(f"{context.slot.call.id}{CHILD_CALL}{ask.call_id}"):
            child.record(replace(decision, call_id=ask.call_id))


def _hand_up(child: Run, context: CallContext) -> None:
    context.suspended = True
    for ask in child.state.pending:
        id = f"{context.slot.call.id}{CHILD_CALL}{ask.call_id}"
        if id not in context.slot.asks:
            context.run.record(replace(ask, call_id=id))


def _answer(run: Run, ending: Finished) -> Any:
    if ending.status != "done" or not run.state.last:
        why = ending.detail or "a call that needs a person's approval"
        raise ToolError(f"{run.setup.name} stopped at {why}.{_work_done(run.journal)}")
    return run.setup.output.read(run.state.last.text) if run.setup.output else run.state.last.text


def _work_done(journal: Journal) -> str:
    names = dict.fromkeys(e.name for e in journal.entries if isinstance(e, ToolResult) and e.status == "ok")
    return f" Its calls of {', '.join(names)} had already succeeded." if names else ""
