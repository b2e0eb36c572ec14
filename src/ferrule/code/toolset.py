"""`Code`: tools behind one that runs a program, and what the model is told of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import asdict

from ferrule.code.functions import RESERVED, Function, python_names
from ferrule.code.limits import ProgramLimits
from ferrule.code.program import read_program
from ferrule.code.running import run_program
from ferrule.core.context import RunContext
from ferrule.core.errors import CallNotReady, DefinitionError, Escalated, ToolError
from ferrule.core.text import legal_name
from ferrule.core.tokens import BYTES_PER_TOKEN
from ferrule.search import meta_tools
from ferrule.search.meta_tools import SEARCH, SEARCH_SPEC
from ferrule.tools.context import Context
from ferrule.tools.listing import Listing, Verdicts
from ferrule.tools.registry import Registry, Tools
from ferrule.tools.tool import Enabled, Tool
from ferrule.tools.toolset import Toolset

DEFAULT_NAME = "run_code"
MODULES = (
    "asyncio base64 bisect collections copy csv dataclasses datetime decimal functools hashlib itertools json math "
    "random re statistics time"
)
_MAX_TOKENS = 10_000  # of signatures that are shown; more are left to a search
_WINDOW_SHARE = 0.15
_PARAMETERS = {
    "type": "object",
    "properties": {"code": {"type": "string"}},
    "required": ["code"],
    "additionalProperties": False,
}
_DESCRIPTION = """\
Run a Python program that calls the functions below, which are defined already. You get what it prints and its \
last expression, so keep those short. `await` works at the top level, and `asyncio.gather` runs calls together. \
Values are plain JSON. A failed call raises RuntimeError, a denied one PermissionError, and one whose outcome is \
unknown TimeoutError.
There are no files, network, `yield`, `del`, `async with`, method decorators or custom exceptions. No variable \
outlasts a program. Its clock is UTC and stands still. Limits: {limits.calls} calls, {limits.seconds:g} s.
Modules: {modules}."""


class Code(Toolset):
    """Offers `tools` as async functions in a Python program that the model writes.

    One program may compute for `seconds` and sleep for as long; the time that tools and people take does not count.
    `memory` is in bytes, and `output` in characters. `embedder` is for the search that a large catalogue gets.
    """

    fixed = False

    def __init__(
        self,
        tools: Tools | Registry,
        *,
        name: str = DEFAULT_NAME,
        seconds: float = 30,
        memory: int = 256 * 2**20,
        calls: int = 500,
        output: int = 1_000_000,
        embedder: Any = None,
        enabled: Enabled | None = None,
    ) -> None:
        if not isinstance(name, str) or legal_name(name) != name:
            raise DefinitionError(f"Code's name must be up to 64 letters, digits, _ and -, not {name!r}.")
        super().__init__(name=name, enabled=enabled)
        self.limits = ProgramLimits(seconds, memory, calls, output)
        self.embedder = embedder
        self.registry = tools if isinstance(tools, Registry) else Registry(tools)
        self.secrets = self.registry.secrets
        if outside := self.registry.only_for_models:
            what = getattr(outside[0], "name", type(outside[0]).__name__)
            raise DefinitionError(f"Only a model can call {what}. Give it to the agent, beside Code.")

    @property
    def error(self) -> str | None:
        errors = (f"{each.name} did not start. {each.error}" for each in self.registry.toolsets if each.error)
        return "\n".join(errors) or None

    def ready(self) -> bool:
        return all(toolset.ready() for toolset in self.registry.toolsets)

    def stop_waiting(self) -> None:
        for toolset in self.registry.toolsets:
            toolset.stop_waiting()

    async def open(
        self, context: RunContext[Any] | None = None, verdicts: Verdicts | None = None, needed: bool = False
    ) -> Sequence[Tool]:
        listing = await self.registry.open(context, verdicts, self.registry.labels if needed else ())
        guidance = self.registry.guidance(verdicts or Verdicts())
        window = getattr(context and context.model, "context_window", None)
        tokens = min(_MAX_TOKENS, window * _WINDOW_SHARE) if window else _MAX_TOKENS
        room = int(tokens * BYTES_PER_TOKEN)
        key = self, guidance, room
        if key not in listing.cache:
            listing.cache[key] = _Functions(self, listing, guidance, room)
        functions: _Functions = listing.cache[key]
        return functions.tools

    async def close(self) -> None:
        await self.registry.close()


class _Functions:
    """The tools of one listing, as functions. `room` is for their signatures, in characters."""

    def __init__(self, code: Code, listing: Listing, guidance: str, room: int) -> None:
        self._code, self._listing, self._guidance, self._room = code, listing, guidance, room
        names = python_names(listing.names, RESERVED)
        self._by_listed = {listed: Function(name, listing.tools[listed]) for name, listed in names.items()}
        self._functions = {function.name: function for function in self._by_listed.values()}

    @cached_property
    def tools(self) -> tuple[Tool, ...]:
        shown, search = self._within_room(list(self._by_listed.values())), self._search_tool()
        self._functions.setdefault(search.name, Function(search.name, search))  # a resume may have more room
        is_searching = len(shown) < len(self._by_listed)
        parts = [_DESCRIPTION.format(limits=self._code.limits, modules=MODULES)]
        if is_searching:
            shown = [function for function in self._by_listed.values() if function.tool.pinned]
            parts.append(f"There are more functions than fit here. Find their signatures with {search.name} first.")
        parts += [*(function.signature for function in shown), self._guidance]
        description = "\n\n".join(filter(None, parts))
        definition = {"name": self._code.name, "description": description, "parameters": _PARAMETERS}
        run = Tool.define(definition, self._run, effect="composite", pinned=True)
        run.function_names = self._functions.keys()
        return (run, search) if is_searching else (run,)

    def _within_room(self, functions: list[Function]) -> list[Function]:
        size = 0
        for index, function in enumerate(functions):
            size += len(function.signature)
            if size > self._room:
                return functions[:index]
        return functions

    def _search_tool(self) -> Tool:
        name = self._code.name
        outline = meta_tools.outline(self._listing, min(meta_tools.OUTLINE_SIZE, self._room // 4))
        search = Tool.define(
            asdict(SEARCH_SPEC),
            self._search,
            name=SEARCH if name == DEFAULT_NAME else legal_name(f"search_{name}").replace("-", "_"),
            description=f"Find the signatures of functions to use in {name}, once for each step of a task.\n{outline}",
            effect="read",
            pinned=True,
        )
        search.builtin = True
        return search

    async def _search(self, arguments: dict[str, Any]) -> str:
        from ferrule.search.finder import Finder

        finder, query = Finder.of(self._listing.whole, self._code.embedder), arguments["query"]
        specs = await finder.find(query, int(arguments.get("limit", 5)), self._listing)
        answer = self._present([self._by_listed[spec.name] for spec in specs])
        return await finder.with_hint(answer, query, self._listing)

    def _present(self, found: list[Function]) -> str:
        if not found:
            return "\n".join(filter(None, [meta_tools.NOTHING_FOUND, self._code.error]))
        return "\n\n".join(function.signature for function in self._within_room(found) or found[:1])

    async def _run(self, arguments: dict[str, Any], context: Context[Any]) -> Any:
        try:
            program = read_program(arguments["code"], self._functions)
        except ToolError as error:
            down = self._code.error
            if context.is_replaying and down:  # an approval is spent only when its call can start
                raise Escalated(CallNotReady(f"The program still waits, since {down}")) from None
            ending = "The program cannot go on, as its tools have changed." if context.is_replaying else "Nothing ran."
            kind = RuntimeError if down else ToolError  # a server's failure is not written for the user to see
            raise kind("\n".join(filter(None, [str(error), down, ending]))) from None
        return await run_program(program, self._functions, self._code.limits, context)
