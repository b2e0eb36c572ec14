"""The AI SDK's UI message stream: reading its chat request, and writing its chunks and messages.

A turn is one assistant message. Calls are marked `providerExecuted`, which keeps the client from running them,
until the run pauses for the client's result.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any, ClassVar

from msgspec import Raw, Struct

from ferrule.core.entries import CHILD_CALL
from ferrule.core.errors import ToolError
from ferrule.core.events import Event
from ferrule.core.messages import Media, Text
from ferrule.web.browser_tools import Declared, definitions_of
from ferrule.web.streams import EventWriter
from ferrule.web.submission import (
    Decision,
    Json,
    Submission,
    WebLimits,
    checked_prompt,
    decode,
    media_from_url,
    require_id,
    url_of,
)
from ferrule.web.transcript import Kind, ShownCall, ShownResult, ShownSources, ShownStep, ShownText, ShownTurn
from ferrule.web.view import ThreadView

_WRITTEN: tuple[Kind, ...] = ("text", "reasoning")
_DISCARDED = {"ferrule": {"discarded": True}}


class _UIApproval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _UIPart(Struct, rename="camel"):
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
    def last_parts(self) -> list[_UIPart]:
        return decode(self.last.parts, list[_UIPart])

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


def _content(part: _UIPart) -> str | Media:
    return part.text if part.type == "text" else media_from_url(part.url, part.media_type, part.filename or "")


def ui_messages(turns: Sequence[ShownTurn]) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        prompt = [_prompt_part(part) for part in turn.prompt.parts]
        messages.append({"id": turn.prompt_id, "role": "user", "parts": prompt})
        if turn.steps:
            messages.append({"id": turn.id, "role": "assistant", "parts": _answer_parts(turn)})
    return messages


def _prompt_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    name = {"filename": part.name} if part.name else {}
    return {"type": "file", "mediaType": part.media_type, "url": url_of(part), **name}


def _answer_parts(turn: ShownTurn) -> list[Json]:
    parts: list[Json] = []
    calls: dict[str, Json] = {}
    for step in turn.steps:
        parts.append({"type": "step-start"})
        for part in step.parts:
            if isinstance(part, ShownCall):
                calls[part.id] = {"type": f"tool-{part.name}", "toolCallId": part.id, "input": part.arguments}
                calls[part.id] |= {"state": "input-available", "providerExecuted": True}
                parts.append(calls[part.id])
            elif isinstance(part, ShownResult):
                state, fields = _output(part)
                calls[part.call.id] |= {"state": state, **fields}
                if part.status == "denied":
                    calls[part.call.id]["approval"] = {"id": f"{part.call.id}@{turn.id}", "approved": False}
                if part.data is not None:
                    parts.append(_data_part(part))
            elif isinstance(part, ShownSources):
                parts += _source_parts(part)
            elif part.kind == "steered":
                parts.append(_steered_part(part))
            else:
                parts.append({"type": part.kind, "text": part.text, "state": "done"})
    for id, output in _placeholders(turn).items():
        calls[id] |= {"state": "output-available", "output": output}
    for pending in turn.pending:
        call = calls[turn.call_for(pending).id]
        if pending.kind == "result":
            call["providerExecuted"] = False
        else:
            reason = {"requestReason": pending.reason, "descriptor": pending.reason} if pending.reason else {}
            call |= {"state": "approval-requested", "approval": {"id": turn.approval_id(pending), **reason}}
    return parts


def _output(result: ShownResult) -> tuple[str, Json]:
    if result.status == "ok":
        return "output-available", {"output": result.value}
    if result.status == "denied":
        return "output-denied", {}
    return "output-error", {"errorText": result.text}


def _data_part(result: ShownResult) -> Json:
    return {"type": "data-result", "id": result.call.id, "data": result.data}


def _source_parts(sources: ShownSources) -> list[Json]:
    return [
        {"type": "source-url", "sourceId": f"{sources.id}-{number}", "url": each.url, "title": each.title}
        for number, each in enumerate(sources.citations)
    ]


def _steered_part(part: ShownText) -> Json:
    return {"type": "data-steered", "id": part.id, "data": {"text": part.text}}


def _placeholders(turn: ShownTurn) -> dict[str, str]:
    """Outputs, by id, for the open calls that the client cannot answer.

    It sends its answers only once every other call of the step has an output.
    """
    asked = {turn.call_for(pending).id for pending in turn.pending}
    if not asked:
        return {}
    outputs = {}
    for id, call in turn.calls.items():
        if not call.is_answered and id not in asked:
            is_parent = any(each.startswith(id + CHILD_CALL) for each in asked)
            outputs[id] = "Waiting for you." if is_parent else "Waiting for its result."
    return outputs


class AiSdkWriter(EventWriter):
    """Sends only what the client lacks of the answer. `request` shows what it has; with `is_caught_up`, it has all."""

    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}
    last_line = b"data: [DONE]\n\n"

    def __init__(self, request: ChatRequest | None = None, *, can_reset: bool, is_caught_up: bool = False) -> None:
        super().__init__()
        self._request, self._can_reset, self._is_caught_up = request, can_reset, is_caught_up
        self._held: list[_UIPart] = []  # what the client has of the answer
        self._steps_held = 0  # how many of the steps that are still to be sent it has begun
        self._is_in_step = False
        self._open: ShownText | None = None
        self._sent: dict[Kind, list[str]] = {}  # of this step's text and reasoning
        self._is_ahead = False  # the client has text that the step may not have, as after a reset

    async def begin(self, view: ThreadView) -> None:
        turn = view.current
        if not turn:
            return self.send("start")
        self.send("start", messageId=turn.id)
        if self._is_caught_up:
            return
        if self._request and self._request.last.id == turn.id:
            self._held = self._request.last_parts
            self._steps_held = sum(part.type == "step-start" for part in self._held)
        calls = {part.tool_call_id: part for part in self._held if part.tool_call_id}
        for step in turn.steps:
            self.on_step(step)
            for part in step.parts:
                if isinstance(part, ShownResult):
                    self.on_result(part)
                elif isinstance(part, ShownText):
                    self.on_text(step, part, part.text)
                elif isinstance(part, ShownSources):
                    self.on_sources(step, part)
                elif part.id not in calls or calls[part.id].input != part.arguments:
                    self.on_call(part)
            self.on_message_end(step)

    def on_step(self, step: ShownStep) -> None:
        self._is_ahead = self._steps_held > 0
        if not self._steps_held:
            self._sent = {}
            if self._is_in_step:
                self.send("finish-step")
            self.send("start-step")
        elif self._steps_held > 1:  # the client has gone on to the next, so it has all of this one
            self._sent = {kind: [step.text(kind)] for kind in _WRITTEN}
        else:
            last_step = list(takewhile(lambda part: part.type != "step-start", reversed(self._held)))[::-1]
            self._sent = {kind: [part.text for part in last_step if part.type == kind] for kind in _WRITTEN}
        self._steps_held = max(self._steps_held - 1, 0)
        self._is_in_step = True

    def on_text(self, step: ShownStep, part: ShownText, piece: str) -> None:
        if part.kind == "steered":
            return self.send(**_steered_part(part))
        if self._is_ahead:  # a request that is tried again often begins with the same words
            sent, whole = "".join(self._sent.get(part.kind, ())), step.text(part.kind)
            if sent.startswith(whole):
                return
            if not whole.startswith(sent):
                return self._start_again(step)
            piece = whole[len(sent) :]
        self._write(part, piece)

    def on_sources(self, step: ShownStep, sources: ShownSources) -> None:
        self.on_message_end(step)
        held = {part.source_id for part in self._held}
        for part in _source_parts(sources):
            if part["sourceId"] not in held:
                self.send(**part)

    def on_message_end(self, step: ShownStep) -> None:
        if self._is_ahead and any("".join(pieces) != step.text(kind) for kind, pieces in self._sent.items()):
            self._start_again(step)
        self._close()
        self._sent, self._is_ahead = {}, False

    def on_call(self, call: ShownCall, *, is_for_client: bool = False) -> None:
        fields = {"toolName": call.name, "input": call.arguments, "providerExecuted": not is_for_client}
        self.send("tool-input-available", toolCallId=call.id, **fields)

    def on_result(self, result: ShownResult) -> None:
        state, fields = _output(result)
        if result.status != "denied":
            fields["providerExecuted"] = True
        self.send(f"tool-{state}", toolCallId=result.call.id, **fields)
        if result.data is not None:
            self.send(**_data_part(result))

    def on_reset(self, step: ShownStep) -> None:
        if self._can_reset:
            self.send("reset-step")
            self._open, self._sent = None, {}
        else:
            self._is_ahead = True

    def on_other(self, event: Event) -> None:
        self.send("data-ferrule", data=event, transient=True)

    def end(self, turn: ShownTurn | None) -> None:
        if turn and turn.steps and self._is_ahead:
            self.on_message_end(turn.steps[-1])
        self._close()
        if turn and turn.error:
            return self.fail(turn.error)
        if turn:
            self._ask_client(turn)
        if self._is_in_step:
            self.send("finish-step")
        if turn and turn.status == "cancelled":
            self.send("abort")
        else:
            self.send("finish", finishReason="tool-calls" if turn and turn.pending else "stop")

    def fail(self, message: str) -> None:
        self._close()
        self.send("error", errorText=message)

    def _ask_client(self, turn: ShownTurn) -> None:
        """Only at the end, so that a replay never asks for what has been answered."""
        for id, output in _placeholders(turn).items():
            self.send("tool-output-available", toolCallId=id, output=output)
        for pending in turn.pending:
            call = turn.call_for(pending)
            if pending.kind == "result":
                self.on_call(call, is_for_client=True)
            else:
                reason = {"reason": pending.reason, "approvalDescriptor": pending.reason} if pending.reason else {}
                self.send("tool-approval-request", approvalId=turn.approval_id(pending), toolCallId=call.id, **reason)

    def _start_again(self, step: ShownStep) -> None:
        """Before version 7 the protocol cannot take text back, so it can only be marked."""
        self._close(providerMetadata=_DISCARDED)
        self._sent, self._is_ahead = {}, False
        for part in step.parts:
            if isinstance(part, ShownText):
                self._write(part, part.text)

    def _write(self, part: ShownText, piece: str) -> None:
        if not self._open or self._open.id != part.id or self._open.kind != part.kind:
            self._close()
            self._open = part
            self.send(f"{part.kind}-start", id=part.id)
        self.send(f"{part.kind}-delta", id=part.id, delta=piece)
        self._sent.setdefault(part.kind, []).append(piece)

    def _close(self, **fields: Any) -> None:
        if self._open:
            self.send(f"{self._open.kind}-end", id=self._open.id, **fields)
            self._open = None
