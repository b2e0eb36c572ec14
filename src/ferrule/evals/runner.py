"""Putting one case to the model, and grading its choice without running it."""

import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from ferrule.core.errors import Suspended, ToolError
from ferrule.core.messages import Assistant, Call
from ferrule.core.protocols import Request
from ferrule.evals.cases import Case
from ferrule.evals.matching import default, same
from ferrule.loop.driver import drive
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware
from ferrule.loop.prompts import start_turn, user_message
from ferrule.loop.resolution import look_up
from ferrule.loop.run import Run, Setup
from ferrule.tools.tool import Tool

NO_TOOL = "(no tool)"
_STEPS = 5  # in which the model may search for tools before it chooses
_STOPS = {"cut": "(cut off)", "refused": "(refused)", "invalid": "(malformed)"}


class CaseResult(Struct):
    case: Case
    picked: str  # the tools that were called, or in brackets, what happened instead
    right: bool
    fault: str = ""  # of the arguments, if the tool was the right one

    @property
    def expected(self) -> str:
        return self.case.tool or NO_TOOL


class _ChosenTool(Struct):
    name: str
    tool: Tool | None  # if there is one of that name
    arguments: str


async def run_case(setup: Setup, case: Case) -> CaseResult:
    """A real run, which ends as soon as the model has chosen. Only Ferrule's own search is ever carried out."""
    grader = _ChoiceGrader(case)
    limits = dataclasses.replace(setup.limits, steps=None, tokens=None, cost=None, seconds=None)
    setup = replace(setup, middleware=[grader, *setup.middleware], limits=limits)
    grader.run = Run(setup, Journal(f"eval-{case.line}"))
    start_turn(grader.run, user_message(case.request))
    with suppress(_Graded):
        await drive(grader.run)
    return grader.result


class _Graded(Suspended):
    """Stops the run before it journals the choice. Like any suspension, it is no failure."""


class _ChoiceGrader(Middleware):
    run: Run

    def __init__(self, case: Case) -> None:
        self._case, self._steps = case, 0
        self.result = CaseResult(case, "(not asked)", False)

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        message = await proceed(request)
        if request.memo is not self.run.memo:  # a summary, not a step
            return message
        self._steps += 1
        if result := self._grade_message(message):
            self.result = result
            raise _Graded
        return message

    def _grade_message(self, message: Assistant) -> CaseResult | None:
        case = self._case
        if message.stop in _STOPS:
            return CaseResult(case, _STOPS[message.stop], False)
        choices = [_choice(call, self.run) for call in message.calls]
        if real := [choice for choice in choices if not (choice.tool and choice.tool.builtin)]:
            return _grade(case, real)
        if not choices and message.stop != "pause":
            return CaseResult(case, NO_TOOL, case.tool is None)
        return CaseResult(case, "(no choice)", False) if self._steps >= _STEPS else None


def _choice(call: Call, run: Run) -> _ChosenTool:
    try:
        tool, arguments = look_up(run, call)
    except ToolError:
        return _ChosenTool(f"{call.name} (no such tool)", None, call.arguments)
    return _ChosenTool(run.tools.listing.name_of(tool), tool, arguments)


def _grade(case: Case, choices: list[_ChosenTool]) -> CaseResult:
    picked = " + ".join(sorted({choice.name for choice in choices}))
    if picked != case.tool:
        return CaseResult(case, picked, False)
    faults = [_fault(case, choice.tool, choice.arguments) for choice in choices if choice.tool]
    return CaseResult(case, picked, False, faults[0]) if all(faults) else CaseResult(case, picked, True)


def _fault(case: Case, tool: Tool, text: str) -> str:
    try:
        given = tool.check(text).arguments
    except ToolError as error:
        return str(error.__cause__ or error)  # the faults alone, without the advice to the model
    for name, expected in case.arguments.items():
        if not same(expected, given.get(name, default(tool.parameters, name))):
            return f"{name} is {repr(given[name]) if name in given else 'missing'}, not {expected!r}"
    return ""
