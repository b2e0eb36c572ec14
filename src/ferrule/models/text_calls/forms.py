"""The forms in which the model families write a call. Whether it is meant to run is decided in `reader`.

Most are a call's body inside some tokens. Servers strip these tokens or leave them half out, and models mix them, so
any body is read inside any tokens. A body with no markup at all counts only if it names a tool.
"""

import re
from collections.abc import Mapping
from typing import Any

from ferrule.core import json_repair
from ferrule.core.json_repair import Unreadable
from ferrule.core.messages import Call, ToolSpec
from ferrule.core.schemas import Schema
from ferrule.models.text_calls import values

Tools = Mapping[str, ToolSpec]
Read = tuple[list[Call], int]  # and the position after them

NAME = r"[A-Za-z_][\w.-]{0,127}+"
_BAR = "[|\uff5c]"  # DeepSeek's is the full-width one
_DSML = f"(?:{_BAR}DSML{_BAR})?"
_WRAPPER = rf"{_DSML}(?:minimax:|seed:)?(?:tool_calls?|function_calls?|tool_use|tool_code|TOOL_?CALL)"
_OPENING = (
    rf"<{_WRAPPER}>|<\|(?:tool_calls?|tool_calls_section_begin|tool_call_(?:begin|start)|python_(?:tag|start))\|?>"
    rf"|<{_BAR}tool▁calls?▁begin{_BAR}>|<start_function_call>|\[TOOL_(?:CALLS|REQUEST)\]"
    r'|<(?:tools?|function)>(?=\s{0,9}\{\s{0,9}"name")|functools(?=\[\{)'
    r"|<\|START_ACTION\|>|<\|action_start\|> ?<\|plugin\|>"
)
CLOSING = (
    rf"</(?:{_WRAPPER}|tools?|function)>|<tool_call\|>|<{_BAR}tool▁calls?▁end{_BAR}>|<end_function_call>"
    r"|<\|(?:/tool_calls?|tool_calls_section_end|tool_call_end|python_end|eom_id|eot_id|im_end|call)\|>"
    r"|\[(?:/TOOL_CALLS|END_TOOL_REQUEST)\]|<\|(?:END_ACTION|action_end)\|>"
)
_ELEMENT = rf"<{_DSML}(?:function|invoke|tool_call)(?:=| name=)"
_CHANNEL = r"(?:<\|channel\|>)?(?:commentary|analysis)"
_HARMONY = rf"(?:<\|end\|>)?(?:<\|start\|>)?(?:assistant)?(?:{_CHANNEL})? ?to=functions\."
# Where markup begins that is made for calls alone.
MARKUP = rf"{_OPENING}|{_ELEMENT}|{_HARMONY}"
# Where a call with no markup may begin: JSON anywhere, and a name at the start of a line.
JSON_START = r"""(?:\[\s{0,20})?\{\s{0,20}["']"""
_NAMESPACE = r"(?:functions\.|default_api\.)"
NAME_START = (
    rf"(?:Action: ?|call:|print\(|[\[<])?{_NAMESPACE}?(?P<name>{NAME})(?::\d+)?"
    r"(?:\(| ?\{|\[ARGS\]|<arg_key>|\s{1,9}Action Input:|>(?=\s{0,20}<(?P<element>\w{1,60})>))"
)

_TOKENS = re.compile(rf"(?:[\s,;]*+(?:{_OPENING}|{CLOSING}))*+[\s,;]*+")
_CLOSINGS = re.compile(rf"(?:\s*+(?:{CLOSING}))*+")
_MARKUP = re.compile(MARKUP)
_BARE = re.compile(f"{JSON_START}|{NAME_START}")
_FENCE = r"(?:```(?:json)?\s*+)"
_JSON = re.compile(rf"(?P<fence>{_FENCE})?(?=\{{|\[\s*+\{{)")
_FENCE_END = re.compile(r"(?:\s*+```)?")
# Mistral, DeepSeek, Kimi, gpt-oss and ReAct: a name, some tokens, and the arguments as JSON.
_NAME_THEN_JSON = re.compile(
    rf"(?:{_HARMONY}|function<{_BAR}tool▁sep{_BAR}>|Action: ?)?(?P<name>{NAME})(?::\d+)?"
    rf"(?:\s|\[CALL_ID\]\w++|\[ARGS\]|<{_BAR}tool▁sep{_BAR}>|<\|(?:tool_call_argument_begin|constrain|message)\|>"
    rf"|{_CHANNEL}|json|code|Action Input:)*+(?P<fence>{_FENCE})?(?=\{{)"
)
_GEMMA = re.compile(rf"call:(?P<name>{NAME})(?=\{{)")
_PYTHON = re.compile(rf"(?P<name>{NAME})(?=\()")
_PRINTED = re.compile(rf"print\((?P<name>{NAME})(?=\()")  # Gemma 3 and Gemini
_PYTHON_LIST = re.compile(rf"\[\s*+(?={NAME}\()")
_COMMA = re.compile(r"\s*+,?\s*+")
_GLM = re.compile(rf"(?P<name>{NAME})\s*+(?=<arg_key>|</tool_call>)")
_GLM_KEY = re.compile(r"\s*+<arg_key>(?P<key>[^<]{1,200})</arg_key>\s*+<arg_value>")
_GLM_VALUE_END = re.compile(r"</arg_value>(?=\s*+(?:<arg_key>|</tool_call>))")
_GLM_END = re.compile(r"(?=\s*+</tool_call>)")
_XML = re.compile(rf"""{_ELEMENT}["']?(?P<name>{NAME})["']?>\s*+""")
_PARAMETER = rf"{_DSML}param(?:eter)?"
_XML_KEY = re.compile(
    rf"""\s*+<{_PARAMETER}(?:(?P<padded>=)| name=)["']?(?P<key>[^"'<>]{{1,200}})["']?(?: string="(?P<string>\w+)")?>"""
)
_XML_END = re.compile(rf"\s*+(?:</{_DSML}(?:function|invoke)>|(?=</tool_call>))")
_XML_VALUE_END = re.compile(rf"</{_PARAMETER}>(?=\s*+<{_PARAMETER}|{_XML_END.pattern})")
_NEXT_KEY = re.compile(rf"<{_PARAMETER}(?:=| name=)|<arg_key>")

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
_ENVELOPES = ("tool_calls", "tool_call", "tool_uses", "function_call", "function")
_LABELS = ("id", "tool_call_id", "type", "index")
JSON_KEYS = (*_NAME_KEYS, *_ARGUMENT_KEYS, *_ENVELOPES, *_LABELS)  # one of them comes first in a call


def read_calls(text: str, start: int, tools: Tools) -> Read:
    """The calls that follow one another from `start`, if any. Raises `Unreadable` if one is begun and is faulty."""
    calls: list[Call] = []
    end = start
    while True:
        position = _after(_TOKENS, text, end)
        is_marked = bool(_MARKUP.search(text[end:position]) or _MARKUP.match(text, position))
        if calls and not is_marked and not _may_be_a_call(text, position, tools):
            break
        found, after = _read_body(text, position, tools)
        if calls and is_marked and not found:
            raise Unreadable("one of the calls is in no known form")
        if not found or not (is_marked or all(call.name in tools for call in found)):
            break
        calls += found
        end = after
    return calls, _after(_CLOSINGS, text, end)


def resembles_call(source: str, tools: Tools) -> bool:
    """Whether JSON that is in no known form still names a tool and gives it arguments."""
    try:
        value = json_repair.read_value(source, [])
    except Unreadable:
        return False
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, dict):
        return False
    for key, item in value.items():
        if key in tools and len(value) == 1 and isinstance(item, dict):
            return item.keys() <= parameter_names(key, tools)
        if key in _NAME_KEYS and isinstance(item, str) and item in tools:
            others = value.keys() - {key, *_LABELS}
            has_arguments = "description" not in others and not others.isdisjoint(_ARGUMENT_KEYS)
            return has_arguments or (bool(others) and others <= parameter_names(item, tools))
    return False


def parameter_names(name: str, tools: Tools) -> set[str]:
    return set(_parameters(name, tools).get("properties", ()))


def _may_be_a_call(text: str, position: int, tools: Tools) -> bool:
    start = _BARE.match(text, position)
    return bool(start and (not start["name"] or start["name"] in tools))


def _after(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _read_body(text: str, start: int, tools: Tools) -> Read:
    if head := _JSON.match(text, start):
        value, end = _read_json(text, head)
        return _calls_in(value), end
    if head := _XML.match(text, start):
        return _read_element(text, head, tools)
    if head := _GEMMA.match(text, start):
        end = values.end_of_brackets(text, head.end())
        return [_call(head["name"], values.from_gemma(text[head.end() : end]))], end
    if head := _GLM.match(text, start):
        arguments, end = _read_tags(text, head, tools, _GLM_KEY, _GLM_VALUE_END, _GLM_END)
        return [_call(head["name"], arguments)], end
    if head := _NAME_THEN_JSON.match(text, start):
        value, end = _read_json(text, head)
        name = head["name"]
        # With gpt-oss's tokens stripped, the word after the name sticks to it.
        return [_call(name if name in tools else re.sub("(?:commentary)?(?:json)?$", "", name) or name, value)], end
    if head := _PYTHON_LIST.match(text, start):
        return _read_python_list(text, head.end(), tools)
    if head := _PRINTED.match(text, start):
        calls, end = _read_python(text, head, tools)
        if not text.startswith(")", end):
            raise Unreadable("the call is not closed")
        return calls, end + 1
    if head := _PYTHON.match(text, start):
        return _read_python(text, head, tools)
    return [], start


def _read_json(text: str, head: re.Match[str]) -> tuple[Any, int]:
    end = values.end_of_brackets(text, head.end())
    value = json_repair.read_value(text[head.end() : end], [])
    return value, _after(_FENCE_END, text, end) if head.groupdict().get("fence") else end


def _calls_in(value: Any) -> list[Call]:
    """An object with any other key is data, such as a tool's definition, and so is a list that holds one."""
    if isinstance(value, list):
        each = [_calls_in(item) for item in value]
        return [call for calls in each for call in calls] if all(each) else []
    if not isinstance(value, dict):
        return []
    fields = {key: item for key, item in value.items() if key not in _LABELS}
    if len(fields) == 1 and (key := next(iter(fields))) in _ENVELOPES and not isinstance(fields[key], str):
        return _calls_in(fields[key])
    name = next((fields.pop(key) for key in _NAME_KEYS if key in fields), None)
    arguments = next((fields.pop(key) for key in _ARGUMENT_KEYS if key in fields), None)
    if fields or not isinstance(name, str) or not re.fullmatch(NAME, name):
        return []
    if arguments is None and len(value) > 1 and value.keys().isdisjoint(_ARGUMENT_KEYS):
        return []  # its other keys may be meant as arguments
    return [_call(name, {} if arguments is None else arguments)]


def _read_element(text: str, head: re.Match[str], tools: Tools) -> Read:
    if text.startswith("{", head.end()):  # Llama's
        arguments, end = _read_json(text, head)
    else:
        arguments, end = _read_tags(text, head, tools, _XML_KEY, _XML_VALUE_END, _XML_END)
    return [_call(head["name"], arguments)], _after(_XML_END, text, end)


def _read_tags(
    text: str,
    head: re.Match[str],
    tools: Tools,
    key_tag: re.Pattern[str],
    value_end: re.Pattern[str],
    call_end: re.Pattern[str],
) -> tuple[dict[str, Any], int]:
    """The call's end must be there too, or one that was cut short would run with its defaults."""
    arguments: dict[str, Any] = {}
    position = head.end()
    while opening := key_tag.match(text, position):
        key, closing = opening["key"].strip(), value_end.search(text, opening.end())
        if not closing or _NEXT_KEY.search(text, opening.end(), closing.start()):
            raise Unreadable(f"the value of {key} is not closed")
        if key in arguments:
            raise Unreadable(f"{key} is given twice")
        arguments[key] = _tag_value(text[opening.end() : closing.start()], opening, _parameters(head["name"], tools))
        position = closing.end()
    if not call_end.match(text, position):
        raise Unreadable("the call is not closed")
    return arguments, position


def _tag_value(text: str, opening: re.Match[str], parameters: Schema) -> Any:
    attributes = opening.groupdict()
    if attributes.get("padded"):  # Qwen puts each value on lines of its own
        text = re.sub(r"\A\r?\n|\r?\n\Z", "", text)
    elif text.startswith("<![CDATA[") and text.endswith("]]>"):
        text = text.removeprefix("<![CDATA[").removesuffix("]]>")
    if is_string := attributes.get("string"):  # DeepSeek says which it is
        return text if is_string == "true" else json_repair.read_value(text, [])
    return values.from_tag(text, opening["key"].strip(), parameters)


def _read_python(text: str, head: re.Match[str], tools: Tools) -> Read:
    end = values.end_of_brackets(text, head.end())
    return [_call(head["name"], values.from_python(text[head.end() : end], _parameters(head["name"], tools)))], end


def _read_python_list(text: str, position: int, tools: Tools) -> Read:
    calls: list[Call] = []
    while head := _PYTHON.match(text, position):
        found, end = _read_python(text, head, tools)
        calls += found
        position = _after(_COMMA, text, end)
    if not text.startswith("]", position):
        raise Unreadable("the list of calls is not closed")
    return calls, position + 1


def _parameters(name: str, tools: Tools) -> Schema:
    tool = tools.get(_without_namespace(name))
    return tool.parameters if tool else {}


def _call(name: str, arguments: Any) -> Call:
    return Call("", _without_namespace(name), values.as_arguments(arguments))


def _without_namespace(name: str) -> str:
    return re.sub(rf"\A{_NAMESPACE}(?=.)", "", name)
