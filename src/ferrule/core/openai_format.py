"""Messages from and to the format of OpenAI's Chat Completions, which is how most applications keep them."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import json

from ferrule.core.errors import ConfigError, IllegalEntry
from ferrule.core.messages import USABLE_ID, Assistant, Call, Media, Message, Part, Status, Text, ToolResult, User
from ferrule.core.outcome import LABELS

Json = dict[str, Any]

_NOTE_AUTHOR = "ferrule"


def from_openai(messages: Iterable[Any]) -> list[Message]:
    """Take dicts, or the SDK's own objects. Raises `IllegalEntry`, which names the message that cannot be read.

    A system or developer message becomes a note to the model; the agent's own instructions still come first.
    """
    if isinstance(messages, str | bytes | Mapping):
        raise IllegalEntry(f"A history is a list of messages, not a {type(messages).__name__}.")
    reader, converted = _HistoryReader(), []
    for index, message in enumerate(messages):
        try:
            converted.append(reader.read(message.model_dump() if hasattr(message, "model_dump") else message))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else error
            raise IllegalEntry(f"Message {index} is not in OpenAI's Chat format: {why}.") from None
    return converted


def to_openai(messages: Iterable[Message]) -> list[Json]:
    """The words, media, calls and results. Reasoning, a provider's own blocks and a result's `data` are left out."""
    converted: list[Json] = []
    held: list[Media] = []  # a tool's message cannot hold media, so it follows the batch as the user's
    for message in messages:
        if held and not isinstance(message, ToolResult):
            converted.append({"role": "user", "content": [_write_part(media) for media in held]})
            held = []
        if isinstance(message, ToolResult):
            converted.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
            held += message.media
        elif isinstance(message, User):
            converted.append({"role": message.role or "user", "content": _write_content(message.parts)})
            if message.note and not message.role:  # a summary must not come back as the user's own words
                converted[-1]["name"] = _NOTE_AUTHOR
        elif isinstance(message, Assistant):
            converted.append(_write_assistant(message))
    if held:
        converted.append({"role": "user", "content": [_write_part(media) for media in held]})
    return converted


class _HistoryReader:
    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._open: dict[str, list[Call]] = {}  # by the id as it was given, which some servers use again and again

    def read(self, message: Any) -> Message:
        if not isinstance(message, Mapping):
            raise TypeError(f"it is a {type(message).__name__}")
        role = message["role"]
        if role == "user":
            return User(_read_content(message["content"]), note=message.get("name") == _NOTE_AUTHOR)
        if role in ("system", "developer"):
            return User(_read_content(message["content"]), note=True, keep=True, role=role)
        if role == "assistant":
            return self._assistant(message)
        if role == "tool":
            return self._result(message)
        raise ValueError(f"its role is {role!r:.40}")

    def _assistant(self, message: Mapping[str, Any]) -> Assistant:
        content = _read_content(message.get("content") or message.get("refusal") or [])
        parts: list[Part] = [part for part in content if isinstance(part, Text)]
        self._open = {}
        for given in message.get("tool_calls") or ():
            name, arguments = given["function"]["name"], given["function"].get("arguments") or "{}"
            text = arguments if isinstance(arguments, str) else json.encode(arguments).decode()
            call = Call(self._unique(given["id"]), _text(name), text)
            self._open.setdefault(given["id"], []).append(call)
            parts.append(call)
        return Assistant(tuple(parts))

    def _unique(self, given: str) -> str:
        call_id, number = given, len(self._ids)
        while call_id in self._ids or not USABLE_ID.fullmatch(call_id):
            number += 1
            call_id = f"imported_{number}"
        self._ids.add(call_id)
        return call_id

    def _result(self, message: Mapping[str, Any]) -> ToolResult:
        if not (calls := self._open.get(message["tool_call_id"])):
            raise ValueError(f"no call before it waits for the result {message['tool_call_id']!r:.80}")
        call, parts = calls.pop(0), _read_content(message["content"] or "The tool returned empty text.")
        text = "\n".join(part.text for part in parts if isinstance(part, Text))
        media = tuple(part for part in parts if isinstance(part, Media))
        return ToolResult(call.id, call.name, _status(text), text, media)


def _status(text: str) -> Status:
    """The format has no field for it, so `to_openai` can only leave Ferrule's label at the start of the text."""
    return next((status for status, label in LABELS.items() if label and text.startswith(label)), "ok")


def _read_content(content: Any) -> tuple[Text | Media, ...]:
    return (Text(content),) if isinstance(content, str) else tuple(map(_read_part, content))


def _read_part(part: Mapping[str, Any]) -> Text | Media:
    kind = part["type"]
    if kind in ("text", "refusal"):
        return Text(_text(part[kind]))
    if kind == "image_url":
        return _read_media(part[kind] if isinstance(part[kind], str) else part[kind]["url"])
    if kind == "file":
        return _read_media(part[kind]["file_data"], part[kind].get("filename") or "")
    if kind == "input_audio":
        return Media(b64decode(part[kind]["data"]), f"audio/{part[kind]['format']}")
    raise ValueError(f"it has a part of the type {kind!r:.40}")


def _read_media(url: str, name: str = "") -> Media:
    if url.startswith("data:"):
        header, _, data = url.partition(",")
        return Media(b64decode(data, validate=True), header.removeprefix("data:").partition(";")[0], name)
    try:
        return Media.from_url(url)
    except ConfigError:  # the address does not tell, and this format needs only that it is an image
        return Media.from_url(url, "image/jpeg")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"it has a {type(value).__name__} where text belongs")
    return value


def _write_assistant(message: Assistant) -> Json:
    if not message.calls:
        return {"role": "assistant", "content": message.text}
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    return {"role": "assistant", "content": message.text or None, "tool_calls": calls}


def _write_content(parts: tuple[Text | Media, ...]) -> str | list[Json]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [_write_part(part) for part in parts]


def _write_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind, _, subtype = part.media_type.partition("/")
    data = b64encode(part.data).decode()
    url = part.url or f"data:{part.media_type};base64,{data}"
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": subtype}}
    return {"type": "file", "file": {"filename": part.name, "file_data": url}}
