"""The recorded traffic and the real tools in the reference data, if it is there."""

import json

from ferrule.core.text import legal_name, tagged
from ferrule.messages import ToolSpec
from tests.models.wire import framed
from tests.support import shared

FOLDERS = {"chat": "openai-chat", "responses": "openai-responses", "anthropic": "anthropic", "gemini": "gemini"}


def _files(folder, pattern):
    paths = sorted(shared(folder).glob(pattern))
    assert paths, f"../shared/{folder} has no {pattern}"  # or a test would pass with nothing to check
    return paths


def exchanges(api, name=""):
    """Each as (label, status, whether it is a stream, the response's bytes)."""
    for path in _files(f"providers/recordings/{FOLDERS[api]}", f"{name}*.json"):
        for number, exchange in enumerate(json.loads(path.read_bytes())["exchanges"]):
            streamed = "event-stream" in exchange["content_type"]
            yield f"{path.name}#{number}", exchange["status"], streamed, exchange["response"].encode()


def fixtures(api):
    """The same for the files of bare events, some of which hold several responses."""
    for path in _files(f"providers/stream-events/{FOLDERS[api]}", "*.jsonl"):
        responses = []
        for event in map(json.loads, filter(str.strip, path.read_text("utf-8").split("\n"))):
            if not responses or event.get("type") in ("message_start", "response.created"):
                responses.append([])
            responses[-1].append(event)
        for number, events in enumerate(responses):
            yield f"{path.name}#{number}", 200, True, framed(events)


def real_specs():
    for number, line in enumerate(shared("real-tools/real-tools.jsonl").read_bytes().splitlines()):
        tool = json.loads(line)
        yield ToolSpec(tagged(legal_name(tool["name"]), str(number)), tool["description"] or "", tool["parameters"])


def successes(api):
    everything = (*exchanges(api), *fixtures(api))
    return [(label, streamed, body) for label, status, streamed, body in everything if status == 200]
