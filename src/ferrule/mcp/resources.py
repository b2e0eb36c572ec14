"""A server's resources, as a program and a model see them."""

from typing import Any

from msgspec import Struct

from ferrule.core.text import clip

LIST_RESOURCES, READ_RESOURCE = "list_resources", "read_resource"


class Resource(Struct, frozen=True):
    """Something that a server can be asked to read. The `uri` of a template has `{variables}` to fill in."""

    uri: str
    name: str
    description: str = ""
    media_type: str = ""
    is_template: bool = False

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.name, self.media_type, " ".join(self.description.split()))))
        return f"{self.uri} ({clip(details, 400)})"


def read_listed(listed: Any) -> Resource:
    """From the SDK's `Resource` or `ResourceTemplate`."""
    template = getattr(listed, "uri_template", None)
    name = listed.title or listed.name
    return Resource(template or listed.uri, name, listed.description or "", listed.mime_type or "", bool(template))


def describe_all(resources: list[Resource], query: str) -> str:
    """The answer of the tool `list_resources`."""
    if not resources:
        return "It lists no resources."
    words = query.lower().split()
    lines: list[str] = []
    templates: list[str] = []
    for resource in resources:
        line = str(resource)
        if all(word in line.lower() for word in words):
            (templates if resource.is_template else lines).append(line)
    if templates:
        lines += ["To read one of these, fill in its {variables}:", *templates]
    if lines:
        return "\n".join(lines)
    return f"None of its {len(resources):,} resources has all of those words. Leave out the query to see them."


def resource_tools(server: str) -> list[dict[str, Any]]:
    """The definitions of the two tools with which a model lists and reads a server's resources."""
    query = {"type": "string", "description": "Words that each must have. Leave it out for all."}
    return [
        {
            "name": LIST_RESOURCES,
            "description": f"List the resources of {server}, such as documents and data, with their URIs.",
            "parameters": {"type": "object", "properties": {"query": query}},
        },
        {
            "name": READ_RESOURCE,
            "description": f"Read a resource of {server}: one that it lists, or that a result of its tools links to.",
            "parameters": {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        },
    ]
