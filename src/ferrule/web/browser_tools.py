"""The tools that a browser declares. Their calls wait until it sends their results."""

from typing import Any

import msgspec

from ferrule.core.errors import DefinitionError
from ferrule.core.text import legal_name
from ferrule.prompt.truncation import READER
from ferrule.search.meta_tools import DISPATCH, SEARCH
from ferrule.tools.tool import Tool
from ferrule.tools.toolset import Toolset
from ferrule.web.submission import Rejected, WebLimits

_BUILTIN = frozenset({SEARCH, DISPATCH, READER})


class BrowserTools(Toolset):
    fixed = False  # so that it is compared with what the server's other toolsets offer at each moment
    yields = True

    def __init__(self, definitions: list[dict[str, Any]]) -> None:
        by_name = {each["name"]: each for each in definitions if each["name"] not in _BUILTIN}
        super().__init__([Tool.define(each, pinned=True) for each in by_name.values()], name="browser")

    def ready(self) -> bool:
        return True


class Declared(msgspec.Struct):
    name: str = ""
    description: str | None = None
    parameters: dict[str, Any] | None = None


def definitions_of(declared: list[Declared], limits: WebLimits) -> list[dict[str, Any]]:
    if len(declared) > limits.tools or len(msgspec.json.encode(declared)) > limits.tools_size:
        raise Rejected(413, f"A client may declare {limits.tools} tools, in {limits.tools_size:,} bytes.")
    for tool in declared:
        if not tool.name or legal_name(tool.name) != tool.name:
            raise Rejected(400, f"{tool.name!r:.80} cannot be a tool's name. Use letters, digits, _ and -.")
    return [msgspec.structs.asdict(tool) for tool in declared]


def browser_tools(definitions: list[dict[str, Any]]) -> BrowserTools:
    try:
        return BrowserTools(definitions)
    except (DefinitionError, RecursionError) as error:
        raise Rejected(400, f"A declared tool cannot be used: {error!s:.300}") from None
