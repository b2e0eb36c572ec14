"""One call with no model above it, such as an MCP client's. Its approvals are asked for on the spot."""

from collections.abc import Awaitable, Callable
from os import urandom
from time import time

from ferrule.core.entries import Called, Decided
from ferrule.core.errors import Abort, CallNotReady, ToolError
from ferrule.core.events import Pending
from ferrule.core.lasting_events import pending
from ferrule.core.messages import Call
from ferrule.core.outcome import Outcome
from ferrule.core.planner import plan_result
from ferrule.core.state import waiting_calls
from ferrule.loop.pipeline import run_call
from ferrule.loop.run import Run
from ferrule.tools.tool import Tool

# Given the call and the toolset or agent that it belongs to. Raises `ToolError` if nobody can be asked.
Approver = Callable[[Pending, str], Awaitable[bool]]


async def single_call(run: Run, tool: Tool, arguments: str, approver: Approver) -> Outcome:
    """`run` must be new, with a journal of its own."""
    call_id = urandom(16).hex()
    run.record(Called(Call(call_id, tool.name, arguments), time()))
    call = run.state.batch[call_id]
    try:
        while not (outcome := await run_call(run, call, tool)):
            await _ask_all(run, approver)
        return plan_result(call, outcome)
    except (Abort, CallNotReady) as error:
        return Outcome("error", str(error))
    except ToolError as error:
        if not call.inner:
            return Outcome("denied", f"Not run: {tool.name} needs a person's approval. {error}")
        agent = call.inner.agent or tool.name
        return plan_result(call, Outcome("error", f"{agent} stopped at a call that needs a person's approval."))


async def _ask_all(run: Run, approver: Approver) -> None:
    if not (waiting := waiting_calls(run.state)):
        raise ToolError("It has stopped, and waits for nothing.")
    for question in pending(run.state):
        if question.kind == "result":
            raise ToolError("Its result comes from outside, which cannot be waited for here.")
        path, call = waiting[question.id]
        owner = run.state.under(path).agent or call.questions[-1].asked.source
        run.journal.append(Decided(call.call.id, await approver(question, owner), at=time()), path)
