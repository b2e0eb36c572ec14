"""Messages that others have written, as commands: MCP servers' prompts, and skills."""

import asyncio
import shlex
from typing import TYPE_CHECKING, Any

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import attachments
from ferrule.cli.agent_parts import servers, toolsets_of
from ferrule.cli.ui.terminal import note, one_line
from ferrule.core.errors import ConfigError, FerruleError
from ferrule.core.messages import Media
from ferrule.skills import Skill, Skills

if TYPE_CHECKING:
    from ferrule.mcp import MCPServer, PromptTemplate

_LIST_SECONDS = 10


def _command_name(*names: str) -> str:
    return "/" + ":".join("-".join(one_line(name).split()) for name in names)


def skills(agent: Agent[Any]) -> dict[str, Skill]:
    toolsets = (each for each in toolsets_of(agent) if isinstance(each, Skills))
    return {_command_name(name): skill for each in toolsets for name, skill in each.skills.items()}


def fill_skill(skill: Skill, task: str) -> list[str | Media]:
    heading = f"Follow the skill {skill.name}, whose files are in {skill.folder}:"
    return [f"{heading}\n\n{skill.instructions()}", task]


def completions(agent: Agent[Any], typed: str) -> list[tuple[str, str]]:
    """A server is asked for its prompts only once its name has been typed."""
    found = [(name, skill.description) for name, skill in skills(agent).items()]
    for server in servers(agent):
        if not typed.startswith(start := f"{_command_name(server.name)}:"):
            found.append((start, "This server's prompts."))
        elif isinstance(listed := run_sync(_listed(server)), list):
            found += [(_command_name(server.name, each.name), each.description) for each in listed]
    return found


def print_all(agent: Agent[Any]) -> None:
    async def list_all() -> "list[list[PromptTemplate] | str]":
        return await asyncio.gather(*map(_listed, servers(agent)))

    lines = [(name, skill.description) for name, skill in skills(agent).items()]
    for server, listed in zip(servers(agent), run_sync(list_all()), strict=True):
        if isinstance(listed, str):
            note(one_line(listed), "yellow")
        else:
            lines += [(_usage(server, each), each.description) for each in listed]
    for usage, description in lines:
        note(f"{one_line(usage)}  {one_line(description, 200)}", "")
    if not lines:
        note("There are no skills, and no server has prompts.", "")


def fill_prompt(agent: Agent[Any], name: str, given: str) -> list[str | Media] | None:
    """`None` unless the command begins with a server's name."""
    server = next((each for each in servers(agent) if name.startswith(f"{_command_name(each.name)}:")), None)
    if not server:
        return None
    listed = {_command_name(server.name, each.name): each for each in server.list_prompts_sync()}
    if name not in listed:
        raise ConfigError(f"There is no prompt {name}. Those of {server.name} are: {' '.join(listed) or 'none'}")
    template = listed[name]
    arguments = _arguments([each.name for each in template.arguments], given)
    if arguments is None or any(each.required and each.name not in arguments for each in template.arguments):
        raise ConfigError(f"Write it as: {_usage(server, template)}")
    # As attachments: the server wrote them, so they must not vouch to the guard for an address or a link.
    parts = server.get_prompt_sync(template.name, arguments).parts
    attached = (attachments.of_text(part, f"the prompt {name}") if isinstance(part, str) else part for part in parts)
    return [*attached, f"Do as that prompt says: {name} {given}".strip()]


def _arguments(names: list[str], given: str) -> dict[str, str] | None:
    """By NAME=VALUE or in order. The last takes the words that are left over. `None` if there are too many."""
    try:
        words = shlex.split(given)
    except ValueError:  # an apostrophe
        words = given.split()
    arguments, unnamed = {}, []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in names:
            arguments[name] = value
        else:
            unnamed.append(word)
    free = [name for name in names if name not in arguments]
    if len(unnamed) > len(free):
        if not free:
            return None
        last = len(free) - 1
        unnamed[last:] = [" ".join(unnamed[last:])]
    return arguments | dict(zip(free, unnamed, strict=False))


def _usage(server: "MCPServer", template: "PromptTemplate") -> str:
    arguments = (f"{each.name}=…" if each.required else f"[{each.name}=…]" for each in template.arguments)
    return " ".join([_command_name(server.name, template.name), *arguments])


async def _listed(server: "MCPServer") -> "list[PromptTemplate] | str":
    """Its prompts, or why they cannot be had."""
    try:
        return await asyncio.wait_for(server.list_prompts(), _LIST_SECONDS)
    except TimeoutError:
        return f"The MCP server {server.name} has not answered yet."
    except FerruleError as error:
        return str(error)
