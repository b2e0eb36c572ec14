"""What has one meaning is repaired, in arguments, answers and schemas. What has two is refused."""

import json
import re
from copy import deepcopy
from dataclasses import dataclass

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ferrule import Tool, ToolError
from ferrule.core.json_repair import Unreadable, read_object
from ferrule.tools.output import Output


@pytest.mark.parametrize(
    ("raw", "meant"),
    [
        ("{'a': True, 'b': None, 'c': [False]}", {"a": True, "b": None, "c": [False]}),
        ("""{'a': "it's True", 'b': 'say "None", it\\'s ok'}""", {"a": "it's True", "b": 'say "None", it\'s ok'}),
        ("{'a': (1, 2), 'b': (3,), 'c': ()}", {"a": [1, 2], "b": [3], "c": []}),
        (repr({"a": "non\xa0breaking \x1b \U000e0001 \\x41"}), {"a": "non\xa0breaking \x1b \U000e0001 \\x41"}),
        ('{"a": "milk\neggs\r\n\tjam"}', {"a": "milk\neggs\r\n\tjam"}),
        ('{"a": "say \\"hi\\"\nbye"}', {"a": 'say "hi"\nbye'}),
        ('Here you go: {"a": 1}', {"a": 1}),
        ('{"a": "}"}\nThat\'s all [1].', {"a": "}"}),
        ("Sure!\n```json\n{'a': 1,}\n```\nAnything else?", {"a": 1}),
        ('Sure:\n```json\n{"a": "```py\\nx\\n```"}\n```', {"a": "```py\nx\n```"}),
        ('\ufeff{"a": 1}', {"a": 1}),
    ],
)
def test_one_meaning(raw, meant):
    value, repairs = read_object(raw)
    assert value == meant and repairs


@pytest.mark.parametrize(
    "raw",
    [
        '{"a": 1} or {"a": 2}',
        '```json\n{"a": 1}\n```\nor\n```json\n{"a": 2}\n```',
        '{"a": 1}, "b": 2',
        '{"a": 1} "b": 2}',
        '[{"a": 1}',
        '{"outer": {"a": 1}',
        '"outer": {"a": 1}',
        'save(note={"a": 1})',
        'save({"a": 1}, force=True)',
        'save("draft", {"a": 1})',
        "Use {} for none.",
        "{'a': (5)}",
        "{'a': 'it's'}",
        "{'a': 'cut",
        "{'a': 1, 'a': 2}",
        '{"a": 1, "a": true}',
        '{"a": [0], "a": [false]}',
        "{'a': {1, 2}}",
        r"{'a': 'C:\Users\new'}",
        r"{'a': 'a\/b'}",
        r"{'a': 'C:\xe1'}",
        r'{"a": "C:\x01"}',
        '{"a": "C:\\new\nline"}',
        '{"a": "C:\\temp\nline"}',
        '{"a": "no closing quote,\n"b": "x"}',
    ],
)
def test_two_meanings_or_none(raw):
    with pytest.raises(Unreadable):
        read_object(raw)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.text("'\"\\\n,()[]{}x4True"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES)
def test_any_python_literal_is_read_as_python_would(value):
    literal = repr({"a": value})
    assume('"' not in literal or not re.search(r"\\[xU]", literal))  # in double quotes, it may be a path in JSON
    assert read_object(f"Here: {literal} Done.")[0] == {"a": value}


def test_a_literal_in_a_string_is_read_only_where_no_string_fits():
    def save(tags: list[str], pinned: bool, note: str | list[str]): ...

    checked = Tool(save).check(json.dumps({"tags": "['a', 'b']", "pinned": "True", "note": "['a']"}))
    assert checked.values == {"tags": ["a", "b"], "pinned": True, "note": "['a']"}


@dataclass
class Note:
    text: str


@pytest.mark.parametrize(
    "text",
    [
        'Draft: {"text": "no"}\n</think>\n{"text": "a"}',
        '<thinking>{"text": "no"}</thinking>{"text": "a"}',
        "[THINK]hm[/THINK]```json\n{'text': 'a'}\n```\nMore?",
        'The note is {"text": "a"}.',
    ],
)
def test_an_answer_among_words(text):
    assert Output(Note).read(text) == Note("a")


@pytest.mark.parametrize("form", ["{}", "Here: {}"])
def test_a_tag_in_an_answers_string_is_text(form):
    assert Output(Note).read(form.format('{"text": "a </think> b"}')) == Note("a </think> b")


def test_a_list_among_words_is_told_from_a_footnote():
    assert Output(list[int]).read("They are:\n[1, 2]\nMore?") == [1, 2]
    for text in "I found none [1].", '<think>{"value": [1]}', "Either:\n[1]\nor:\n[2]":
        with pytest.raises(ToolError):
            Output(list[int]).read(text)


def defined(schema):
    return Tool.define({"name": "t", "parameters": schema}, dict)


@pytest.mark.parametrize(
    ("field", "meant"),
    [
        ({"type": "int"}, {"type": "integer"}),
        ({"type": "String", "description": None}, {"type": "string"}),
        ({"type": ["float", "None"]}, {"type": ["number", "null"]}),
        ({"type": "Optional[bool]"}, {"type": ["boolean", "null"]}),
        ({"type": "list", "items": "str"}, {"type": "array", "items": {"type": "string"}}),
        ({"type": "any"}, {}),
        ({"type": "integer", "minimum": "1", "required": False}, {"type": "integer", "minimum": 1}),
        ({"type": "dict", "default": {"type": "int"}}, {"type": "object", "default": {"type": "int"}}),
    ],
)
def test_a_sloppy_property(field, meant):
    schema = {"type": "object", "properties": {"type": field}}
    original = deepcopy(schema)
    assert defined(schema).parameters["properties"]["type"] == meant
    assert schema == original


def test_required_in_a_property_at_any_depth():
    inner = {"type": "object", "required": True, "properties": {"required": {"type": "int", "required": True}}}
    tool = defined({"type": "dict", "properties": {"a": inner}})
    assert tool.check('{"a": {"required": 1}}').arguments == {"a": {"required": 1}}
    for raw, missing in ("{}", "a"), ('{"a": {}}', "a.required"):
        with pytest.raises(ToolError, match=f"- {missing}: required"):
            tool.check(raw)


def test_an_unknown_type_is_not_guessed():
    with pytest.raises(ToolError, match="schema is invalid"):
        defined({"properties": {"a": {"type": "money"}}}).check('{"a": 1}')
