"""When a program's calls run, and when it hears of their results.

A program is resumed by running it again, so it must see the same things in the same order each time, however long
each call took. It therefore goes in rounds. Whenever none of its branches can go on, the first of these that there
is takes place:

1. The calls that it has just made run side by side, and it gets their results in the order that it made them.
2. The branches whose sleep ends first wake.
3. It gets the results that were held back, if they are all there. If not, it pauses.

A result is held back if its call has ever waited for a person, or is composite and so might. Every other branch thus
gets as far as it can before a pause, and their questions come together.
"""

import asyncio
from collections.abc import Mapping
from heapq import heappop, heappush
from typing import Any

from msgspec import Struct
from pydantic_monty import ExternalSettledResult

from ferrule._runtime.cancellation import join
from ferrule.code.functions import Function
from ferrule.code.limits import Allowance, ProgramLimits
from ferrule.core.canonical import canonical_json
from ferrule.core.errors import Denied, OutcomeUnknown, Suspended, ToolError
from ferrule.core.messages import Media
from ferrule.core.planner import Order, plan_stages
from ferrule.core.text import clip
from ferrule.tools.context import Context, PreparedCall
from ferrule.tools.returns import NEXT_PAGE

Answers = dict[int, ExternalSettledResult]  # by the number of what they answer

DIVERGED = "The program was resumed and did not repeat its earlier calls, so it was stopped before any new effect."
_ERRORS: dict[type, type[Exception]] = {Denied: PermissionError, OutcomeUnknown: TimeoutError}  # as programs see them


class ProgramCall(Struct):
    number: int
    function: Function
    arguments: dict[str, Any]
    prepared: PreparedCall
    has_run: bool = False  # since the program was last entered

    @property
    def is_held(self) -> bool:
        return self.prepared.has_waited or self.function.tool.effect == "composite"

    def __str__(self) -> str:
        return f"{self.function.name} {clip(canonical_json(self.arguments).decode(), 200)}"


class Scheduler:
    """Each call or sleep that a program waits for has a number, which the interpreter gives."""

    def __init__(self, functions: Mapping[str, Function], limits: ProgramLimits, context: Context[Any]) -> None:
        self._functions, self._limits, self._context = functions, limits, context
        complaint = f"The arguments of the program's calls passed the memory limit of {limits.memory:,} bytes."
        self._arguments = Allowance(limits.memory, complaint)
        self._round: list[ProgramCall] = []
        self._held: list[ProgramCall] = []
        self._misused: Answers = {}  # the errors of this round's calls whose arguments do not fit
        self._sleepers: list[tuple[float, int]] = []  # a heap, by the time to wake
        self._slept = 0.0
        self.made = 0
        self.in_doubt: list[ProgramCall] = []
        self.failed: dict[str, str] = {}  # why each write failed or was denied, unless it succeeded later
        self.media: dict[str, Media] = {}  # by the text that stands for each in the program
        self.kept: set[str] = set()  # the results of tools with `keep`
        self.next_pages: dict[str, str] = {}  # by function, if its latest result was not the last page

    @property
    def unanswered(self) -> list[ProgramCall]:
        return self._held + self._round

    def call(self, number: int, name: str, args: Any, kwargs: Any) -> None:
        self.made += 1
        if self.made > self._limits.calls:
            raise ToolError(f"The program passed the limit of {self._limits.calls:,} calls. Do the rest in another.")
        function = self._functions[name]
        try:
            arguments = function.bind(self._arguments.copy(args), self._arguments.copy(kwargs))
            prepared = self._context.prepare(function.tool, arguments)
        except (TypeError, ValueError) as error:
            self._misused[number] = {"exception": TypeError(str(error))}
        else:
            self._round.append(ProgramCall(number, function, arguments, prepared))

    def sleep(self, number: int, seconds: float) -> None:
        heappush(self._sleepers, (self._slept + max(0.0, seconds), number))

    async def block(self, seconds: float) -> None:
        self._slept += seconds
        if self._slept > self._limits.seconds:
            raise ToolError(f"The program would sleep past the time limit of {self._limits.seconds:g} seconds.")
        if not self._context.is_replaying:
            await asyncio.sleep(seconds)

    async def answers(self) -> Answers:
        """At least one, now that no branch of the program can go on."""
        return await self._run_round() or await self._wake() or await self._release()

    async def _run_round(self) -> Answers:
        calls, self._round = self._round, []
        answers, self._misused = self._misused, {}
        # One that was held before goes on only where the program had stopped, when all else has been repeated.
        await self._run([call for call in calls if call.prepared.is_new or not call.is_held])
        for call in calls:
            if call.is_held or not call.prepared.result:
                self._held.append(call)
            else:
                answers[call.number] = self._answer(call)
        return answers

    async def _wake(self) -> Answers:
        answers: Answers = {}
        if self._sleepers:
            until = self._sleepers[0][0]
            await self.block(max(0.0, until - self._slept))
            while self._sleepers and self._sleepers[0][0] <= until:
                answers[heappop(self._sleepers)[1]] = {"return_value": None}
        return answers

    async def _release(self) -> Answers:
        if not self._held:
            raise ToolError("The program waits for something that can never happen.")
        await self._run([call for call in self._held if not call.has_run])
        if not all(call.prepared.result for call in self._held):
            raise Suspended
        calls, self._held = self._held, []
        return {call.number: self._answer(call) for call in calls}

    async def _run(self, calls: list[ProgramCall]) -> None:
        calls = [call for call in calls if not call.prepared.result]
        if not calls:
            return
        if self._context.is_replaying:
            raise ToolError(DIVERGED)
        for call in calls:
            call.has_run = True
        for stage in plan_stages([Order(call.function.tool.exclusive) for call in calls]):
            together = [calls[index].prepared for lane in stage for group in lane for index in group]
            if len(together) == 1:
                await together[0].run()
            else:
                await join([asyncio.create_task(prepared.run()) for prepared in together])

    def _answer(self, call: ProgramCall) -> ExternalSettledResult:
        try:
            value = call.prepared.value()
        except ToolError as error:
            if isinstance(error, OutcomeUnknown):
                self.in_doubt.append(call)
            elif call.function.tool.effect != "read":
                self.failed[str(call)] = str(error)
            return {"exception": _ERRORS.get(type(error), RuntimeError)(f"{call}: {error}")}
        result = call.prepared.result
        assert result
        if self.failed:
            self.failed.pop(str(call), None)
        if result.keep:
            self.kept.add(result.text.strip())
        self.next_pages.pop(call.function.name, None)
        if isinstance(result.data, dict) and (page := result.data.get(NEXT_PAGE)):
            self.next_pages[call.function.name] = str(page)
        if result.media:
            value = "\n".join([result.text, *map(self._placeholder, result.media)])
        return {"return_value": value}

    def _placeholder(self, media: Media) -> str:
        text = f"[attachment {len(self.media) + 1}: print this to see it]"
        self.media[text] = media
        return text
