import json
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.core.partial_json import NOTHING
from ferrule.tools.output import Output


@dataclass
class City:
    name: str
    people: int


def shown(output, deltas):
    reader = Output(output).partial()
    return [value for delta in deltas if (value := reader.feed(delta)) is not NOTHING]


def test_strings_grow_and_numbers_wait_until_they_are_whole():
    assert shown(City, '{"name": "Os", "people": 709}') == [
        {},
        {"name": ""},
        {"name": "O"},
        {"name": "Os"},
        {"name": "Os", "people": 709},
    ]


@pytest.mark.parametrize("text", ['{"value": [1, 22]}', "[1, 22]", "```json\n[1, 22]\n```\nSee [3]."])
def test_a_wrapped_answer_is_unwrapped(text):
    assert shown(list[int], text) == [[], [1], [1, 22]]


@pytest.mark.parametrize("before", ['<think>Is it {"name": "Rome</think>', "Hm, {x}.</think>\n", 'The "best" [1]: '])
def test_what_comes_before_the_answer_is_passed_over(before):
    values = shown(City, before + '{"name": "</think>"}')
    assert values[-1] == {"name": "</think>"} and "R" not in str(values)


@pytest.mark.parametrize("text", ["No.", '{"name" "a"}', '{"name": "\\ud800 and so on"}', '{"a":' + "[" * 5000])
def test_text_that_is_not_json_raises_nothing(text):
    assert all(isinstance(value, dict) for value in shown(City, text))


def test_the_values_of_a_long_answer_add_up_to_a_multiple_of_its_size():
    text = json.dumps({"name": "word " * 40_000})
    values = shown(City, (text[start : start + 4] for start in range(0, len(text), 4)))
    assert values[-1] == json.loads(text) and sum(len(value.get("name", "")) for value in values) < 300 * len(text)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(st.text(), VALUES), st.integers(1, 9), st.booleans())
def test_any_answer_in_any_pieces_ends_whole(value, size, escaped):
    text = json.dumps(value, ensure_ascii=escaped, indent=size % 2 or None)
    values = shown(City, (text[start : start + size] for start in range(0, len(text), size)))
    assert values[-1] == value and json.dumps(values, ensure_ascii=False).encode()
