"""The fields at the top of a SKILL.md. They are meant as YAML, and often are not quite."""

import re
from textwrap import dedent
from typing import Any

from ferrule.core.errors import MissingExtra

_MAX_SIZE = 20_000  # characters
_MAX_DEPTH = 50
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:""", re.MULTILINE)
_HASH_WORDS = re.compile(r"(?:[ \t]+#\S[^\n]*(?:\n[ \t]+\S[^\n]*)*)?")


def split(text: str) -> tuple[dict[str, str], str]:
    """The top-level fields as text, and the body. Raises `ValueError`."""
    if not (opening := _OPENING.match(text)):
        raise ValueError("It does not begin with front matter: a name and a description between two lines of ---.")
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("Its front matter has no closing line of ---.")
    if closing.start() > _MAX_SIZE:
        raise ValueError(f"Its front matter has more than {_MAX_SIZE:,} characters.")
    head = dedent(text[opening.end() : closing.start()].replace("\xa0", " "))
    fields: dict[str, str] = {}
    for key, written in _as_yaml(head) or _field_by_field(head):
        name, value = key.lower().replace("_", "-"), written.strip()
        if fields.setdefault(name, value) != value:
            raise ValueError(f"Its front matter gives {key} twice.")
    return fields, text[closing.end() :].strip("\n")


def _as_yaml(head: str) -> list[tuple[str, str]]:
    """The fields, or none if it is no YAML mapping. Only nodes are made, so no tag is run and no alias is expanded."""
    try:
        import yaml
    except ImportError:
        raise MissingExtra("Skills", "skills") from None
    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        depth = 0
        for event in yaml.parse(head, loader):  # `compose` recurses in C, where too deep a nesting is a crash
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > _MAX_DEPTH:
                return []
        root = yaml.compose(head, loader)
    except yaml.YAMLError:
        return []
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return [(key.value, _text(value, head)) for key, value in pairs if isinstance(key.value, str)]


def _text(node: Any, head: str) -> str:
    if not isinstance(node.value, str):  # such as "[beta]", which was not meant as a list
        return head[node.start_mark.index : node.end_mark.index]
    if node.style:
        return node.value
    # To YAML, all after "Fix issue" in "Fix issue #12" is a comment.
    rest = _HASH_WORDS.match(head, node.end_mark.index)
    return node.value + (rest[0] if rest else "")


def _field_by_field(head: str) -> list[tuple[str, str]]:
    """A field that is not YAML, most often for a colon in it, is taken as it is written."""
    keys = list(_KEY.finditer(head))
    ends = [*(key.start() for key in keys[1:]), len(head)]
    pairs: list[tuple[str, str]] = []
    for key, end in zip(keys, ends, strict=False):
        lines = head[key.end() : end].expandtabs().splitlines()
        written = "\n".join(line for line in lines if not line.startswith("#"))
        parsed = _as_yaml(f"{key[1]}: {written}")
        pairs += parsed if len(parsed) == 1 else [(key[1], " ".join(written.split()))]
    return pairs
