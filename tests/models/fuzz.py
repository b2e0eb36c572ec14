"""Fuzzing for the event parser and the codecs: `python -m tests.models.fuzz TARGET SECONDS`.

TARGET is "sse" or an API. Each case is made from a seed, which a failure prints. The recordings are among the
inputs if the reference data is there.
"""

import json
import re
import sys
import time
from functools import cache
from random import Random

import msgspec

from ferrule.errors import ProviderError
from ferrule.events import Reset
from ferrule.messages import ToolResult
from ferrule.models import errors
from ferrule.models.http.sse import EventParser
from tests.models import recorded, wire
from tests.models.helpers import body_of, codec_of, decode, decode_stream, split, stored, user
from tests.models.servers import APIS, Say
from tests.support import SHARED

_LINES = (b"data:", b"data: ", b"data", b"event: x", b":", b" ", b"\n", b"\n", b"\r", b"\r\n", b"a", b"\xc3\xa9")
_VALUES = (None, True, 0, -1, 1.5, 10**30, "", " ", "x", "{", "\ud800", [], [None], [[]], [{}], {}, {"type": []})
_WORDS = ("text", "thinking", "tool_use", "message", "reasoning", "function_call", "refusal", "error", "$.a[0]", "$[1]")
_SAYS = (Say("Wörds.", [("a", {"b": [1], "c_0123abcd": 2}, "c"), ("d", {}, "")], "Hm."), Say("Hi.", stop="cut"))
_codec = cache(codec_of)


def sse_case(seed):
    """However it is split, the parser agrees with a plain reading of the whole."""
    random = Random(seed)
    data = b"".join(random.choices(_LINES, k=random.randrange(40)))
    expected, event = [], []
    for line in [*re.split(rb"\r\n|\r|\n", data), b""]:
        if line.startswith(b"data:") and line[5:].strip():
            event.append(line[5:].strip())
        elif not line and event:
            expected, event = [*expected, b"\n".join(event)], []
    parser, data = EventParser(), random.choice([b"", b"\xef\xbb\xbf"]) + data
    found = [event for chunk in split(data, random, random.randrange(30)) for event in parser.feed(chunk)]
    assert found + parser.finish() == expected


def codec_case(api, seed, recordings=False):
    """A damaged response is a `ProviderError`, or a message that can be stored and sent to every API."""
    random = Random(seed)
    streamed, text = random.choice(_samples(api, recordings))
    value = json.loads(text)
    for _ in range(random.randrange(1, 4)):
        _damage(value, random)
    body = wire.framed(value, ascii=True) if streamed else json.dumps(value).encode()
    if random.random() < 0.1:
        at = random.randrange(len(body) + 1)
        body = body[:at] + random.randbytes(random.randrange(3)) + body[at + random.choice([0, 1, len(body)]) :]
    assert isinstance(errors.classify(400, body), ProviderError)
    events = []
    try:
        codec = _codec(api)
        message = decode_stream(codec, split(body, random, 3), events.append) if streamed else decode(codec, body)
    except ProviderError:
        return
    assert all(type(event.text) is str for event in events if type(event) is not Reset)
    assert msgspec.json.encode(stored(message)) == msgspec.json.encode(message)
    results = [ToolResult(call.id, call.name, "ok", "Done.") for call in message.calls]
    for other in APIS:
        body_of(_codec(other), [user("Go."), stored(message), *results])


@cache
def _samples(api, recordings):
    samples = [(False, wire.whole(api, say, {}, 9)) for say in _SAYS]
    samples += [(True, wire.events(api, say, {}, 9)) for say in _SAYS]
    for _, streamed, body in recorded.successes(api) if recordings else ():
        if streamed:
            events = [data.decode() if data == b"[DONE]" else json.loads(data) for data in EventParser().feed(body)]
            samples += [(True, events if len(events) < 40 else events[:15] + events[-15:])] * 5
        elif len(body) < 10_000:
            samples.append((False, json.loads(body)))
    return [(streamed, json.dumps(value)) for streamed, value in samples]


def _damage(value, random):
    places, stack = [], [value]
    while stack:
        node = stack.pop()
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            places.append((node, key))
            stack.append(node[key])
    if not places:
        return
    (node, key), (other, other_key) = random.choice(places), random.choice(places)
    new = json.loads(json.dumps(random.choice([random.choice(_VALUES), random.choice(_WORDS), other[other_key]])))
    if random.random() < 0.2:
        del node[key]
    elif random.random() < 0.2 and isinstance(node, dict):
        node[str(other_key)] = new
    else:
        node[key] = new


def main(target, seconds):
    first = seed = int(time.time()) * 10**6
    deadline = time.process_time() + float(seconds)
    while time.process_time() < deadline:
        seed += 1
        try:
            sse_case(seed) if target == "sse" else codec_case(target, seed, SHARED.exists())
        except BaseException:
            print(f"{target}: seed {seed} failed")
            raise
    print(f"{target}: {seed - first:,} cases passed")


if __name__ == "__main__":
    main(*sys.argv[1:])
