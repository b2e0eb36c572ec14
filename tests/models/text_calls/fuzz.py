"""Properties of the reader and the stream's filter, and fuzzing of them.

python -m tests.models.text_calls.fuzz -max_total_time=60    # needs atheris; takes libFuzzer's options
"""

import json
import sys
from random import Random

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["ferrule.models.text_calls"]):
        import ferrule.models.text_calls.model  # noqa: F401

from ferrule.events import Reset, TextDelta
from ferrule.models.text_calls.reader import read
from ferrule.models.text_calls.stream import CallFilter
from tests.models.helpers import split
from tests.models.text_calls.writers import FAMILIES, MARKED, TOOLS

_PIECES = (
    *("tea", " ", "\n", "42", "true", "null", "é", "茶", "🍵", "\\", '"', "'", "{", "}", "[", ")", ",", ":", "<", "`"),
    *("\n```\n", "</tool_call>", "<tool_call>", "</think>", "<tool_response>", '{"name": "pay-bill"}', "a=1", "\t"),
)
_LEADS = ("", "I will order it.\n", "Bien sûr. ", "好的。", "Ordering now:\n\n", "a < b, and [1] {x}.\n")


class Events(list):
    emit = list.append

    @property
    def text(self):
        """What a reader is left with."""
        start = max((index + 1 for index, event in enumerate(self) if type(event) is Reset), default=0)
        return "".join(event.text for event in self[start:])


def streamed(text, words, random):
    events = Events()
    call_filter = CallFilter(events, TOOLS, bare=True)
    for piece in text if random.random() < 0.3 else split(text, random, random.randrange(30)):
        call_filter.emit(TextDelta(piece))
    call_filter.finish(words)
    return events


def some_calls(random):
    def words():
        return "".join(random.choices(_PIECES, k=random.randrange(6)))

    def arguments():
        values = {
            "kind": words(),
            "cups": random.choice([0, -3, 9007199254740993123]),
            "hot": random.random() < 0.5,
            "price": random.choice([None, 2.5, 3]),
            "extras": [words(), 1, [None]],
            "table": {"name": words(), "seats": {}},
        }
        return {key: values[key] for key in random.sample(list(values), random.randrange(7))}

    return [(random.choice(list(TOOLS)), arguments()) for _ in range(random.randint(1, 3))]


def calls_of(reading):
    return [(call.name, json.loads(call.arguments)) for call in reading.calls]


def round_trip_case(seed):
    """Calls are read as they were written, and a stream has the words alone, however it is split."""
    random = Random(seed)
    name, calls = random.choice(list(FAMILIES)), some_calls(random)
    lead = random.choice(_LEADS) if name in MARKED else ""
    text = lead + FAMILIES[name](calls) + random.choice(["", "\n"])
    reading = read(text, TOOLS)
    assert (calls_of(reading), reading.words) == (calls, lead.rstrip()), text
    events = streamed(text, reading.words, random)
    assert events.text == reading.words and Reset not in map(type, events), text


def quoted_case(seed):
    random = Random(seed)
    written = random.choice(list(FAMILIES.values()))(some_calls(random))
    text = f"A call looks like this:\n`````\n{written}\n`````\nI made none."
    reading = read(text, TOOLS)
    assert (reading.calls, reading.fault, reading.words) == ((), "", text), text


def cut_case(seed):
    """Text that ends early never gives a call with other arguments than were meant."""
    random = Random(seed)
    calls = some_calls(random)
    text = random.choice(list(FAMILIES.values()))(calls)
    text = text[: random.randrange(len(text))]
    found = calls_of(read(text, TOOLS))
    assert found == calls[: len(found)], text


def damaged_case(seed):
    random = Random(seed)
    text = "\n".join(random.choice(list(FAMILIES.values()))(some_calls(random)) for _ in range(2))
    for _ in range(random.randint(1, 4)):
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice(["", *_PIECES]) + text[at + random.randrange(12) :]
    check_any(text, random)


def check_any(text, random):
    """No text raises, every call can be stored, and a stream ends with the message's words."""
    reading = read(text, TOOLS)
    assert not (reading.fault and reading.calls) and (reading.calls or reading.words == text), text
    assert all(call.name and f"{call.name}{call.arguments}".encode() for call in reading.calls), text
    assert streamed(text, reading.words, random).text == reading.words, text


def _fuzz(data):
    """The input is spliced into a well-formed call, as chance alone would seldom get past the markup."""
    random = Random(data[:3])
    text = random.choice(list(FAMILIES.values()))(some_calls(random))
    at = int.from_bytes(data[3:5]) % len(text)
    check_any(text[:at] + data[6:].decode(errors="ignore") + text[at + sum(data[5:6]) :], random)


if __name__ == "__main__":
    atheris.Setup(sys.argv, _fuzz)
    atheris.Fuzz()
