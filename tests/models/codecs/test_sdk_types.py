"""Request bodies against the official SDKs' types, with no field that those do not declare."""

import json
import types
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import pytest
from typing_extensions import get_type_hints, is_typeddict

from ferrule import Media
from ferrule.messages import Assistant, Call, Text, ToolResult, ToolsLoaded, ToolSpec
from tests.models import recorded, wire
from tests.models.helpers import body_of, codec_of, decode, user
from tests.models.servers import Say

pytestmark = pytest.mark.slow  # importing the SDKs takes seconds

SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
TOOLS = ToolSpec("strict", "A tool.", SCHEMA), ToolSpec("loose", "", {"type": "object"})
MEDIA = Media(b"png", "image/png"), Media(b"pdf", "application/pdf")
hints = cache(lambda kind: get_type_hints(kind, include_extras=True))


def faults(value, kind, path="body"):
    """Why the value is not of the type. Pydantic would pass over unknown keys and leave iterables unread."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Required, NotRequired):
        return faults(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        return min((faults(value, each, path) for each in arguments), key=lambda found: (len(found), -len(str(found))))
    if is_typeddict(kind) and isinstance(value, dict):
        fields = hints(kind)
        found = [f"{path}.{key} is unknown" for key in value if key not in fields]
        found += [
            f"{path}.{key} is missing" for key in fields if get_origin(fields[key]) is Required and key not in value
        ]
        return found + [f for key in value if key in fields for f in faults(value[key], fields[key], f"{path}.{key}")]
    if isinstance(value, list) and (origin in (list, Iterable, Sequence) or "Sequence" in str(origin)):
        return [fault for index, item in enumerate(value) for fault in faults(item, arguments[0], f"{path}[{index}]")]
    if origin is Literal:
        fits = value in arguments
    else:
        plain = {float: (int, float), Any: object}.get(kind, origin or kind)
        fits = plain in (object, str, int, bool, dict, type(None), (int, float)) and isinstance(value, plain)
    return [] if fits else [f"{path} does not fit"]


def check(api, body):
    if api == "gemini":
        return check_gemini(body)
    if api == "anthropic":
        from anthropic.types.beta import message_create_params as module

        name = "MessageCreateParams"
    elif api == "chat":
        from openai.types.chat import completion_create_params as module

        name = "CompletionCreateParams"
    else:
        from openai.types.responses import response_create_params as module

        name = "ResponseCreateParams"
    assert faults(body, getattr(module, name + ("Streaming" if body.get("stream") else "NonStreaming"))) == []


def check_gemini(body):
    """Google's types are pydantic models that forbid unknown fields."""
    from google.genai import types
    from pydantic import TypeAdapter

    kinds = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for field, value in body.items():
        TypeAdapter(kinds[field]).validate_json(json.dumps(value))


def conversation(api, codec):
    say = Say("Calling.", [("strict", {"a": "b"}, "own")], "" if api == "chat" else "Hm.")
    foreign = Assistant((Text("Mine."), Call("x|1", "loose", "{oops")))
    return [
        *(user("Look.", *MEDIA), decode(codec, wire.whole(api, say, {}, 1))),
        *(ToolResult("own", "strict", "ok", "Here.", MEDIA), ToolsLoaded((ToolSpec("late", "Late.", SCHEMA),))),
        *(foreign, ToolResult("x|1", "loose", "error", "Error: no."), Assistant(()), user("So?")),
    ]


@pytest.mark.filterwarnings("error:.*is not a valid")
@pytest.mark.parametrize("choice", [None, "auto", "none", "required", "strict"])
@pytest.mark.parametrize("effort", [None, "none", "minimal", "high", "max"])
@pytest.mark.parametrize("early", [False, True])
def test_every_kind_of_message_and_setting(api, stream, choice, effort, early):
    model = {"anthropic": ("claude-opus-4-8", "claude-haiku-4-5"), "gemini": (None, "gemini-2.5-flash")}
    if api == "anthropic" and early and choice in ("required", "strict"):
        effort = None
    # Anthropic's SDK is for an API version that has no temperature.
    settings = {"max_tokens": 4000, "tool_choice": choice, "temperature": None if api == "anthropic" else 0.5}
    codec = codec_of(api, model.get(api, (None, "gpt-4o"))[early], reasoning_effort=effort, **settings)
    check(api, body_of(codec, conversation(api, codec), "" if early else "Be brief.", TOOLS, SCHEMA, stream))


def test_the_check_notices_a_fault(api):
    body = body_of(codec_of(api))
    next(value for value in body.values() if isinstance(value, list))[0]["unheard_of"] = 1
    with pytest.raises((AssertionError, ValueError)):
        check(api, body)


def test_real_definitions(api):
    check(api, body_of(codec_of(api), tools=recorded.real_specs()))
