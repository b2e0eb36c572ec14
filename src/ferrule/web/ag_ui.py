"""AG-UI 1.0: reading its `RunAgentInput`, and writing its events and messages."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ferrule.core.errors import ToolError
from ferrule.core.events import Event, Pending
from ferrule.core.messages import Media, Text
from ferrule.web.browser_tools import Declared, definitions_of
from ferrule.web.service import Reading
from ferrule.web.streams import EventWriter
from ferrule.web.submission import (
    Decision,
    Rejected,
    Submission,
    WebLimits,
    checked_prompt,
    decode,
    media_from_base64,
    media_from_url,
    require_id,
)
from ferrule.web.transcript import Exchange, Prose, ShownCall, ShownResult, ShownStep, Sources, stand_in

Json = dict[str, Any]

_SNAPSHOT_MEDIA = 5_000_000  # bytes; the client refuses an event of more than 10 MB
_STORED_ROLES = ("user", "assistant", "tool", "reasoning")
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class _InputSource(Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _InputPart(Struct, rename="camel"):
    type: str
    text: str = ""
    source: _InputSource | None = None
    metadata: Any = None
    mime_type: str = ""  # these four are of the "binary" part, which came before 1.0
    data: str | None = None
    url: str | None = None
    filename: str | None = None


class _InputMessage(Struct, rename="camel"):
    role: str
    id: str = ""
    content: Raw = Raw(b"null")  # read only where it is taken
    tool_call_id: str | None = None
    tool_calls: list[Json] | None = None
    error: str | None = None
    metadata: Any = None


class _Payload(Struct, rename="camel"):
    approved: bool
    edited_args: Json | None = None
    reason: str | None = None


class _ResumeEntry(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Raw = Raw(b"null")


class RunAgentInput(Struct, rename="camel"):
    thread_id: str
    run_id: str = ""
    messages: list[_InputMessage] = []
    tools: list[Declared] | None = None
    resume: list[_ResumeEntry] | None = None
    forwarded_props: Any = None

    def submission(self, limits: WebLimits) -> Submission:
        said = [message for message in self.messages if message.role in ("user", "assistant", "tool")]
        submission = Submission(self.thread_id, run_id=self.run_id, may_edit=True, must_decide=True)
        submission.tools = definitions_of(self.tools or [], limits)
        submission.decisions = {entry.interrupt_id: _decision(entry) for entry in self.resume or ()}
        submission.regenerate = (
            isinstance(self.forwarded_props, dict) and self.forwarded_props.get("regenerate") is True
        )
        for message in reversed(said):
            if message.role == "user":
                submission.message_id = require_id("A message's id", message.id)
                if message is said[-1]:
                    submission.prompt = checked_prompt(_content(message), limits)
                break
        for message in takewhile(lambda message: message.role == "tool", reversed(said)):
            submission.results[message.tool_call_id or ""] = _supplied(message, limits)
        return submission


def _decision(entry: _ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return Decision(False)
    payload = decode(entry.payload, _Payload)
    return Decision(payload.approved, payload.edited_args, payload.reason or "")


def _content(message: _InputMessage) -> list[str | Media]:
    content: Any = decode(message.content, str | list[_InputPart] | None)  # type: ignore[arg-type]
    return [_part(part) for part in content] if isinstance(content, list) else [content or ""]


def _part(part: _InputPart) -> str | Media:
    if part.type == "text":
        return part.text
    name = part.filename or (part.metadata.get("filename", "") if isinstance(part.metadata, dict) else "")
    if source := part.source:
        read = media_from_base64 if source.type == "data" else media_from_url
        return read(source.value, source.mime_type or "", name)
    if part.data:
        return media_from_base64(part.data, part.mime_type, name)
    if part.url:
        return media_from_url(part.url, part.mime_type, name)
    raise Rejected(400, f"A part of the type {part.type!r:.40} has no content.")


def _supplied(message: _InputMessage, limits: WebLimits) -> Any:
    if message.error:
        return ToolError(message.error)
    parts = _content(message)
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else checked_prompt(parts, limits)


def ag_ui_messages(exchanges: Sequence[Exchange]) -> list[Json]:
    """In the order that the client gives them when it builds them from events."""
    messages: list[Json] = []
    for exchange in exchanges:
        messages.append(_user_message(exchange))
        for step in exchange.steps:
            messages += _step_messages(step)
    return messages


def _user_message(exchange: Exchange) -> Json:
    parts = exchange.prompt.parts
    is_plain = len(parts) == 1 and isinstance(parts[0], Text)
    content = exchange.prompt.text if is_plain else [_output_part(part) for part in parts]
    return {"id": exchange.prompt_id, "role": "user", "content": content}


def _output_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind, value = part.media_type.partition("/")[0], part.url or b64encode(part.data).decode()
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
            results.append(_tool_message(part))
        elif isinstance(part, Prose) and part.kind != "text":
            role = "user" if part.kind == "steered" else "reasoning"
            messages.append({"id": part.id, "role": role, "content": part.text})
        else:
            if len(assistant) == 2:
                messages.append(assistant)
            if isinstance(part, Prose):
                assistant["content"] = assistant.get("content", "") + part.text
            elif isinstance(part, Sources):
                assistant["metadata"] = _cited(part)
            else:
                function = {"name": part.name, "arguments": _arguments(part)}
                assistant.setdefault("toolCalls", []).append({"id": part.id, "type": "function", "function": function})
    if results:
        after = messages.index(assistant) + 1
        messages[after:after] = results
    return messages


def _cited(sources: Sources) -> Json:
    return {"citations": [{"url": each.url, "title": each.title} for each in sources.citations]}


def _tool_message(result: ShownResult) -> Json:
    metadata = {"status": result.status} | ({} if result.data is None else {"data": result.data})
    id = f"{result.call.step}-{result.call.id}"
    return {"id": id, "role": "tool", "toolCallId": result.call.id, "content": result.text, "metadata": metadata}


def _arguments(call: ShownCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()


def _fitted(messages: list[Json]) -> list[Json]:
    """The same, with a word in place of the oldest attachments that do not fit in one event."""
    room = _SNAPSHOT_MEDIA * 4 // 3 + 4
    for message in reversed(messages):
        parts = message["content"] if isinstance(message.get("content"), list) else []
        for index, part in enumerate(parts):
            if "source" in part and (room := room - len(part["source"]["value"])) < 0:
                parts[index] = {"type": "text", "text": stand_in(part.get("metadata", {}).get("filename", ""))}
    return messages


class AgUiWriter(EventWriter):
    def __init__(self, request: RunAgentInput) -> None:
        super().__init__()
        self._request = request
        self._run = {"threadId": request.thread_id, "runId": request.run_id}
        self._exchanges: list[Exchange] = []
        self._open: tuple[str, str] | None = None  # the kind and the id of the message that is being sent
        self._thoughts: list[str] = []  # the ids of the reasoning that has been sent
        self.send("RUN_STARTED", **self._run)

    def begin(self, reading: Reading) -> None:
        self._exchanges = reading.exchanges
        stored = ag_ui_messages(reading.exchanges)
        held = [message for message in self._request.messages if message.role in _STORED_ROLES]
        same = len(list(takewhile(lambda pair: _is_same(*pair), zip(held, stored, strict=False))))
        missing = stored[same:]
        if same == len(held) and not any(message["role"] == "user" for message in missing):
            for message in missing:
                self._send_message(message)
        else:
            ids = [message["id"] for message in stored]
            known = set(ids)
            kept = [message.id for message in held if message.id in known]
            thoughts = [message.id for message in held[same:] if message.role == "reasoning"]
            if thoughts or kept != ids[: len(kept)]:
                self._cut_to(stored[:same], thoughts)
            self.send("MESSAGES_SNAPSHOT", messages=_fitted(stored))

    def on_prose(self, step: ShownStep, prose: Prose, piece: str) -> None:
        self._write(prose.kind, step.id if prose.kind == "text" else prose.id, piece)

    def on_sources(self, step: ShownStep, sources: Sources) -> None:
        self._start("text", step.id)
        self._close(metadata=_cited(sources))

    def on_message_end(self, step: ShownStep) -> None:
        self._close()

    def on_call(self, call: ShownCall) -> None:
        self._send_call(call.id, call.name, _arguments(call), call.step)

    def on_result(self, result: ShownResult) -> None:
        self._send_message(_tool_message(result))

    def on_reset(self, step: ShownStep) -> None:
        self._close()
        messages = _fitted(ag_ui_messages(self._exchanges))
        if thoughts := [id for id in dict.fromkeys(self._thoughts) if id.startswith(f"{step.id}-")]:
            self._cut_to(messages, thoughts)
        self.send("MESSAGES_SNAPSHOT", messages=messages)

    def on_other(self, event: Event) -> None:
        self.send("CUSTOM", name="ferrule", value=event)

    def end(self, exchange: Exchange | None) -> None:
        self._close()
        if not exchange:
            return self.send("RUN_FINISHED", **self._run, outcome={"type": "success"})
        if exchange.error:
            return self.fail(exchange.error)
        outcome: Json = {"type": "cancelled" if exchange.status == "cancelled" else "success"}
        if approvals := [call for call in exchange.pending if call.kind == "approval"]:
            outcome = {"type": "interrupt", "interrupts": [_interrupt(exchange, call) for call in approvals]}
        elif exchange.pending:
            outcome["pendingToolCallIds"] = [call.id for call in exchange.pending]
        self.send("RUN_FINISHED", **self._run, outcome=outcome)

    def fail(self, message: str) -> None:
        self._close()
        self.send("RUN_ERROR", message=message)

    def _cut_to(self, messages: list[Json], thoughts: Sequence[str]) -> None:
        """Before a snapshot, since the client keeps its own order, and its reasoning unless that gets another role."""
        blanks = [{"id": id, "role": "assistant", "content": ""} for id in thoughts]
        self.send("MESSAGES_SNAPSHOT", messages=[*_fitted(messages), *blanks])

    def _send_message(self, message: Json) -> None:
        if message["role"] == "tool":
            fields = {name: value for name, value in message.items() if name != "id"}
            return self.send("TOOL_CALL_RESULT", messageId=message["id"], **fields)
        if message.get("content"):
            self._write("text" if message["role"] == "assistant" else "reasoning", message["id"], message["content"])
            self._close(**{"metadata": message["metadata"]} if "metadata" in message else {})
        for call in message.get("toolCalls", ()):
            self._send_call(call["id"], call["function"]["name"], call["function"]["arguments"], message["id"])

    def _send_call(self, id: str, name: str, arguments: str, message_id: str) -> None:
        self.send("TOOL_CALL_START", toolCallId=id, toolCallName=name, parentMessageId=message_id)
        self.send("TOOL_CALL_ARGS", toolCallId=id, delta=arguments)
        self.send("TOOL_CALL_END", toolCallId=id)

    def _start(self, kind: str, id: str) -> None:
        if self._open != (kind, id):
            self._close()
            self._open = kind, id
            if kind == "reasoning":
                self._thoughts.append(id)
                self.send("REASONING_START", messageId=id)
                self.send("REASONING_MESSAGE_START", messageId=id, role="reasoning")
            else:
                self.send("TEXT_MESSAGE_START", messageId=id, role="assistant" if kind == "text" else "user")

    def _write(self, kind: str, id: str, piece: str) -> None:
        self._start(kind, id)
        type = "REASONING_MESSAGE_CONTENT" if kind == "reasoning" else "TEXT_MESSAGE_CONTENT"
        self.send(type, messageId=id, delta=piece)

    def _close(self, **fields: Any) -> None:
        if not self._open:
            return
        (kind, id), self._open = self._open, None
        if kind == "reasoning":
            self.send("REASONING_MESSAGE_END", messageId=id)
            self.send("REASONING_END", messageId=id)
        else:
            self.send("TEXT_MESSAGE_END", messageId=id, **fields)


def _is_same(held: _InputMessage, stored: Json) -> bool:
    if held.id != stored["id"]:
        return False
    if held.role == "user":
        return True
    if held.role == "assistant" and "metadata" in stored and not held.metadata:  # it left before the citations
        return False
    content = decode(held.content, object)
    return (content or "", held.tool_calls or []) == (stored.get("content", ""), stored.get("toolCalls", []))


def _interrupt(exchange: Exchange, call: Pending) -> Json:
    return {
        "id": exchange.approval_id(call),
        "reason": "tool_call",
        "toolCallId": exchange.call_for(call).id,
        "responseSchema": _ANSWER_SCHEMA,
        **({"message": call.reason} if call.reason else {}),
    }
