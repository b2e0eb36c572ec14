"""What stands in for a catalogue that is too large to send: an outline, a search and a way to call."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.json import encode

from ferrule.core.messages import ToolSpec
from ferrule.core.text import clip
from ferrule.core.tokens import tools_size
from ferrule.tools.listing import Listing

SEARCH, DISPATCH = "search_tools", "call_tool"
_SEARCH_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "One thing to do, in a few words, or a tool's exact name."},
        "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 5},
    },
    "required": ["query"],
    "additionalProperties": False,
}
_DISPATCH_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The tool's exact name."},
        "arguments": {"type": "object", "description": "Its arguments, fitting its parameters."},
    },
    "required": ["name"],
    "additionalProperties": False,
}
SEARCH_SPEC = ToolSpec(SEARCH, "", _SEARCH_SCHEMA)
DISPATCH_SPEC = ToolSpec(
    DISPATCH, f"Run a tool that is not in your list, such as one found with {SEARCH}.", _DISPATCH_SCHEMA
)
NOTHING_FOUND = "No tool matches. Try other words for the action and for the thing that it acts on."
OUTLINE_SIZE = 2400  # characters
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{2,}(?![a-z])")
_COMMON = {"get", "set", "list", "create", "delete", "update", "add", "remove", "tool", "for", "from", "and", "the"}


def search_description(outline: str) -> str:
    return (
        "Find more tools. Your list shows only a few of those that exist, so search before you conclude that "
        f"something cannot be done, and once for each step of a task.\n{outline}"
    )


def outline(listing: Listing, size: int = OUTLINE_SIZE) -> str:
    """What exists, in about `size` characters: the names if they fit, else each toolset's commonest words."""
    key = outline, size
    return str(listing.cache.get(key) or listing.cache.setdefault(key, _outline(listing, size)))


def _outline(listing: Listing, size: int) -> str:
    heading = f"There are {len(listing.tools):,} tools"
    if sum(len(name) + 2 for name in listing.tools) <= size:
        return f"{heading}: {', '.join(listing.tools)}."
    groups = defaultdict(list)
    for tool in listing.tools.values():
        groups[tool.source].append(tool.name)
    share = size // len(groups)
    largest_first = sorted(groups.items(), key=lambda group: -len(group[1]))
    lines = (
        f"{source or 'general'} ({len(names)}){_topics(names, share - len(source) - 8)}"
        for source, names in largest_first
    )
    return f"{heading}, for:\n" + clip("\n".join(lines), size)


def definitions(specs: Iterable[ToolSpec]) -> str:
    """One line of JSON for each tool."""
    return "\n".join(encode(spec).decode() for spec in specs)


def within(specs: Iterable[ToolSpec], size: float) -> list[ToolSpec]:
    """As many as fit in `size` bytes, in order."""
    kept = []
    for spec in specs:
        if (needed := tools_size((spec,))) <= size:
            kept.append(spec)
            size -= needed
    return kept


def _topics(names: list[str], size: int) -> str:
    counts = Counter(map(str.lower, _WORD.findall(" ".join(names))))
    words = " ".join(word for word, _ in counts.most_common(size) if word not in _COMMON) + " "
    kept = words[: max(size, 0)].rpartition(" ")[0]
    return kept and f": {kept}"
