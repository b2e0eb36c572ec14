"""The agent that a command's options describe."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ferrule.cli.agent_parts import policies, workspaces

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.mcp.elicitation import Answerer
    from ferrule.settings import Settings
    from ferrule.skills import Skills
    from ferrule.workspace import Mode, Workspace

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
        """The workspace is the current folder if no tools are named, or if an option needs a workspace."""
        names_tools = self.files or self.mcp or self.openapi
        widens_sandbox = self.allow_network or self.allow_read or self.allow_write or self.allow_env
        needs_workspace = widens_sandbox or self.allow_commands or self.mode
        if self.workspace or (names_tools and not needs_workspace):
            return self
        return replace(self, workspace=str(Path.cwd()))

    def agent(self, on_question: "Answerer | None" = None, *, for_run: bool = False) -> "Agent[Any]":
        """The `bare_agent`, with the user's and the project's settings and approvals."""
        from ferrule.cli.ui.trust import review
        from ferrule.config import model_in_environment
        from ferrule.settings import Approvals

        settings = self.settings
        review(settings, ask=on_question is not None)
        agent = self.bare_agent(on_question, settings, for_run=for_run)
        allowed = ("*",) if self.allow_tools else self.allow_tool
        workspace = next(iter(workspaces(agent)), None)
        approvals = Approvals(settings, workspace, tools=allowed, hints=self.trust_hints)
        agent.policy = [*policies(agent), approvals]
        if settings.model and agent.config is None and not model_in_environment():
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
        base = own or Agent("ferrule", _WORKSPACE_INSTRUCTIONS if self.workspace else "")
        agent = base.replace(config=self.model) if self.model else base.replace()
        agent.add([item for item in loaded if item is not own])
        if self.workspace and workspaces(agent):
            raise click.UsageError(
                "The tools file has a Workspace of its own, which --workspace, --mode and the --allow options cannot "
                "change. Leave them out, and set it up in the file."
            )
        skill_folders: Sequence[Path] = ()
        if settings and not own and (for_run or self.workspace) and not _has_skills(agent):
            skill_folders = settings.skill_folders
        agent.add(self.toolsets(on_question, settings, skill_folders))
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
            found.append(self._workspace(settings, skills))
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

    def _workspace(self, settings: "Settings | None", skills: "Skills") -> "Workspace":
        from ferrule.workspace import Workspace

        assert self.workspace
        script_folders = [folder for folder in skills.folders if not folder.is_relative_to(self.workspace)]
        options: dict[str, Any] = {
            "commands": "allow" if self.allow_commands else "ask",
            "network": self.allow_network,
            "read": (*self.allow_read, *script_folders),
            "write": self.allow_write,
            "env": self.allow_env,
            "protect": self.mcp,
        }
        if self.mode:
            options["mode"] = self.mode
        return settings.workspace(**options) if settings else Workspace(self.workspace, **options)


def _with_programs(agent: "Agent[Any]") -> "Agent[Any]":
    from ferrule.code import Code

    registry = agent.registry
    if any(isinstance(toolset, Code) for toolset in registry.toolsets):
        raise click.UsageError("The tools file has a Code of its own. Leave --code out, and set it up in the file.")
    # What a program prints is cut and compacted, so a skill is loaded outside one.
    always_offered = [toolset for toolset in registry.toolsets if toolset.fixed and not toolset.enabled]
    kept = [tool for toolset in always_offered for tool in toolset.tools if tool.keep]
    return agent.replace(tools=[Code(registry.for_code(), embedder=agent.tool_search), registry.only_for_models, kept])


def _has_skills(agent: "Agent[Any]") -> bool:
    from ferrule.skills import Skills

    return any(isinstance(toolset, Skills) for toolset in agent.registry.toolsets)
