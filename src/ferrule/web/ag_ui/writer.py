"""Bringing an AG-UI client up to date, and sending it the run's events."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ferrule.core.events import Event, Pending
from ferrule.web.ag_ui.messages import ag_ui_messages, arguments_text, citations_metadata, fit_in_snapshot, tool_message
from ferrule.web.ag_ui.request import InputMessage, RunAgentInput
from ferrule.web.streams import EventWriter
from ferrule.web.submission import Json, decode
from ferrule.web.transcript import ShownCall, ShownResult, ShownSources, ShownStep, ShownText, ShownTurn
from ferrule.web.view import ThreadView

_STORED_ROLES = ("user", "assistant", "tool", "reasoning")
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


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
        stored = ag_ui_messages(view.turns)
        missing = _missing_messages(held, stored, view.is_whole)
        if missing is None and not view.is_whole:
            await view.read_earlier()
            stored = ag_ui_messages(view.turns)
            missing = _missing_messages(held, stored, view.is_whole)
        if missing is None:
            return self._replace(held, stored)
        for message in missing:
            self._send_message(message)

    def on_text(self, step: ShownStep, part: ShownText, piece: str) -> None:
        self._write(part.kind, step.id if part.kind == "text" else part.id, piece)

    def on_sources(self, step: ShownStep, sources: ShownSources) -> None:
        self._start("text", step.id)
        self._close(metadata=citations_metadata(sources))

    def on_message_end(self, step: ShownStep) -> None:
        self._close()

    def on_call(self, call: ShownCall) -> None:
        self._send_call(call.id, call.name, arguments_text(call), call.step)

    def on_result(self, result: ShownResult) -> None:
        self._send_message(tool_message(result))

    def on_reset(self, step: ShownStep) -> None:
        self._close()
        messages = fit_in_snapshot(ag_ui_messages(self._turns))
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

    def _replace(self, held: list[InputMessage], stored: list[Json]) -> None:
        """Have the client take the stored messages in place of those that it holds."""
        same = _count_same(held, stored)
        stored_ids = [message["id"] for message in stored]
        known = set(stored_ids)
        kept_ids = [message.id for message in held if message.id in known]
        reasoning_ids = [message.id for message in held[same:] if message.role == "reasoning"]
        if reasoning_ids or kept_ids != stored_ids[: len(kept_ids)]:
            self._cut_to(stored[:same], reasoning_ids)
        self.send("MESSAGES_SNAPSHOT", messages=fit_in_snapshot(stored))

    def _cut_to(self, messages: list[Json], reasoning_ids: Sequence[str]) -> None:
        """Clear the way for a snapshot, in which the client would keep its own order and its own reasoning.

        Reasoning is given another role here, so that the next snapshot can remove it.
        """
        blanks = [{"id": id, "role": "assistant", "content": ""} for id in reasoning_ids]
        self.send("MESSAGES_SNAPSHOT", messages=[*fit_in_snapshot(messages), *blanks])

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


def _missing_messages(held: list[InputMessage], stored: list[Json], is_whole: bool) -> list[Json] | None:
    """The messages that follow those which the client holds. `None` if only a snapshot can bring it up to date."""
    index_of = {message["id"]: index for index, message in enumerate(stored)}
    tail = list(takewhile(lambda message: message.id in index_of, reversed(held)))[::-1]
    first = index_of[tail[0].id] if tail else 0
    if len(tail) < len(held) and (first or is_whole):  # it holds a message that the thread does not
        return None
    # A client is given an answer only once it has all that came before, so one answer vouches for the earlier turns.
    has_answer = any(message.role != "user" for message in tail)
    if (first or not is_whole) and not (has_answer and tail[0].role == "user"):
        return None
    if _count_same(tail, stored[first:]) < len(tail):
        return None
    missing = stored[first + len(tail) :]
    return None if any(message["role"] == "user" for message in missing) else missing


def _count_same(held: list[InputMessage], stored: list[Json]) -> int:
    """How many messages both lists begin with."""
    return sum(takewhile(bool, map(_is_same, held, stored)))


def _is_same(held: InputMessage, stored: Json) -> bool:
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
