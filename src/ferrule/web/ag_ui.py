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
from ferrule.web.streams import EventWriter
from ferrule.web.submission import (
    Decision,
    Json,
    Rejected,
    Submission,
    WebLimits,
    checked_prompt,
    decode,
    media_from_base64,
    media_from_url,
    require_id,
)
from ferrule.web.transcript import ShownCall, ShownResult, ShownSources, ShownStep, ShownText, ShownTurn, stand_in
from ferrule.web.view import ThreadView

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


class _InputMessage(Struct, rename="camel", gc=False):
    role: str
    id: str = ""
    tool_call_id: str | None = None
    error: str | None = None
    # A request may have the whole history, so these are decoded only for the messages that are looked at.
    content: Raw = Raw(b"null")
    tool_calls: Raw = Raw(b"null")
    metadata: Raw = Raw(b"null")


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
        if isinstance(self.forwarded_props, dict):
            submission.regenerate = self.forwarded_props.get("regenerate") is True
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
            results.append(_tool_message(part))
        elif isinstance(part, ShownText) and part.kind != "text":
            role = "user" if part.kind == "steered" else "reasoning"
            messages.append({"id": part.id, "role": role, "content": part.text})
        else:
            if assistant not in messages:
                messages.append(assistant)
            if isinstance(part, ShownText):
                assistant["content"] = assistant.get("content", "") + part.text
            elif isinstance(part, ShownSources):
                assistant["metadata"] = _cited(part)
            else:
                function = {"name": part.name, "arguments": _arguments(part)}
                assistant.setdefault("toolCalls", []).append({"id": part.id, "type": "function", "function": function})
    if results:
        after = messages.index(assistant) + 1
        messages[after:after] = results
    return messages


def _cited(sources: ShownSources) -> Json:
    return {"citations": [{"url": each.url, "title": each.title} for each in sources.citations]}


def _tool_message(result: ShownResult) -> Json:
    metadata: Json = {"status": result.status}
    if result.data is not None:
        metadata["data"] = result.data
    id = f"{result.call.step}-{result.call.id}"
    return {"id": id, "role": "tool", "toolCallId": result.call.id, "content": result.text, "metadata": metadata}


def _arguments(call: ShownCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else msgspec.json.encode(call.arguments).decode()


def _fitted(messages: list[Json]) -> list[Json]:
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


class AgUiWriter(EventWriter):
    resets_by_snapshot = True

    def __init__(self, request: RunAgentInput) -> None:
        super().__init__()
        self._request = request
        self._run = {"threadId": request.thread_id, "runId": request.run_id}
        self._turns: list[ShownTurn] = []  # the view's own list, which grows if earlier turns are read
        self._open: tuple[str, str] | None = None  # the kind and the id of the message that is being sent
        self._reasoning_ids: list[str] = []  # of the messages that have been sent
        self.send("RUN_STARTED", **self._run)

    async def begin(self, view: ThreadView) -> None:
        self._turns = view.turns
        held = [message for message in self._request.messages if message.role in _STORED_ROLES]
        missing = _missing_messages(held, view)
        if missing is None and not view.is_whole:
            await view.read_earlier()
            missing = _missing_messages(held, view)
        if missing is None:
            return self._replace(held, ag_ui_messages(view.turns))
        for message in missing:
            self._send_message(message)

    def on_text(self, step: ShownStep, part: ShownText, piece: str) -> None:
        self._write(part.kind, step.id if part.kind == "text" else part.id, piece)

    def on_sources(self, step: ShownStep, sources: ShownSources) -> None:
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
        messages = _fitted(ag_ui_messages(self._turns))
        if reasoning_ids := [id for id in dict.fromkeys(self._reasoning_ids) if id.startswith(f"{step.id}-")]:
            self._cut_to(messages, reasoning_ids)
        self.send("MESSAGES_SNAPSHOT", messages=messages)

    def on_other(self, event: Event) -> None:
        self.send("CUSTOM", name="ferrule", value=event)

    def end(self, turn: ShownTurn | None) -> None:
        self._close()
        if not turn:
            return self.send("RUN_FINISHED", **self._run, outcome={"type": "success"})
        if turn.error:
            return self.fail(turn.error)
        outcome: Json = {"type": "cancelled" if turn.status == "cancelled" else "success"}
        if approvals := [call for call in turn.pending if call.kind == "approval"]:
            outcome = {"type": "interrupt", "interrupts": [_interrupt(turn, call) for call in approvals]}
        elif turn.pending:
            outcome["pendingToolCallIds"] = [call.id for call in turn.pending]
        self.send("RUN_FINISHED", **self._run, outcome=outcome)

    def fail(self, message: str) -> None:
        self._close()
        self.send("RUN_ERROR", message=message)

    def _replace(self, held: list[_InputMessage], stored: list[Json]) -> None:
        """Have the client take the stored messages in place of those that it holds."""
        same = _count_same(held, stored)
        stored_ids = [message["id"] for message in stored]
        known = set(stored_ids)
        kept_ids = [message.id for message in held if message.id in known]
        reasoning_ids = [message.id for message in held[same:] if message.role == "reasoning"]
        if reasoning_ids or kept_ids != stored_ids[: len(kept_ids)]:
            self._cut_to(stored[:same], reasoning_ids)
        self.send("MESSAGES_SNAPSHOT", messages=_fitted(stored))

    def _cut_to(self, messages: list[Json], reasoning_ids: Sequence[str]) -> None:
        """Clear the way for a snapshot, in which the client would keep its own order and its own reasoning.

        Reasoning is given another role here, so that the next snapshot can remove it.
        """
        blanks = [{"id": id, "role": "assistant", "content": ""} for id in reasoning_ids]
        self.send("MESSAGES_SNAPSHOT", messages=[*_fitted(messages), *blanks])

    def _send_message(self, message: Json) -> None:
        if message["role"] == "tool":
            fields = {name: value for name, value in message.items() if name != "id"}
            return self.send("TOOL_CALL_RESULT", messageId=message["id"], **fields)
        if message.get("content"):
            self._write("text" if message["role"] == "assistant" else "reasoning", message["id"], message["content"])
            if "metadata" in message:
                self._close(metadata=message["metadata"])
            else:
                self._close()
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
                self._reasoning_ids.append(id)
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
        kind, id = self._open
        self._open = None
        if kind == "reasoning":
            self.send("REASONING_MESSAGE_END", messageId=id)
            self.send("REASONING_END", messageId=id)
        else:
            self.send("TEXT_MESSAGE_END", messageId=id, **fields)


def _missing_messages(held: list[_InputMessage], view: ThreadView) -> list[Json] | None:
    """The messages that follow those which the client holds. `None` if only a snapshot can bring it up to date."""
    stored = ag_ui_messages(view.turns)
    index_of = {message["id"]: index for index, message in enumerate(stored)}
    tail = list(takewhile(lambda message: message.id in index_of, reversed(held)))[::-1]
    first = index_of[tail[0].id] if tail else 0
    if len(tail) < len(held) and (first or view.is_whole):  # it holds a message that the thread does not
        return None
    # A client is given an answer only once it has all that came before, so one answer vouches for the earlier turns.
    has_answer = any(message.role != "user" for message in tail)
    if (first or not view.is_whole) and not (has_answer and tail[0].role == "user"):
        return None
    if _count_same(tail, stored[first:]) < len(tail):
        return None
    missing = stored[first + len(tail) :]
    return None if any(message["role"] == "user" for message in missing) else missing


def _count_same(held: list[_InputMessage], stored: list[Json]) -> int:
    """How many messages both lists begin with."""
    return sum(takewhile(bool, map(_is_same, held, stored)))


def _is_same(held: _InputMessage, stored: Json) -> bool:
    if held.id != stored["id"]:
        return False
    if held.role == "user":
        return True
    if held.role == "assistant" and "metadata" in stored and not decode(held.metadata, object):
        return False  # the client left before the citations came
    content = decode(held.content, object) or ""
    calls = decode(held.tool_calls, object) or []
    return (content, calls) == (stored.get("content", ""), stored.get("toolCalls", []))


def _interrupt(turn: ShownTurn, call: Pending) -> Json:
    return {
        "id": turn.approval_id(call),
        "reason": "tool_call",
        "toolCallId": turn.call_for(call).id,
        "responseSchema": _ANSWER_SCHEMA,
        **({"message": call.reason} if call.reason else {}),
    }
