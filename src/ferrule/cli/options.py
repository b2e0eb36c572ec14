"""The options that commands share, and the agent that they describe."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.mcp import MCPServer
    from ferrule.mcp.elicitation import Answerer
    from ferrule.settings import Approvals, Settings
    from ferrule.tools.toolset import Toolset
    from ferrule.workspace import Mode, Workspace

Command = Callable[..., Any]

_WORKSPACE_INSTRUCTIONS = (
    "You work in the user's project folder. Look before you change anything, make the smallest change that does "
    "the task, and run the project's tests if it has any. End with a short report of what you did and what you "
    "checked."
)


@dataclass(frozen=True)
class AgentOptions:
    """Where the tools and the model come from. They load on use, so that a command's help need not wait."""

    files: tuple[str, ...] = ()  # each FILE.py or FILE.py:NAME
    mcp: tuple[str, ...] = ()
    workspace: str | None = None
    allow_commands: bool = False
    model: str | None = None
    allow_network: bool = False
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    allow_env: tuple[str, ...] = ()
    openapi: tuple[str, ...] = ()  # each a file or a URL
    base_url: str | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    code: bool = False
    skills: tuple[str, ...] = ()  # folders, which come before the user's own
    mode: "Mode | None" = None
    allow_tools: bool = False
    allow_tool: tuple[str, ...] = ()  # patterns of SERVER:TOOL
    trust_hints: tuple[str, ...] = ()  # servers

    @cached_property
    def settings(self) -> "Settings":
        from ferrule.settings import Settings

        return Settings(self.workspace or ".")

    @property
    def has_tools(self) -> bool:
        return bool(self.files or self.mcp or self.openapi or self.skills or self.workspace)

    def with_default_workspace(self) -> "AgentOptions":
        """The workspace is the current folder if no tools are named, or if an option speaks of its commands."""
        grants = self.allow_network or self.allow_read or self.allow_write or self.allow_env
        allows = grants or self.allow_commands or self.mode
        if self.workspace or (replace(self, skills=()).has_tools and not allows):
            return self
        return replace(self, workspace=str(Path.cwd()))

    def agent(self, on_question: "Answerer | None" = None, *, for_run: bool = False) -> "Agent[Any]":
        """The `bare_agent`, with the user's and the project's settings and approvals."""
        from ferrule.cli.ui.trust import review
        from ferrule.settings import Approvals

        settings = self.settings
        review(settings, ask=on_question is not None)
        agent = self.bare_agent(on_question, settings, for_run=for_run)
        allowed = ("*",) if self.allow_tools else self.allow_tool
        approvals = Approvals(settings, next(iter(workspaces(agent)), None), tools=allowed, hints=self.trust_hints)
        agent.policy = [*_policies(agent), approvals]
        if settings.model and agent.config is None and not os.environ.get("FERRULE_MODEL", "").strip():
            return agent.replace(config=settings.model)
        return agent

    def bare_agent(
        self, on_question: "Answerer | None" = None, settings: "Settings | None" = None, *, for_run: bool = False
    ) -> "Agent[Any]":
        """The agent in the files, or else a plain one, with all the other tools added. `model` overrides its own.

        A plain one gets the settings' skills if it is to run or has a workspace, and the files bring no skills.
        """
        from ferrule.agent import Agent
        from ferrule.cli.loader import forget_folders, load
        from ferrule.loop.middleware import with_appendix

        loaded = [load(file) for file in self.files]
        own = next((item for item in loaded if isinstance(item, Agent)), None)
        plain = Agent("ferrule", _WORKSPACE_INSTRUCTIONS if self.workspace else "")
        base = own or plain
        agent = base.replace(config=self.model) if self.model else base.replace()
        agent.add([item for item in loaded if item is not own])
        if self.workspace and workspaces(agent):
            raise click.UsageError(
                "The tools file has a Workspace of its own, which --workspace, --mode and the --allow options cannot "
                "change. Leave them out, and set it up in the file."
            )
        takes_skills = not own and (for_run or bool(self.workspace)) and not _has_skills(agent)
        agent.add(self.toolsets(on_question, settings, settings.skill_folders if settings and takes_skills else ()))
        for workspace in workspaces(agent):
            forget_folders(self.files, workspace.root)
            agent.instructions = with_appendix(agent.instructions, workspace.instructions)
        return _with_programs(agent) if self.code else agent

    def toolsets(
        self,
        on_question: "Answerer | None" = None,
        settings: "Settings | None" = None,
        skill_folders: Sequence[Path] = (),
    ) -> list[Any]:
        """The workspace, the MCP servers, the APIs and the skills. No server starts until it is used."""
        from ferrule.skills import Skills

        skills = Skills(*self.skills, *skill_folders)
        found: list[Any] = []
        if self.workspace:
            from ferrule.workspace import Workspace

            scripts = (folder for folder in skills.folders if not folder.is_relative_to(self.workspace))
            options: dict[str, Any] = {
                "commands": "allow" if self.allow_commands else "ask",
                "network": self.allow_network,
                "read": (*self.allow_read, *scripts),
                "write": self.allow_write,
                "env": self.allow_env,
                "protect": self.mcp,
            }
            if self.mode:
                options["mode"] = self.mode
            found.append(settings.workspace(**options) if settings else Workspace(self.workspace, **options))
        for file in self.mcp:
            from ferrule.mcp.config.load import load_usable

            found += load_usable(file, on_question=on_question)
        if settings and self.workspace:
            named = {toolset.name for toolset in found}
            found += [server for server in settings.servers(on_question=on_question) if server.name not in named]
        if (self.base_url or self.headers) and len(self.openapi) != 1:
            raise click.UsageError("--base-url and --header go with one --openapi. For several, use a tools file.")
        for spec in self.openapi:
            from ferrule.openapi import OpenAPI

            found.append(OpenAPI(spec, base_url=self.base_url, headers=dict(self.headers)))
        return [*found, skills] if skills.skills else found


@dataclass(frozen=True)
class RunOptions:
    """How a run is stored, limited and shown."""

    store: str | None = None
    thread: str | None = None
    continue_latest: bool = False
    json: bool = False
    verbose: bool = False
    max_steps: int | None = None
    max_cost: float | None = None


def toolsets_of(agent: "Agent[Any]") -> "list[Toolset]":
    toolsets = agent.registry.toolsets.copy()
    for toolset in toolsets:
        if inner := getattr(toolset, "registry", None):  # as `Code` has
            toolsets += inner.toolsets
    return toolsets


def workspaces(agent: "Agent[Any]") -> "list[Workspace]":
    module = sys.modules.get("ferrule.workspace")  # if it is not loaded there is none, and no need to pay for it
    return [each for each in toolsets_of(agent) if module and isinstance(each, module.Workspace)]


def servers(agent: "Agent[Any]") -> "list[MCPServer]":
    module = sys.modules.get("ferrule.mcp")
    return [each for each in toolsets_of(agent) if module and isinstance(each, module.MCPServer)]


def approvals_of(agent: "Agent[Any]") -> "Approvals":
    """The policy that `AgentOptions.agent` gave it."""
    return _policies(agent)[-1]  # type: ignore[no-any-return]


def _policies(agent: "Agent[Any]") -> list[Any]:
    return [agent.policy] if callable(agent.policy) else list(agent.policy or ())


def _with_programs(agent: "Agent[Any]") -> "Agent[Any]":
    from ferrule.code import Code

    registry = agent.registry
    if any(isinstance(toolset, Code) for toolset in registry.toolsets):
        raise click.UsageError("The tools file has a Code of its own. Leave --code out, and set it up in the file.")
    # What a program prints is cut and compacted, so a skill is loaded outside one.
    kept = [tool for each in registry.toolsets if each.fixed and not each.enabled for tool in each.tools if tool.keep]
    return agent.replace(tools=[Code(registry.for_code(), embedder=agent.tool_search), registry.only_for_models, kept])


def _has_skills(agent: "Agent[Any]") -> bool:
    from ferrule.skills import Skills

    return any(isinstance(toolset, Skills) for toolset in agent.registry.toolsets)


def combine(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def as_argument(cls: type, name: str) -> Callable[[Command], Command]:
    """Pass the options that are fields of a dataclass as one argument."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**values: Any) -> Any:
            given = {each.name: values.pop(each.name) for each in fields(cls) if each.name in values}
            return command(**values, **{name: cls(**given)})

        return gathered

    return decorate


FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True)
FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


def _absolute_paths(context: click.Context, option: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Links are left as they are, for the workspace to check."""
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


def _specs(context: click.Context, option: click.Parameter, specs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(spec if "://" in spec else str(FILE.convert(spec, option, context)) for spec in specs)


def _headers(context: click.Context, option: click.Parameter, lines: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    if not all(":" in line for line in lines):
        raise click.BadParameter("write it as 'NAME: VALUE'.")
    return tuple((name.strip(), value) for name, _, value in (line.partition(":") for line in lines))


_GRANT: dict[str, Any] = {"multiple": True, "metavar": "PATH", "callback": _absolute_paths}
model_option = click.option(
    "--model", "-m", metavar="PROVIDER:NAME", help="The model. Default: the agent's own, else FERRULE_MODEL."
)
# These, and --model if the command has it, arrive as the argument `sources`.
tool_options = combine(
    click.option(
        "--tools",
        "-t",
        "files",
        multiple=True,
        metavar="FILE.py[:NAME]",
        help="Your own tools or agent, or a JSON file of definitions.",
    ),
    click.option("--mcp", multiple=True, type=FILE, help="Start the MCP servers in this config file."),
    click.option("--openapi", multiple=True, metavar="FILE|URL", callback=_specs, help="Call the API of this spec."),
    click.option("--base-url", metavar="URL", help="Where that API is. Default: the spec's server."),
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        callback=_headers,
        help="Send this header to that API.",
    ),
    click.option("--skills", multiple=True, type=FOLDER, help="Offer the skills in this folder too."),
    click.option("--workspace", "-w", type=FOLDER, help="The folder in which to read, edit and run commands."),
    click.option(
        "--mode", type=click.Choice(["edit", "ask", "read-only"]), help="Whether edits run, ask first or are refused."
    ),
    click.option("--allow-tools", is_flag=True, help="Run the tools of MCP servers and APIs without asking."),
    click.option("--allow-tool", multiple=True, metavar="[SERVER:]TOOL", help="The same for one, or for a pattern."),
    click.option("--trust-hints", multiple=True, metavar="SERVER", help="The same for those that it marks read-only."),
    click.option("--allow-commands", is_flag=True, help="Run sandboxed commands without asking."),
    click.option("--allow-network", is_flag=True, help="Let commands use the network."),
    click.option("--allow-read", **_GRANT, help="Let commands read this too."),
    click.option("--allow-write", **_GRANT, help="Let commands write here too."),
    click.option("--allow-env", multiple=True, metavar="NAME", help="Let commands see this variable."),
    click.option("--code", is_flag=True, help="Have the model call the tools from Python programs."),
    as_argument(AgentOptions, "sources"),
)
store_option = click.option(
    "--store",
    envvar="FERRULE_STORE",
    metavar="FILE|URL",
    help="An SQLite file or a postgresql:// address. Default: FERRULE_STORE, else a file in your data folder.",
)
folder_option = click.option(
    "--workspace", "-w", "root", type=FOLDER, default=".", help="The folder. Default: the current one."
)
attach_option = click.option("--attach", "-a", multiple=True, type=FILE, help="An image, a PDF or text to send along.")
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Show reasoning, whole results and tracebacks.")
thread_options = combine(
    click.option("--continue", "-c", "continue_latest", is_flag=True, help="Go on with this folder's latest thread."),
    click.option("--thread", metavar="NAME", help="Go on with this thread, or start one of this name."),
)
# These, and `thread_options` if the command has them, arrive as the arguments `sources` and `settings`.
run_options = combine(
    model_option,
    tool_options,
    store_option,
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="Stop a turn after N model requests."),
    click.option(
        "--max-cost", type=click.FloatRange(0, min_open=True), metavar="USD", help="Stop a turn at this cost."
    ),
    click.option("--json", is_flag=True, help="Print each event as a line of JSON, and ask no questions."),
    verbose_option,
    as_argument(RunOptions, "settings"),
)
