"""What the four APIs answer with a 400. Each check raises `AssertionError` with the reason."""

import json
import re
from itertools import pairwise

from tests.models.wire import SIGNATURE, prefix_signature

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def check(request):
    if request.api == "ollama":
        return _check_tools(request.body, 10_000)
    {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[request.api](request)


def history(body):
    return body.get("messages") or body.get("input") or body["contents"]


def tools(body):
    """The declared tools, as (name, schema)."""
    declared = [each for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", [tool])]
    flat = [tool.get("function", tool) for tool in declared]
    fields = ("parameters", "input_schema", "parametersJsonSchema")
    return [(tool.get("name"), next((tool[field] for field in fields if field in tool), None)) for tool in flat]


def _ensure(condition, reason):
    if not condition:
        raise AssertionError(reason)


def _check_tools(body, most):
    declared = [(name, schema) for name, schema in tools(body) if name and schema is not None]
    _ensure(body.get("tools") != [], "tools is empty")
    _ensure(len(declared) <= most, f"there are more than {most} tools")
    _ensure(len({name for name, _ in declared}) == len(declared), "tool names repeat")
    for name, schema in declared:
        _ensure(NAME.fullmatch(name), f"the tool name {name!r} is illegal")
        _ensure(schema.get("type") == "object", f"{name}: the root is not an object")
        _ensure(not {"oneOf", "anyOf", "allOf"} & schema.keys(), f"{name}: the root combines schemas")


def _check_call(name, arguments, id, seen, id_pattern):
    _ensure(NAME.fullmatch(name), f"the call's name {name!r} is illegal")
    _ensure(isinstance(arguments, dict), "arguments are not an object")
    _ensure(re.fullmatch(id_pattern, id), f"the id {id!r} is illegal")
    _ensure(id not in seen, f"the id {id!r} repeats")
    seen.add(id)


def _parsed(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return None


def _chat(request):
    _check_tools(request.body, 128)
    waiting, seen = [], set()
    for index, message in enumerate(request.body["messages"]):
        if message["role"] == "tool":
            _ensure(message["tool_call_id"] in waiting, "a result has no open call")
            _ensure(isinstance(message["content"], str), "a result is not text")
            waiting.remove(message["tool_call_id"])
            continue
        _ensure(not waiting, f"calls have no result: {waiting}")
        _ensure(message["role"] != "system" or not index, "a system message is not the first")
        _ensure(message.get("content") or message.get("tool_calls"), "a message is empty")
        for call in message.get("tool_calls", ()):
            _check_call(call["function"]["name"], _parsed(call["function"]["arguments"]), call["id"], seen, ".{1,40}")
            waiting.append(call["id"])
    _ensure(not waiting, f"calls have no result: {waiting}")


def _responses(request):
    _check_tools(request.body, 128)
    _ensure(all("strict" in tool for tool in request.body.get("tools", ()) if "parameters" in tool), "strict is unsaid")
    items, waiting, seen = request.body["input"], [], set()
    for item, following in pairwise([*items, {}]):
        kind = item.get("type", "message")
        if kind == "function_call":
            _check_call(item["name"], _parsed(item["arguments"]), item["call_id"], seen, ".{1,64}")
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            _ensure(item["call_id"] in waiting, "a result has no open call")
            waiting.remove(item["call_id"])
        elif kind == "reasoning":
            _ensure(item.get("encrypted_content") == SIGNATURE, "the encrypted content could not be verified")
            follows = following.get("type") in ("reasoning", "function_call") or following.get("role") == "assistant"
            _ensure(follows, "reasoning was provided without its required following item")
        elif item.get("role") != "assistant":
            _ensure(not waiting, f"calls have no result: {waiting}")
    _ensure(not waiting, f"calls have no result: {waiting}")


def _anthropic(request):
    body, messages = request.body, request.body["messages"]
    _check_tools(body, 10_000)
    has_version = "anthropic-version" in request.headers or "anthropic_version" in body
    _ensure(has_version and "max_tokens" in body, "the version or max_tokens is missing")
    _ensure(request.raw.count(b'"cache_control"') <= 4, "there are more than four cache marks")
    for name, schema in tools(body):
        keys = (schema or {}).get("properties", ())
        _ensure(all(map(PROPERTY.fullmatch, keys)), f"{name}: a property key is illegal")
    _ensure(messages[0]["role"] == "user", "the first message is not the user's")
    waiting, seen = [], set()
    for index, message in enumerate(messages):
        blocks = message["content"]
        _ensure(blocks and all(block.get("text", ".").strip() for block in blocks), "a message or a text is empty")
        answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
        _ensure(sorted(map(str, answered)) == sorted(waiting), f"calls have no result straight after: {waiting}")
        _ensure(all(block["type"] != "tool_result" for block in blocks[len(waiting) :]), "a result has no open call")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            _check_call(call["name"], call["input"], call["id"], seen, "[A-Za-z0-9_-]+")
        waiting = [call["id"] for call in calls]
        if message["role"] == "system":
            roles = [other["role"] for other in messages[index - 1 : index + 2]]
            _ensure(roles in (["user", "system"], ["user", "system", "assistant"]), "a system message is out of place")
            _ensure("inline-tools-2026-09-15" in request.headers.get("anthropic-beta", ""), "the beta is missing")
        _ensure(blocks[-1]["type"] != "thinking", "a message ends with thinking")
    _ensure(not waiting, f"calls have no result: {waiting}")
    if re.search(r"-5-[5-9]", body.get("model", request.path)):
        _check_bound_thinking(body, messages)


def _check_bound_thinking(body, messages):
    """Only the first and the last few are checked, to keep a long run quick. A changed prefix shows in the last."""
    thinking = [index for index, message in enumerate(messages) if message["content"][0]["type"] == "thinking"]
    for index in {*thinking[:2], *thinking[-2:]}:
        fits = messages[index]["content"][0]["signature"] == prefix_signature(body, messages[:index])
        _ensure(fits, f"messages.{index}: the thinking block is bound to a different conversation")


def _gemini(request):
    _check_tools(request.body, 512)
    contents, waiting = request.body["contents"], []
    _ensure(contents[0]["role"] == "user" == contents[-1]["role"], "the first or the last turn is not the user's")
    for turn in contents:
        _ensure(turn["parts"], "a turn has no parts")
        results = [part["functionResponse"] for part in turn["parts"] if "functionResponse" in part]
        _ensure([(each["name"], each.get("id")) for each in results] == waiting, "results do not match the calls")
        _ensure(all(isinstance(each["response"], dict) for each in results), "a response is not an object")
        calls = [part for part in turn["parts"] if "functionCall" in part]
        if calls and "gemini-2" not in request.path:
            signatures = (SIGNATURE, "skip_thought_signature_validator")
            _ensure(calls[0].get("thoughtSignature") in signatures, "a call is missing its thought signature")
        for part in calls:
            _check_call(part["functionCall"]["name"], part["functionCall"]["args"], "-", set(), ".")
        waiting = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
