"""Reading AG-UI's `RunAgentInput`."""

from itertools import takewhile
from typing import Any, Literal

from msgspec import Raw, Struct

from ferrule.core.errors import ToolError
from ferrule.core.messages import Media
from ferrule.web.browser_tools import Declared, definitions_of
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


class InputMessage(Struct, rename="camel", gc=False):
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
    messages: list[InputMessage] = []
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


def _content(message: InputMessage) -> list[str | Media]:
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


def _supplied(message: InputMessage, limits: WebLimits) -> Any:
    if message.error:
        return ToolError(message.error)
    parts = _content(message)
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else checked_prompt(parts, limits)
