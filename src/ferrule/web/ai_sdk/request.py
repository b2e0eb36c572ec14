"""Reading the AI SDK's chat request."""

from functools import cached_property
from typing import Any

from msgspec import Raw, Struct

from ferrule.core.errors import ToolError
from ferrule.core.messages import Media
from ferrule.web.browser_tools import Declared, definitions_of
from ferrule.web.submission import (
    Decision,
    Json,
    Submission,
    WebLimits,
    checked_prompt,
    decode,
    media_from_url,
    require_id,
)


class _UIApproval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class UIPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    source_id: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    error_text: str | None = None
    approval: _UIApproval | None = None
    provider_executed: bool | None = None


class _UIMessage(Struct, gc=False):
    role: str
    id: str = ""
    parts: Raw = Raw(b"[]")  # read only where they are taken


class ChatRequest(Struct, rename="camel", dict=True):
    id: str
    messages: list[_UIMessage] = []
    message: _UIMessage | None = None  # from a client that sends only its last
    trigger: str = "submit-message"
    message_id: str | None = None
    edited_args: dict[str, Json] = {}  # by approval id
    tools: list[Declared] | dict[str, Declared] | None = None

    @property
    def last(self) -> _UIMessage:
        return self.message or (self.messages[-1] if self.messages else _UIMessage(""))

    @cached_property
    def last_parts(self) -> list[UIPart]:
        return decode(self.last.parts, list[UIPart])

    def submission(self, limits: WebLimits) -> Submission:
        submission = Submission(self.id, tools=definitions_of(self._declared(), limits))
        last, parts = self.last, self.last_parts
        if last.role == "user":
            submission.message_id = require_id("A message's id", last.id)
            content = [_content(part) for part in parts if part.type in ("text", "file")]
            submission.prompt = checked_prompt(content, limits)
            submission.regenerate = self.trigger == "regenerate-message"
            submission.may_edit = submission.regenerate or self.message_id == last.id
            submission.answer_id = self.message_id or ""
            return submission
        submission.message_id = last.id
        for part in parts:
            if part.state == "approval-responded" and (approval := part.approval):
                edited = self.edited_args.get(approval.id)
                submission.decisions[approval.id] = Decision(approval.approved is True, edited, approval.reason or "")
            elif part.state == "output-available" and not part.provider_executed:
                submission.results[part.tool_call_id] = part.output
            elif part.state == "output-error" and not part.provider_executed:
                submission.results[part.tool_call_id] = ToolError(part.error_text or "The call failed.")
        return submission

    def _declared(self) -> list[Declared]:
        if isinstance(self.tools, dict):
            return [Declared(name, tool.description, tool.parameters) for name, tool in self.tools.items()]
        return self.tools or []


def _content(part: UIPart) -> str | Media:
    return part.text if part.type == "text" else media_from_url(part.url, part.media_type, part.filename or "")
