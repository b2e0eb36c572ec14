"""An agent as another agent's tool: a composite call, with the child's run under it."""

from collections.abc import Awaitable, Callable
from time import time
from typing import Any, Unpack

from msgspec.json import encode
from msgspec.structs import replace

from ferrule.core.entries import Assigned
from ferrule.core.errors import Abort, CallNotReady, Escalated, FerruleError, StoreError, Suspended, ToolError
from ferrule.core.limits import Limits
from ferrule.core.planner import limit_reached
from ferrule.core.protocols import Model
from ferrule.loop.driver import drive
from ferrule.loop.job import Job
from ferrule.loop.middleware import combined
from ferrule.loop.outputs import answer_of
from ferrule.loop.prompts import start_turn, user_message
from ferrule.loop.run import NoModel, Run, Setup
from ferrule.tools.context import Context
from ferrule.tools.output import Output
from ferrule.tools.serialization import describe
from ferrule.tools.tool import Checked, Options, Tool

SetupFor = Callable[[Model | None], Setup]  # given the parent's model, for a child that names none


class AgentTool(Tool):
    """With `input`, the child takes arguments of that type, and its task is their JSON."""

    def __init__(
        self, setup_for: SetupFor, close: Callable[[], Awaitable[None]], input: Any = str, **options: Unpack[Options]
    ) -> None:
        async def delegate(task: str, context: Context[Any]) -> Any:
            """Hand a task to an agent.

            Args:
                task: What to do, with all that it needs to know. It does not see this conversation.
            """
            if not isinstance(context, Job):
                raise ToolError(f"{self.name} works only as a tool in a run. Use the agent's own ask.")
            return await _run_child(_child_setup(setup_for, context.run), task, context)

        options["effect"] = "composite"
        self._input = None if input is str else Output(input)
        if self._input:
            self._shapes, self.takes_context = None, True
            self._set_up("", "", self._input.schema, options)
            self._use(delegate, lambda arguments, context: delegate(encode(arguments).decode(), context))
        else:
            super().__init__(delegate, **options)
        self._close, self.leads_to_agent = close, True

    def check(self, text: str) -> Checked:
        checked = super().check(text)
        if self._input:
            try:
                self._input.read(checked.text)  # which runs the type's own validators
            except ToolError as error:
                raise ToolError(
                    f"{self.name} did not run. Correct these arguments and call it again:\n{error}"
                ) from None
        return checked

    async def close(self) -> None:
        await self._close()


def _child_setup(setup_for: SetupFor, parent: Run) -> Setup:
    if isinstance(parent.model, NoModel):  # it is served, and has no agent above it
        return setup_for(None)
    setup = setup_for(parent.model)
    passed = [layer for layer in parent.setup.middleware if getattr(layer, "inherited", False)]
    limits = parent.limits if setup.limits == Limits() else setup.limits
    return replace(setup, middleware=combined(passed, setup.middleware), limits=limits)


async def _run_child(setup: Setup, task: str, job: Job) -> Any:
    parent = job.run
    try:
        run = parent.under(job.call_state, setup, setup.name)
        if not run.state.request:
            message = user_message(task)
            run.record(Assigned(setup.name, time()))
            start_turn(run, message)
        ending = await drive(run)
    except Abort:
        raise
    except (StoreError, CallNotReady) as error:
        raise Escalated(error) from None
    except FerruleError as error:
        raise ToolError(f"{setup.name} failed. {describe(error)}") from None
    if ending.status == "paused" or (ending.status == "limit" and limit_reached(parent.scopes)):
        raise Suspended
    if ending.status != "done":
        raise ToolError(f"{setup.name} stopped at {ending.detail}.")
    answer = answer_of(run.state, run.setup.output, run.final)
    return answer and answer.value()
