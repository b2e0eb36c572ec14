"""The tools that the conformance suite calls, written as any user of `ferrule serve` would write them."""

import asyncio

from ferrule import Context, Media, Tool, Toolset, tool
from ferrule.mcp import ask_user

IMAGE = Media(b"\x89PNG\r\n\x1a\n", "image/png")


def form(**fields):
    return {"type": "object", "properties": fields}


def text(**more):
    return {"type": "string", **more}


def choices(*values):
    return [{"const": value, "title": value.title()} for value in values]


def returning(name, value, parameters=None):
    return Tool.define({"name": name, "description": "Return a value.", "parameters": parameters}, lambda _: value)


def asking(name, *questions, prefix=""):
    async def handler(arguments):
        answers = [await ask_user(arguments.get("message", "Well?"), schema, key=key) for key, schema in questions]
        return f"{prefix}{answers}"

    return Tool.define({"name": name, "description": "Ask the user."}, handler)


def test_error_handling():
    """Fail."""
    raise RuntimeError("This tool always fails.")


async def walk(context: Context):
    """Report three steps."""
    for done in (0, 50, 100):
        context.progress(f"At {done}", done, 100)
        await asyncio.sleep(0.05)
    return "Walked."


class Growing(Toolset):
    fixed = False


growing = Growing()


def test_trigger_tool_change():
    """Add a tool."""
    growing.tools = (*growing.tools, returning(f"added_{len(growing.tools)}", "Added."))


NAME = ("user_name", form(name=text()))
DEFAULTS = form(
    name=text(default="John Doe"),
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=text(enum=["active", "inactive", "pending"], default="active"),
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=text(enum=["option1", "option2", "option3"]),
    titledSingle=text(oneOf=choices("value1", "value2", "value3")),
    legacyEnum=text(enum=["opt1", "opt2", "opt3"], enumNames=["One", "Two", "Three"]),
    untitledMulti={"type": "array", "items": text(enum=["option1", "option2", "option3"])},
    titledMulti={"type": "array", "items": {"anyOf": choices("value1", "value2", "value3")}},
)
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    **form(name=text(), address={"$ref": "#/$defs/address"}, contactMethod=text(), phone=text(), email=text()),
    "$defs": {"address": {"$anchor": "addressDef", **form(street=text(), city=text())}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}

tools = [
    returning("test_simple_text", "Some text."),
    returning("test_image_content", IMAGE),
    returning("test_audio_content", Media(b"RIFF", "audio/wav")),
    returning("test_embedded_resource", Media(b"Some text.", "text/plain", "test://embedded")),
    returning("test_multiple_content_types", ["Three kinds:", IMAGE, Media(b"{}", "application/json", "data.json")]),
    returning("json_schema_2020_12_tool", "Fine.", RICH_SCHEMA),
    returning("test_headers", "Fine.", form(region=text(**{"x-mcp-header": "Region"}))),
    test_error_handling,
    *(tool(walk, name=name) for name in ("test_tool_with_progress", "test_tool_with_logging", "test_logging_tool")),
    asking("test_elicitation", ("", form(username=text(), email=text()))),
    asking("test_elicitation_sep1034_defaults", ("", DEFAULTS)),
    asking("test_elicitation_sep1330_enums", ("", ENUMS)),
    asking("test_streaming_elicitation", NAME),
    asking("test_missing_capability", NAME),
    asking("test_input_required_result_elicitation", NAME),
    asking("test_input_required_result_tampered_state", NAME),
    asking("test_input_required_result_request_state", ("", form(ok={"type": "boolean"})), prefix="state-ok "),
    asking("test_input_required_result_multi_round", NAME, ("", form(color=text()))),
    test_trigger_tool_change,
    growing,
]
