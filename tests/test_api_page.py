"""docs/api.md and the code agree on the public names, their parameters and their defaults."""

import ast
import inspect
import re
from collections import defaultdict
from importlib import import_module
from operator import attrgetter
from typing import Unpack, get_args, get_origin

import pytest

import ferrule
from ferrule.testing import ScriptedModel
from tests.support import ROOT

# These are exported only for other parts of Ferrule.
INTERNAL = {
    "ferrule.models.local.LocalConfig",
    "ferrule.models.local.is_downloaded",
    "ferrule.report.notebook",
    "ferrule.report.render",
}
# What the page of 0.1.0 listed.
RELEASED = {
    "ferrule": "Agent Reply Conversation Tool Tool.define tool Toolset Context ToolError OutcomeUnknown Media "
    "Media.from_file Limits Middleware Policy Invocation Workspace FerruleError",
    "ferrule.config": "OpenAIConfig AnthropicConfig GeminiConfig LocalConfig",
    "ferrule.events": "TextDelta ThinkingDelta Reset StepFinished Compaction ToolCall Progress ToolResult Pending "
    "ChildEvent Event",
    "ferrule.messages": "User Assistant ToolResult ToolsLoaded Message Text Thinking Call Native Media Usage "
    "ToolSpec Model Request Sink",
    "ferrule.errors": "ConfigError MissingKey MissingExtra DefinitionError ProviderError AnswerError NotFinished "
    "Cancelled ResumeError StoreError ThreadBusy",
    "ferrule.mcp": "MCPServer load serve serve_async ask_user Question",
    "ferrule.search": "ToolIndex Embedder CachedEmbedder OpenAIEmbedder",
    "ferrule.search.lint": "lint",
    "ferrule.stores": "SQLiteStore PostgresStore open_store ThreadInfo",
    "ferrule.core.protocols": "Store Claim",
    "ferrule.temporal": "Client Worker connect RunFailed TemporalError",
    "ferrule.testing": "ScriptedModel call Replay Offline ReplayError",
    "ferrule.report": "page",
    "ferrule.otel": "Telemetry",
    "ferrule.workspace": "Workspace History Change FileChange Undone",
    "Agent": "ask ask_sync resume resume_sync stream stream_sync conversation tool add as_tool replace close",
    "Reply": "status reason text output pending messages entries usage thread conversation ask ask_sync stream "
    "stream_sync resume resume_sync to_html",
    "Conversation": "thread messages ask resume stream stream_resume",
}


def read_page():
    """For each module or class, its names on the page, each with the text of its parameters.

    A table under a heading in backticks has them in its first column. The other table has a row for each module.
    """
    listed = defaultdict(dict)
    heading = ""
    for line in (ROOT / "docs/api.md").read_text("utf-8").splitlines():
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif line.startswith("| `"):
            first, second = line.split("|")[1:3]
            owner, cell = (heading, first) if heading.startswith("`") else (first, second)
            for code in re.findall(r"`(.+?)`", cell):
                name, _, parameters = code.partition("(")
                listed[owner.strip("` ")][name] = parameters.removesuffix(")")
    return listed


LISTED = read_page()


def example_of(owner):
    """A module, or an instance of a class, since the class lacks what `__init__` sets."""
    if owner.startswith("ferrule"):
        return import_module(owner)
    model = ScriptedModel("Hello.")
    agent = ferrule.Agent("greeter", config=model)
    reply = agent.ask_sync("Hello.")
    return {
        "Agent": agent,
        "Reply": reply,
        "Conversation": reply.conversation,
        "Request": model.requests[0],
        "Tool": ferrule.Tool(lambda: None, name="nothing"),
        "Toolset": ferrule.Toolset(),
        "Invocation": ferrule.Invocation("1", "nothing", {}, None, None),
    }[owner]


def defaults_of(function):
    """Each parameter's default. A key of `**options: Unpack[…]` counts as a parameter with none."""
    defaults = {}
    for name, parameter in inspect.signature(function).parameters.items():
        defaults[name] = parameter.default
        if get_origin(parameter.annotation) is Unpack:
            defaults |= dict.fromkeys(get_args(parameter.annotation)[0].__annotations__, parameter.empty)
    return defaults


@pytest.mark.parametrize("owner", LISTED)
def test_what_is_listed_exists_with_those_parameters(owner):
    example = example_of(owner)
    for name, parameters in LISTED[owner].items():
        member = attrgetter(name)(example)
        for parameter, default in re.findall(r"(\w+)(?:=([^,]+))?", parameters):
            actual = defaults_of(member)
            assert parameter in actual, name
            if default not in ("", "…") and actual[parameter] is not inspect.Parameter.empty:
                assert eval(default, {"Limits": ferrule.Limits}) == actual[parameter], (name, parameter)


def test_every_export_is_listed():
    exported = set()
    for path in (ROOT / "src").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
        if names := re.search(r"^__all__ = (\[.*?\])", path.read_text("utf-8"), re.MULTILINE | re.DOTALL):
            exported |= {f"{module}.{name}" for name in ast.literal_eval(names[1])}
    listed = {f"{owner}.{name}" for owner, names in LISTED.items() for name in names}
    assert exported - listed - set(LISTED) == INTERNAL


def test_each_method_of_a_conversation_has_a_sync_form():
    methods = [name for name in LISTED["Conversation"] if callable(getattr(ferrule.Conversation, name, None))]
    assert "ask" in methods
    assert [name for name in methods if not hasattr(ferrule.Conversation, f"{name}_sync")] == []


@pytest.mark.parametrize("owner", RELEASED)
def test_released_names_are_still_listed(owner):
    assert [name for name in RELEASED[owner].split() if name not in LISTED[owner]] == []
