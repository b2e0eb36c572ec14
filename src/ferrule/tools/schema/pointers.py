"""Rewriting a schema's references as JSON pointers from its root, the one form that the checker can follow."""

from collections import Counter
from typing import Any
from urllib.parse import quote, unquote, urljoin

from ferrule.core.schemas import Schema, children, copy_schema, walk

_LEGAL = "/~$!&'()*+,;=:@"  # in a URI's fragment


def with_pointers(schema: Schema) -> Schema:
    """Pointers for references by `$id` or anchor, and escapes for the spaces and letters that a URI may not have."""
    if all(map(_is_plain, walk(schema))):
        return schema
    schema = copy_schema(schema)
    pointers, bases = _pointers(schema), _bases(schema)
    targets: dict[tuple[str, str], str] = {}
    for node, base in bases:
        targets.setdefault((base, ""), pointers[id(node)])  # a document's root comes before its parts
        for anchor in node.get("$anchor"), node.get("$dynamicAnchor"), str(node.get("$id")).partition("#")[2]:
            if anchor and isinstance(anchor, str):
                targets[base, anchor] = pointers[id(node)]
    dynamic = Counter(f"#{node['$dynamicAnchor']}" for node, _ in bases if "$dynamicAnchor" in node)
    if max(dynamic.values(), default=0) > 1:
        return schema  # which of them is meant depends on the way there
    for node, base in bases:
        if node is not schema:
            node.pop("$id", None)
        if "$dynamicRef" in node and "$ref" not in node:
            node["$ref"] = node.pop("$dynamicRef")
        if not isinstance(node.get("$ref"), str):
            continue
        address, _, fragment = node["$ref"].partition("#")
        anchor, rest = ("", unquote(fragment)) if fragment.startswith("/") else (fragment, "")
        if (target := targets.get((urljoin(base, address), anchor))) is not None:
            node["$ref"] = "#" + quote(target + rest, safe=_LEGAL)
    return schema


def _is_plain(node: Schema) -> bool:
    reference = str(node.get("$ref", "#/"))
    is_pointer = reference.startswith("#/") and quote(reference[1:], safe=_LEGAL) == reference[1:]
    return (is_pointer or reference == "#") and "$id" not in node and "$dynamicRef" not in node


def _pointers(schema: Schema) -> dict[int, str]:
    """Where each object is, by its `id`."""
    found = {}
    stack: list[tuple[Any, str]] = [(schema, "")]
    while stack:
        value, pointer = stack.pop()
        found[id(value)] = pointer
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                stack.append((item, f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}"))
    return found


def _bases(schema: Schema) -> list[tuple[Schema, str]]:
    """Each schema, with the address of the document that it is part of."""
    found = []
    stack = [(schema, "")]
    while stack:
        node, base = stack.pop()
        if isinstance(node.get("$id"), str):
            base = urljoin(base, node["$id"].partition("#")[0])
        found.append((node, base))
        stack += [(child, base) for child in children(node)]
    return found
