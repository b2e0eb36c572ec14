"""A server on the SDK alone, with the prompts and resources that the conformance suite asks for."""

import json
import sys

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ResourceUpdated

LABEL = sys.argv[1] if len(sys.argv) > 1 else "library"
PNG = "iVBORw0KGgo="
WATCHED = "test://watched-resource"
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": f"Some text of the {LABEL}."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    WATCHED: {"mimeType": "text/plain", "text": "It changes."},
}
PROMPTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}
FORM = {"type": "object", "properties": {"context": {"type": "string"}}, "required": ["context"]}
COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
bus = InMemorySubscriptionBus()


async def list_prompts(*_):
    prompts = [
        {"name": name, "description": "A prompt.", "arguments": [{"name": each, "required": True} for each in names]}
        for name, names in PROMPTS.items()
    ]
    return COMPLETE | {"prompts": prompts}


async def get_prompt(_, params):
    arguments = params.arguments or {}
    if missing := [name for name in PROMPTS[params.name] if name not in arguments]:
        raise MCPError(types.INVALID_PARAMS, f"Missing: {missing[0]}")
    if "input_required" in params.name:
        if not params.input_responses:
            question = {"method": "elicitation/create", "params": {"message": "Why?", "requestedSchema": FORM}}
            return {"resultType": "input_required", "inputRequests": {"why": question}}
        arguments = params.input_responses["why"].content
    blocks = [{"type": "text", "text": f"{LABEL}: {json.dumps(arguments)}"}]
    if "image" in params.name:
        blocks.append({"type": "image", "data": PNG, "mimeType": "image/png"})
    if uri := arguments.get("resourceUri"):
        blocks.append({"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}})
    return COMPLETE | {"messages": [{"role": "user", "content": block} for block in blocks]}


async def list_resources(*_):
    return COMPLETE | {"resources": [{"uri": uri, "name": uri[7:], "description": "Data."} for uri in RESOURCES]}


async def list_templates(*_):
    return COMPLETE | {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "by id"}]}


async def read_resource(_, params):
    if params.uri.startswith("test://template/"):
        body = {"mimeType": "application/json", "text": json.dumps({"id": params.uri.split("/")[3], "of": LABEL})}
    elif not (body := RESOURCES.get(params.uri)):
        raise MCPError(types.INVALID_PARAMS, "No such resource")
    return COMPLETE | {"contents": [{"uri": params.uri, **body}]}


async def complete(_, params):
    return {"resultType": "complete", "completion": {"values": [f"{params.argument.value}is"]}}


async def list_tools(*_):
    names = ("test_trigger_prompt_change", "touch")
    tools = [{"name": name, "description": "Change something.", "inputSchema": {"type": "object"}} for name in names]
    return COMPLETE | {"tools": tools}


async def call_tool(_, params):
    if params.name == "touch":
        await bus.publish(ResourceUpdated(WATCHED))
    else:
        PROMPTS[f"added_{len(PROMPTS)}"] = []
        await bus.publish(PromptsListChanged())
    return {"resultType": "complete", "content": []}


async def main():
    server = Server(
        LABEL,
        instructions=f"Be quiet in the {LABEL}.",
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_completion=complete,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
    )
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    import asyncio

    asyncio.run(main())
