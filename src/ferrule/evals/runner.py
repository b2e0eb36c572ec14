"""Putting one case to the model, and judging its choice without running it."""

import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from ferrule.core.errors import Suspended, ToolError
from ferrule.core.messages import Assistant, Call
from ferrule.core.protocols import Request
from ferrule.evals.cases import Case
from ferrule.evals.matching import default, same
from ferrule.loop.builtin_tools import look_up
from ferrule.loop.driver import drive
from ferrule.loop.inputs import start_turn, user_message
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware
from ferrule.loop.run import Run, Setup
from ferrule.tools.tool import Tool

NO_TOOL = "(no tool)"
_STEPS = 5  # in which the model may search for tools before it chooses
_STOPS = {"cut": "(cut off)", "refused": "(refused)", "invalid": "(malformed)"}


class Result(Struct):
    case: Case
    picked: str  # the tools that were called, or in brackets, what happened instead
    right: bool
    fault: str = ""  # of the arguments, if the tool was the right one

    @property
    def expected(self) -> str:
        return self.case.tool or NO_TOOL


class _Choice(Struct):
    name: str
    tool: Tool | None  # if there is one of that name
    arguments: str


async def attempt(setup: Setup, case: Case) -> Result:
    """A real run, which ends as soon as the model has chosen. Only Ferrule's own search is ever carried out."""
    referee = _Referee(case)
    limits = dataclasses.replace(setup.limits, steps=None, tokens=None, cost=None, seconds=None)
    setup = dataclasses.replace(setup, middleware=[referee, *setup.middleware], limits=limits)
    referee.run = Run(setup, Journal(f"eval-{case.line}"))
    start_turn(referee.run, user_message(case.request))
    with suppress(_Chosen):
        await drive(referee.run)
    return referee.result


class _Chosen(Suspended):
    """Stops the run before it journals the choice. Like any suspension, it is no failure."""


class _Referee(Middleware):
    run: Run

    def __init__(self, case: Case) -> None:
        self._case, self._steps = case, 0
        self.result = Result(case, "(not asked)", False)

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        message = await proceed(request)
        if request.messages is not self.run.state.messages:  # a summary, not a step
            return message
        self._steps += 1
        if result := self._result_of(message):
            self.result = result
            raise _Chosen
        return message

    def _result_of(self, message: Assistant) -> Result | None:
        case = self._case
        if message.stop in _STOPS:
            return Result(case, _STOPS[message.stop], False)
        choices = [_choice(call, self.run) for call in message.calls]
        if real := [choice for choice in choices if not (choice.tool and choice.tool.builtin)]:
            return _judge(case, real)
        if not choices and message.stop != "pause":
            return Result(case, NO_TOOL, case.tool is None)
        return Result(case, "(no choice)", False) if self._steps >= _STEPS else None


def _choice(call: Call, run: Run) -> _Choice:
    try:
        tool, arguments = look_up(run, call)
    except ToolError:
        return _Choice(f"{call.name} (no such tool)", None, call.arguments)
    return _Choice(run.tools.listing.name_of(tool), tool, arguments)


def _judge(case: Case, choices: list[_Choice]) -> Result:
    picked = " + ".join(sorted({choice.name for choice in choices}))
    if picked != case.tool:
        return Result(case, picked, False)
    faults = [_fault(case, choice.tool, choice.arguments) for choice in choices if choice.tool]
    return Result(case, picked, False, faults[0]) if all(faults) else Result(case, picked, True)


def _fault(case: Case, tool: Tool, text: str) -> str:
    try:
        given = tool.check(text).arguments
    except ToolError as error:
        return str(error).partition("\n")[2] or str(error)
    for name, expected in case.arguments.items():
        if not same(expected, given.get(name, default(tool.parameters, name))):
            return f"{name} is {repr(given[name]) if name in given else 'missing'}, not {expected!r}"
    return ""
