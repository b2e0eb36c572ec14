"""Sending a turn as the chunks of the AI SDK's UI message stream."""

from itertools import takewhile
from typing import Any, ClassVar

from ferrule.core.events import Event
from ferrule.web.ai_sdk.messages import data_part, placeholder_outputs, source_parts, state_and_output, steered_part
from ferrule.web.ai_sdk.request import ChatRequest, UIPart
from ferrule.web.streams import EventWriter
from ferrule.web.transcript import Kind, ShownCall, ShownResult, ShownSources, ShownStep, ShownText, ShownTurn
from ferrule.web.view import ThreadView

_WRITTEN: tuple[Kind, ...] = ("text", "reasoning")
_DISCARDED = {"ferrule": {"discarded": True}}


class AiSdkWriter(EventWriter):
    """Sends only what the client lacks of the answer. `request` shows what it has; with `is_caught_up`, it has all."""

    headers: ClassVar[dict[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}
    last_line = b"data: [DONE]\n\n"

    def __init__(self, request: ChatRequest | None = None, *, can_reset: bool, is_caught_up: bool = False) -> None:
        super().__init__()
        self._request, self._can_reset, self._is_caught_up = request, can_reset, is_caught_up
        self._held: list[UIPart] = []  # what the client has of the answer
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
            return self.send(**steered_part(part))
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
        for part in source_parts(sources):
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
        state, fields = state_and_output(result)
        if result.status != "denied":
            fields["providerExecuted"] = True
        self.send(f"tool-{state}", toolCallId=result.call.id, **fields)
        if result.data is not None:
            self.send(**data_part(result))

    def on_reset(self, step: ShownStep) -> None:
        self._is_in_step = True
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
        for id, output in placeholder_outputs(turn).items():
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
