"""A thread as AG-UI's messages."""

from base64 import b64encode
from collections.abc import Sequence

import msgspec

from ferrule.core.messages import Media, Text
from ferrule.web.submission import Json
from ferrule.web.transcript import ShownCall, ShownResult, ShownSources, ShownStep, ShownText, ShownTurn, stand_in

_SNAPSHOT_MEDIA = 5_000_000  # bytes; the client refuses an event of more than 10 MB


def ag_ui_messages(turns: Sequence[ShownTurn]) -> list[Json]:
    """In the order that the client gives them when it builds them from events."""
    messages: list[Json] = []
    for turn in turns:
        messages.append(_user_message(turn))
        for step in turn.steps:
            messages += _step_messages(step)
    return messages


def _user_message(turn: ShownTurn) -> Json:
    parts = turn.prompt.parts
    is_plain = len(parts) == 1 and isinstance(parts[0], Text)
    content = turn.prompt.text if is_plain else [_output_part(part) for part in parts]
    return {"id": turn.prompt_id, "role": "user", "content": content}


def _output_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind = part.media_type.partition("/")[0]
    value = part.url or b64encode(part.data).decode()
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": "url" if part.url else "data", "value": value, "mimeType": part.media_type},
        **({"metadata": {"filename": part.name}} if part.name else {}),
    }


def _step_messages(step: ShownStep) -> list[Json]:
    messages: list[Json] = []
    assistant: Json = {"id": step.id, "role": "assistant"}
    results: list[Json] = []
    for part in step.parts:
        if isinstance(part, ShownResult):
            results.append(tool_message(part))
        elif isinstance(part, ShownText) and part.kind != "text":
            role = "user" if part.kind == "steered" else "reasoning"
            messages.append({"id": part.id, "role": role, "content": part.text})
        else:
            if assistant not in messages:
                messages.append(assistant)
            if isinstance(part, ShownText):
                assistant["content"] = assistant.get("content", "") + part.text
            elif isinstance(part, ShownSources):
                assistant["metadata"] = citations_metadata(part)
            else:
                function = {"name": part.name, "arguments": arguments_text(part)}
                assistant.setdefault("toolCalls", []).append({"id": part.id, "type": "function", "function": function})
    if results:
        after = messages.index(assistant) + 1
        messages[after:after] = results
    return messages


def citations_metadata(sources: ShownSources) -> Json:
    return {"citations": [{"url": each.url, "title": each.title} for each in sources.citations]}


def tool_message(result: ShownResult) -> Json:
    metadata: Json = {"status": result.status}
    if result.data is not None:
        metadata["data"] = result.data
    id = f"{result.call.step}-{result.call.id}"
    return {"id": id, "role": "tool", "toolCallId": result.call.id, "content": result.text, "metadata": metadata}


def arguments_text(call: ShownCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()


def fit_in_snapshot(messages: list[Json]) -> list[Json]:
    """The same, with a word in place of the oldest attachments that do not fit in one event."""
    room = _SNAPSHOT_MEDIA * 4 // 3 + 4  # as base64
    for message in reversed(messages):
        parts = message["content"] if isinstance(message.get("content"), list) else []
        for index, part in enumerate(parts):
            if "source" not in part:
                continue
            room -= len(part["source"]["value"])
            if room < 0:
                filename = part.get("metadata", {}).get("filename", "")
                parts[index] = {"type": "text", "text": stand_in(filename)}
    return messages
