"""One program in a Monty worker, which is a subprocess with no files, network or environment variables."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pydantic_monty as monty

from ferrule.code.checks import NEXT_PAGE_OF
from ferrule.code.limits import Allowance, ProgramLimits
from ferrule.code.prelude import CALL, UNAWAITED, prelude
from ferrule.code.program import Program, at_line
from ferrule.code.scheduler import Scheduler
from ferrule.code.workers import borrow_worker
from ferrule.core.errors import ToolError
from ferrule.core.text import clip

_AWAIT = "An `await` is missing: a tool's value is `await tool(…)`."
_PLAIN_GATHER = "Use a plain asyncio.gather: calls have their own timeouts, and only so many run at once."
_ADVICE = {  # by a part of the error's message
    "'coroutine'": _AWAIT,
    "type coroutine": _AWAIT,
    "'list' object can't be awaited": "To await several calls, write `await asyncio.gather(*calls)`.",
    "'dict' object has no attribute": 'Tools return plain dicts: write value["key"].',
    "string indices must be": "This value is text. If the text is JSON, read it with json.loads.",
    "_event_loop'": "No event loop is needed: `await` works at the top level.",
    "an awaitable is required": "To await a list of calls, write `await asyncio.gather(*calls)`.",
    "'list' object is not an iterator": "Write next(iter(…)).",
    "'datetime.datetime' and 'datetime.datetime'": "Give both a time zone, as in datetime.now(timezone.utc).",
    "'exit'": "To end a program early, write `return`.",
    "module 'asyncio' has no attribute": _PLAIN_GATHER,
    "async context managers": _PLAIN_GATHER,
    "the 'del' statement": "Use .pop(…).",
    "yield expressions": "Build a list and return it.",
    "cannot suspend in this synchronous context": "Call the tool in a loop or a comprehension first.",
    "No module named": "Only the modules in this tool's description exist, and tools need no import.",
    "Permission denied: '": "A program has no files. Use a tool.",
    "not supported in this environment": "A program has no files, network or environment variables.",
}


class Interpreter:
    def __init__(self, program: Program, limits: ProgramLimits, now: float, seed: str) -> None:
        self._program, self._limits = program, limits
        self._policy: monty.OSPolicy = {
            "datetime": datetime.fromtimestamp(now, UTC),
            "random_start": {"seed": seed},
            "sleep": "call_host",
        }
        complaint = f"The program's output passed the limit of {limits.output:,} characters. Print less."
        self._output = Allowance(limits.output, complaint)
        self._waits_at: monty.SourceRange | None = None
        self._file = f"<python-input-{len(program.late_imports) + 1}>"  # it is fed after those and the prelude
        self.printed: list[str] = []
        self.unawaited: dict[str, int] = {}  # by function, the calls that were written and never awaited

    async def run(self, scheduler: Scheduler) -> Any:
        """The value of the last expression. Raises `ToolError`."""
        program = self._program
        try:
            async with asyncio.timeout(None) as stop, borrow_worker(self._limits, self._policy) as worker:
                await self._try_imports(worker)
                await worker.feed_run(prelude(program))
                step = await worker.feed_start(program.source, print_callback=partial(self._print, stop))
                while not isinstance(step, monty.MontyComplete):
                    step = await self._answer(step, scheduler)
                if program.functions:
                    counts = await worker.feed_run(UNAWAITED)
                    self.unawaited = {name: number for name, number in counts.items() if number}
                return self._output.copy(step.output)
        except TimeoutError:
            self._output.check()  # too much output is stopped by a timeout too
            raise ToolError("Too many programs are running at once. Try again later.") from None
        except monty.MontyError as error:
            raise ToolError(at_line(program.lines, self._line_of(error), self._problem(error))) from None

    async def _try_imports(self, worker: monty.AsyncMontySession) -> None:
        for line, statement in self._program.late_imports:
            try:
                await worker.feed_run(statement)
            except monty.MontyRuntimeError as error:
                raise ToolError(at_line(self._program.lines, line, f"{self._problem(error)}\nNothing ran.")) from None

    def _print(self, stop: asyncio.Timeout, _: str, text: str) -> None:
        try:
            self._output.spend(len(text))
            self.printed.append(text)
        except ToolError:
            if stop.when() is None:  # an error from here would not stop the worker until its time was up
                stop.reschedule(0)

    async def _answer(self, step: monty.AsyncSnapshot, scheduler: Scheduler) -> monty.AsyncSnapshot:
        if isinstance(step, monty.AsyncFutureSnapshot):
            self._waits_at = step.position
            return await step.resume(await scheduler.answers())
        if isinstance(step, monty.AsyncNameLookupSnapshot):
            return await step.resume()
        assert isinstance(step, monty.AsyncFunctionSnapshot)
        name = step.function_name
        if name == CALL:
            scheduler.call(step.call_id, *step.args)
            if self._program.is_sequential:  # no other branch could go on, so a future would waste a round trip
                answers = await scheduler.answers()
                return await step.resume(answers[step.call_id])
        elif name == "asyncio.sleep":
            scheduler.sleep(step.call_id, step.args[0])
        elif name == "time.sleep":
            await scheduler.block(step.args[0])
            return await step.resume({"return_value": None})
        elif name == NEXT_PAGE_OF:
            return await step.resume(self._next_page(step.args, scheduler))
        elif step.is_os_function:
            return await step.resume_not_handled()
        else:
            return await step.resume({"exception": NameError(f"name {name!r} is not defined in this interpreter")})
        return await step.resume({"future": ...})

    def _next_page(self, args: tuple[Any, ...], scheduler: Scheduler) -> monty.ExternalSettledResult:
        if len(args) != 1 or args[0] not in self._program.functions:
            return {"exception": TypeError(f"{NEXT_PAGE_OF} takes the name of a tool that the program calls, as text")}
        return {"return_value": scheduler.next_pages.get(args[0])}

    def _problem(self, error: monty.MontyError) -> str:
        problem, limits = clip(str(error), 4000), self._limits
        if isinstance(error, monty.MontyCrashedError):
            problem = "TimeoutError: time limit exceeded" if error.timed_out else f"The interpreter stopped. {problem}"
        if problem.startswith("TimeoutError") and "time limit exceeded" in problem:
            problem = f"The program passed the time limit of {limits.seconds:g} seconds."
        elif problem.startswith("MemoryError"):
            problem = f"The program passed the memory limit of {limits.memory:,} bytes."
        elif advice := next((advice for part, advice in _ADVICE.items() if part in problem), None):
            problem += f"\n{advice}"
        return problem

    def _line_of(self, error: monty.MontyError) -> int:
        """A call that `gather` awaits directly fails in no frame of the program, and so at the `gather`."""
        frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
        if lines := [frame.line for frame in frames if frame.filename == self._file]:
            return lines[-1]
        if frames and self._waits_at and self._waits_at.filename == self._file:
            return self._program.source.encode().count(b"\n", 0, self._waits_at.start) + 1
        return 0
