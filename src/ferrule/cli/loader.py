"""Finding the tools or the agent in a user's Python file, or the definitions in a JSON file."""

import inspect
import json
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule._runtime.futures import awaited
from ferrule.agent import Agent
from ferrule.core.errors import ConfigError, DefinitionError
from ferrule.core.text import tagged
from ferrule.tools.tool import Tool, is_marked
from ferrule.tools.toolset import Toolset

_LISTS = ("tools", "functions", "functionDeclarations", "function_declarations", "result")


def split(spec: str) -> tuple[Path, str]:
    """The absolute path and the name in `FILE.py` or `FILE.py:NAME`."""
    file, colon, name = spec.rpartition(":")
    if not (colon and name.isidentifier()):
        file, name = spec, ""
    return Path(file).expanduser().resolve(), name


def load(spec: str) -> "Agent[Any] | list[Any]":
    """The thing named, else the file's agent, else its `tools`, else what is marked as a tool, else its functions."""
    path, name = split(spec)
    if _is_json(path):
        if found := [tool for tool in _defined_tools(path) if not name or tool.name == name]:
            return found
        raise ConfigError(f"{path.name} defines no tool named {name}." if name else f"{path.name} defines no tool.")
    names = vars(import_file(path))
    if name:
        if name not in names:
            raise ConfigError(f"{path.name} defines nothing named {name}.")
        return names[name] if isinstance(names[name], Agent) else [names[name]]
    if agents := {name: value for name, value in names.items() if isinstance(value, Agent)}:
        if "agent" in agents:
            return agents["agent"]
        *_, last = agents
        if len(set(agents.values())) > 1:
            raise ConfigError(f"{path.name} has the agents {', '.join(agents)}. Choose one: {spec}:{last}")
        return agents[last]
    if isinstance(names.get("tools"), list | tuple):
        return list(names["tools"])
    if found := _tools_among(names):
        return found
    raise ConfigError(f"{path.name} has no tools. Define a function, a list named tools, or an Agent in it.")


@cache
def import_file(path: Path) -> ModuleType:
    """Run the file once, as Python would but not as `__main__`. What it prints goes to stderr."""
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    sys.path.append(str(path.parent))  # last, so that a neighbour cannot stand in for a module that Ferrule needs
    name = _module_name(path)
    loader = SourceFileLoader(name, str(path))
    module = sys.modules[name] = module_from_spec(spec_from_loader(name, loader))  # type: ignore[arg-type]
    try:
        with redirect_stdout(sys.stderr):
            # From source: cached bytecode would litter the folder, and miss an edit made within the second.
            exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise ConfigError(_failure(path, error)) from error
    return module


def forget_folders(specs: Iterable[str], root: Path) -> None:
    """Import no more from the files' folders where a model can write: its code would run outside the sandbox."""
    folders = {split(spec)[0].parent for spec in specs}
    exposed = {str(folder) for folder in folders if folder.is_relative_to(root)}
    sys.path[:] = [entry for entry in sys.path if entry not in exposed]


async def make_deps(specs: Iterable[str], thread: str) -> Any:
    """The first file's `deps`, or if that is a function, what it returns. It may take the thread's name."""
    modules = (import_file(path) for path, _ in map(split, specs) if not _is_json(path))
    deps = next((module.deps for module in modules if hasattr(module, "deps")), None)
    if inspect.isroutine(deps):
        deps = deps(thread) if inspect.signature(deps).parameters else deps()
    return await awaited(deps)


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl")


def _defined_tools(path: Path) -> list[Tool]:
    """They have no code, so they can be listed, searched and linted, and their calls checked."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = json.loads(_as_array(text) if path.suffix.lower() == ".jsonl" else text)
        definitions = list(_definitions(document))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path.name} cannot be read as UTF-8 JSON: {getattr(error, 'strerror', error)}.") from None
    tools = []
    for number, definition in enumerate(definitions, 1):
        try:
            tools.append(Tool.define(definition))
        except DefinitionError as error:
            advice = " For a config file use --mcp, and for an API's spec --openapi." if definition is document else ""
            raise ConfigError(f"{path.name}, definition {number}: {error}{advice}") from None
    return tools


def _as_array(json_lines: str) -> str:
    """One JSON array, in which an error has the same line number."""
    items = "\n".join(f"{line}," if line.strip() else "" for line in json_lines.split("\n"))
    return f"[{items.rstrip().removesuffix(',')}]"


def _definitions(value: Any) -> Iterator[Any]:
    """A list, one alone, or the lists within an MCP server's reply or a request to a model."""
    if isinstance(value, list):
        for item in value:
            yield from _definitions(item)
    elif isinstance(value, dict) and (key := next((key for key in _LISTS if key in value), None)):
        yield from _definitions(value[key])
    else:
        yield value


def _module_name(path: Path) -> str:
    """Its own name if that is free, so that a neighbour which imports it gets the same module."""
    if path.stem.isidentifier() and path.stem not in sys.modules:
        known = find_spec(path.stem)
        if not known or known.origin == str(path):
            return path.stem
    return tagged("ferrule_file", str(path))


def _failure(path: Path, error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{Path(error.filename).name}, line {error.lineno}: {error.msg}"
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    where = f"{path.name}, line {lines[-1]}" if lines else path.name
    return f"{where}: {type(error).__name__}: {error}"


def _tools_among(names: dict[str, Any]) -> list[Any]:
    """A module's marked tools, or else the functions that it defines."""
    public = [value for name, value in names.items() if not name.startswith("_") and name not in ("main", "deps")]
    found = [value for value in public if isinstance(value, Tool | Toolset) or is_marked(value)]
    if not found:
        found = [value for value in public if inspect.isroutine(value) and value.__module__ == names["__name__"]]
    return list(dict.fromkeys(found))
