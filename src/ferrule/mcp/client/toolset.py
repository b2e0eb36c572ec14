"""An MCP server as a toolset."""

import asyncio
import os
import shlex
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import msgspec

from ferrule._runtime.sync_bridge import connection_loop, run_on, sync_form
from ferrule.core.errors import DefinitionError, ToolError
from ferrule.core.messages import Media
from ferrule.core.secrets import redact
from ferrule.core.text import head_and_tail
from ferrule.mcp.client.parameters import ServerParameters, check_parameters, default_name
from ferrule.mcp.client.supervisor import Supervisor
from ferrule.mcp.client.transport import OutgoingCall, RequestFailed, Send, all_pages, require_sdk, warn
from ferrule.mcp.content import joined, read_contents, read_result, unwrapped_schema
from ferrule.mcp.elicitation import Answerer, Caller
from ferrule.mcp.prompts import FilledPrompt, PromptTemplate, read_prompt
from ferrule.mcp.resources import LIST_RESOURCES, Resource, describe_all, read_listed, resource_tools
from ferrule.tools.context import Context
from ferrule.tools.tool import DEFAULT_TIMEOUT, Enabled, Options, Tool
from ferrule.tools.toolset import Approval, Toolset, matches, option_rules

StrPath = str | os.PathLike[str]
Permission = Literal["allow", "ask", "deny"]
PermissionRule = Callable[[str], Permission]  # of a tool's name

_MAX_INSTRUCTIONS = 10_000  # characters, which go into every request
_METHOD_NOT_FOUND = -32601


class MCPServer(Toolset):
    """A server's tools. Give `command` to run it over stdio, or `url` to reach it over HTTP.

    It connects on first use and stays connected, for every thread and event loop, until it is closed or dropped
    or the program ends. `approval` and `pinned` take True for all of its tools, or names and patterns.
    `tool_options` maps a name or a pattern to any options of `@tool`.
    """

    fixed = False
    ordered = True

    def __init__(
        self,
        command: Sequence[StrPath] | str | None = None,
        *,
        url: str | None = None,
        name: str = "",
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        socket: StrPath | None = None,
        transport: Literal["http", "sse"] | None = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
        approval: Approval = False,
        pinned: bool | Iterable[str] = False,
        timeout: float | None = DEFAULT_TIMEOUT,
        tool_options: Mapping[str, Options] | None = None,
        on_question: Answerer | None = None,
        start_timeout: float = 60,
        required: bool = False,
    ) -> None:
        require_sdk()
        self.permissions: list[PermissionRule] = []  # from a config file; the strictest applies
        words = shlex.split(command) if isinstance(command, str) else command or ()
        self._parameters = ServerParameters(
            command=tuple(map(str, words)),
            env=dict(env or {}),
            cwd=os.fspath(cwd) if cwd else None,
            url=url or ("http://localhost/mcp" if socket else ""),
            headers=dict(headers or {}),
            auth=auth,
            socket=os.fspath(socket) if socket else None,
            transport=transport,
            handshake=transport == "sse",
        )
        check_parameters(self._parameters)
        name = name or default_name(self._parameters)
        super().__init__(name=name, include=include, exclude=exclude, enabled=enabled)
        self.secrets = tuple(self._parameters.secrets)
        self.on_question = on_question
        self.required = required  # runs wait for it to start, even while other tools are ready
        self._start_timeout, self._timeout = start_timeout, timeout
        self._rules = option_rules(timeout, approval, pinned, tool_options)
        self._supervisor: Supervisor | None = None
        self._definitions: list[dict[str, Any]] = []
        self._has_resource_tools = False
        self._tools_by_name: dict[str, tuple[dict[str, Any], Tool]] = {}  # by the server's name for it
        self._lock = threading.Lock()

    @property
    def error(self) -> str | None:
        """Why the server last failed to start, with the end of its stderr. None once it has started."""
        return self._supervisor.error if self._supervisor else None

    @property
    def identity(self) -> str:
        return self._parameters.identity

    @property
    def guidance(self) -> str:
        """The server's instructions."""
        text = self._supervisor.instructions if self._supervisor else ""
        return text and head_and_tail(redact(text, self.secrets), _MAX_INSTRUCTIONS)

    @property
    def capabilities(self) -> frozenset[str]:
        """What it has declared since it started, such as "prompts" and "resources"."""
        return self._supervisor.capabilities if self._supervisor else frozenset()

    def stop_waiting(self) -> None:
        if not self.required:
            supervisor = self._current_supervisor()
            supervisor.background.loop.call_soon_threadsafe(supervisor.stop_waiting)

    def ready(self) -> bool:
        return self._current_supervisor().current

    async def open(self) -> Sequence[Tool]:
        supervisor = self._current_supervisor()
        if not supervisor.current:
            await run_on(supervisor.background.loop, supervisor.refresh())
        if supervisor.definitions is not self._definitions or supervisor.has_resources != self._has_resource_tools:
            with self._lock:
                self._update_tools(supervisor.definitions, supervisor.has_resources)
        return self.tools

    async def list_prompts(self) -> list[PromptTemplate]:
        listed = await self.list_all("prompts")
        return [msgspec.convert(each.model_dump(exclude_none=True), PromptTemplate) for each in listed]

    async def get_prompt(self, name: str, arguments: Mapping[str, object] | None = None) -> FilledPrompt:
        """Fill in one of its prompts. `agent.ask(prompt.parts)` sends it."""
        texts = {key: str(value) for key, value in (arguments or {}).items() if value is not None}
        return read_prompt(await self.request(lambda client: client.get_prompt(name, texts)))

    async def list_resources(self) -> list[Resource]:
        """Its resources, and then its templates."""
        listed = [*await self.list_all("resources"), *await self.list_all("resource_templates")]
        return [read_listed(each) for each in listed]

    async def read_resource(self, uri: str) -> list[str | Media]:
        """Its contents, each as text under its URI or as media."""
        result = await self.request(lambda client: client.read_resource(uri))
        return [read_contents(each) for each in result.contents]

    list_prompts_sync = sync_form(list_prompts)
    get_prompt_sync = sync_form(get_prompt)
    list_resources_sync = sync_form(list_resources)
    read_resource_sync = sync_form(read_resource)

    async def list_all(self, kind: str) -> list[Any]:
        """The SDK's objects for all its "prompts", "resources" or "resource_templates"."""

        async def send(client: Any) -> list[Any]:
            offered = client.server_capabilities
            if (offered.prompts if kind == "prompts" else offered.resources) is None:
                return []
            items, _ = await all_pages(client, kind)
            return items

        try:
            return list(await self.request(send))
        except RequestFailed as error:
            if error.code != _METHOD_NOT_FOUND:
                raise
            return []

    async def request(self, send: Send) -> Any:
        """Run `send` with the SDK's client, and again if it did not reach the server. Raises `RequestFailed`."""
        call = OutgoingCall(Caller(self.on_question))
        sending = asyncio.create_task(self._send(send, call))
        try:
            while not sending.done():
                await asyncio.wait([sending], timeout=self._timeout)
                if not sending.done() and not call.caller.is_asking:  # a person may take their time
                    raise RequestFailed(f"The MCP server {self.name} did not answer within {self._timeout:g} seconds.")
            return sending.result()
        except ToolError as error:
            raise RequestFailed(str(error), call.error_code) from None
        finally:
            sending.cancel()

    def subscribe(self, uri: str) -> None:
        """Have `revision` count the changes of this resource, until as many calls of `unsubscribe`."""
        supervisor = self._current_supervisor()
        supervisor.background.loop.call_soon_threadsafe(supervisor.count_subscriber, uri, 1)

    def unsubscribe(self, uri: str) -> None:
        supervisor = self._current_supervisor()
        supervisor.background.loop.call_soon_threadsafe(supervisor.count_subscriber, uri, -1)

    def revision(self, subject: str) -> int:
        """How often it has announced a change of its "prompts", its "resources" or a URI that is subscribed to."""
        return self._current_supervisor().changes.revisions[subject]

    async def close(self) -> None:
        if self._supervisor:
            supervisor = self._current_supervisor()
            await run_on(supervisor.background.loop, supervisor.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"MCPServer({self.name!r})"

    def _current_supervisor(self) -> Supervisor:
        """A forked process gets a supervisor, and so a connection, of its own."""
        here = connection_loop()
        if not self._supervisor or self._supervisor.background is not here:
            with self._lock:
                if not self._supervisor or self._supervisor.background is not here:
                    self._supervisor = Supervisor(
                        here, self.name, self._parameters, bool(self.on_question), self._start_timeout
                    )
                    weakref.finalize(self, self._supervisor.abandon).atexit = False
        return self._supervisor

    async def _send(self, send: Send, call: OutgoingCall) -> Any:
        supervisor = self._current_supervisor()
        return await run_on(supervisor.background.loop, supervisor.send(send, call))

    def _update_tools(self, listed: list[dict[str, Any]], has_resources: bool) -> None:
        """A tool that has not changed stays the same object, and so keeps its encodings and its place in an index."""
        definitions = listed + resource_tools(self.name) if has_resources else listed
        if definitions and not self._tools_by_name:
            self._warn_of_unmatched_patterns([definition["name"] for definition in definitions])
        made: dict[str, tuple[dict[str, Any], Tool]] = {}
        for definition in definitions:
            name = definition["name"]
            known = self._tools_by_name.get(name)
            permissions = {rule(name) for rule in self.permissions}
            if name in made or "deny" in permissions:
                continue
            if known and known[0] == definition:
                made[name] = known
                continue
            try:
                made[name] = definition, self._tool(definition, must_ask="ask" in permissions)
            except DefinitionError as error:
                warn(f"A tool of the MCP server {self.name} is left out. {error}")
        if made != self._tools_by_name:
            self.tools = self.select(tool for _, tool in made.values())
        self._tools_by_name, self._definitions = made, listed
        self._has_resource_tools = has_resources

    def _tool(self, definition: dict[str, Any], must_ask: bool) -> Tool:
        name, unwrapped = definition["name"], unwrapped_schema(definition.get("returns"))

        async def call(arguments: dict[str, Any], context: Context[Any]) -> Any:
            return read_result(await self._call_tool(name, arguments, context), self.secrets, wrapped=bool(unwrapped))

        handler: Callable[..., Any] = call
        options: Options = {}
        if "annotations" not in definition:  # one of the two for resources, which the server does not list
            handler = partial(self._call_resource_tool, name)
            options["effect"] = "read"
        # The server's own hints, such as "read-only", are only claims, so they set no option.
        for pattern, given in self._rules:
            if pattern in ("*", name) or matches(name, [pattern]):
                options |= given
        if must_ask:
            options["approval"] = True
        tool = Tool.define(definition, handler, **options)
        tool.server = self.name
        tool.returns = unwrapped or definition.get("returns")
        vars(tool).update(definition.get("annotations", {}))
        return tool

    async def _call_tool(self, name: str, arguments: dict[str, Any], context: Context[Any]) -> Any:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or "", progress, total)

        result = await self._send(
            lambda client: client.call_tool(name, arguments, progress_callback=progress),
            OutgoingCall(Caller(self.on_question)),
        )
        if "resources" in self.capabilities and any(block.type == "resource_link" for block in result.content):
            self._current_supervisor().has_resources = True  # it need not list what it links to
        return result

    async def _call_resource_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            if name == LIST_RESOURCES:
                return describe_all(await self.list_resources(), arguments.get("query", ""))
            return joined(await self.read_resource(arguments["uri"]))
        except RequestFailed as error:
            raise ToolError(str(error)) from None

    def _warn_of_unmatched_patterns(self, names: list[str]) -> None:
        """A misspelt name would leave a dangerous tool in, or unguarded."""
        for pattern in (*(self.include or ()), *self.exclude, *(pattern for pattern, _ in self._rules)):
            if not any(matches(name, [pattern]) for name in names):
                warn(f"No tool of the MCP server {self.name} matches {pattern!r}.")
