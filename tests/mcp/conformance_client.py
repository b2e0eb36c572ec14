"""The client that the conformance suite runs: an agent whose model calls every tool that it is offered."""

import json
import os
import sys
import webbrowser
from urllib.request import ProxyHandler, build_opener

from mcp.client.oauth import BrowserAuth, RegisteredClient, ServerSettings

from ferrule import Agent
from ferrule.mcp import MCPServer
from ferrule.testing import ScriptedModel, call

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def auth():
    """Ferrule's own sign-in, unless the scenario needs a client that the authorization server already knows."""
    if SCENARIO == "auth/pre-registration":
        client = RegisteredClient(**{key: GIVEN[key] for key in ("issuer", "client_id", "client_secret")})
        return BrowserAuth("Ferrule", server_settings={URL: ServerSettings(client=client)})
    if SCENARIO == "auth/basic-cimd":
        known_as = "https://conformance-test.local/client-metadata.json"  # an id, which nobody fetches
        settings = ServerSettings(allow_fixed_redirect_uri=True)
        return BrowserAuth("Ferrule", client_metadata_url=known_as, server_settings={URL: settings})
    return "oauth"


def sample(schema):
    return {name: SAMPLES.get(field.get("type"), {}) for name, field in schema.get("properties", {}).items()}


def calls(request):
    if SCENARIO == "json-schema-2020-12-preservation":
        return call("json_schema_echo", schema=request.tools[0].parameters)
    if "toolCalls" in GIVEN:
        return [call(each["name"], **each["arguments"]) for each in GIVEN["toolCalls"]]
    return [call(spec.name, **sample(spec.parameters)) for spec in request.tools] or "Nothing to call."


webbrowser.open = build_opener(ProxyHandler({})).open  # the suite's sign-in page redirects at once
server = MCPServer(url=URL, auth=auth(), on_question=lambda question: True)
with Agent("client", config=ScriptedModel(calls, "Done."), tools=[server]) as agent:
    print(*agent.ask_sync("Go.").messages, sep="\n")
