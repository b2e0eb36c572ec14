"""Putting one case to the model, and judging its choice without running it."""

import dataclasses
from time import time

from msgspec import Struct

from ferrule.cli.cases import Case
from ferrule.cli.expected import default, same
from ferrule.core.entries import Finished
from ferrule.core.errors import ToolError
from ferrule.core.messages import Call
from ferrule.loop import own_tools
from ferrule.loop.batch import execute
from ferrule.loop.generate import generate
from ferrule.loop.hooks import wrap
from ferrule.loop.inputs import speak, user_message
from ferrule.loop.journal import Journal
from ferrule.loop.run import Run, Setup
from ferrule.tools.catalog import Listing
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
    """The requests are those of a real run. Only Ferrule's own search is ever carried out."""
    results: list[Result] = []

    async def until_it_chooses(run: Run) -> Finished:
        results.append(await _attempt(run, case))
        return Finished("done", at=time())

    run = Run(dataclasses.replace(setup, policy=None), Journal(f"eval-{case.line}"))
    speak(run, user_message(case.request))
    await wrap(setup.middleware, "on_run", until_it_chooses)(run)
    return results[-1] if results else Result(case, "(not asked)", False)


async def _attempt(run: Run, case: Case) -> Result:
    for _ in range(_STEPS):
        await generate(run)
        message, listing = run.state.last, await run.setup.catalog.open()
        assert message
        if message.stop in _STOPS:
            return Result(case, _STOPS[message.stop], False)
        choices = [_choice(call, listing, run) for call in message.calls]
        if real := [choice for choice in choices if not (choice.tool and choice.tool.source == own_tools.SOURCE)]:
            return _judge(case, real)
        if choices:
            await execute(run, list(run.state.batch.values()))
        elif message.stop != "pause":
            return Result(case, NO_TOOL, case.tool is None)
    return Result(case, "(no choice)", False)


def _choice(call: Call, listing: Listing, run: Run) -> _Choice:
    try:
        tool, arguments = own_tools.resolve(call, listing, run.state)
    except ToolError:
        return _Choice(f"{call.name} (no such tool)", None, call.arguments)
    return _Choice(listing.name_of(tool), tool, arguments)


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
