"""A thread as a client sees it. Stored entries and live events build it alike, so both give the same messages."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ferrule.core.canonical import digest, value_of
from ferrule.core.entries import CHILD_CALL, Decided, Detached, Ending, Entry, Finished, Started, Withdrawn, unnest
from ferrule.core.events import (
    CallDelta,
    ChildEvent,
    Event,
    Pending,
    Reset,
    Steered,
    StepFinished,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    is_progress,
)
from ferrule.core.messages import Citation, HostedCall, Media, Status, Text, ToolResult, User
from ferrule.core.outcome import LABELS
from ferrule.core.positions import SLOT, ends_draft, position_before
from ferrule.core.text import valid_unicode
from ferrule.prompt.truncation import READER
from ferrule.tools.toolset import matches
from ferrule.web.browser_tools import SOURCE
from ferrule.web.failures import failure_message

Kind = Literal["text", "reasoning", "steered"]

_WITHOUT_DETAIL: dict[Status, str] = {
    "ok": "The call succeeded. Its result is not shown, as it may quote an internal error.",
    "error": "The call failed.",
    "denied": "The call was denied.",
    "cancelled": "The call was cancelled.",
    "unknown": "The call's outcome is unknown: it may have taken effect.",
}


class Access(Struct, frozen=True):
    """What the application lets its clients see and do, beyond the default."""

    debug: bool = False
    client_tools: tuple[str, ...] = ()


class ShownText(Struct):
    """The model's words or its reasoning, or the words with which the user steered it."""

    id: str
    kind: Kind
    pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class ShownCall(Struct):
    id: str
    name: str
    arguments: dict[str, Any] | str
    step: str
    is_answered: bool = False
    is_shown_whole: bool = False  # its result


class ShownResult(Struct):
    call: ShownCall
    status: Status
    text: str
    data: Any = None

    @property
    def value(self) -> Any:
        """An object or a list is given as one, for the client to draw."""
        return value_of(self.text, is_json=self.text.startswith(("{", "[")))


class ShownSources(Struct):
    """The pages that a message cites."""

    id: str
    citations: list[Citation]


class ShownStep(Struct):
    """One message of the model, with the results of its calls."""

    id: str
    parts: list[ShownText | ShownSources | ShownCall | ShownResult] = []

    def text(self, kind: Kind) -> str:
        return "".join(part.text for part in self.parts if type(part) is ShownText and part.kind == kind)


class Observer:
    """Is told of each change to a `ShownTurn`, after it is made."""

    def on_step(self, step: ShownStep) -> None: ...

    def on_text(self, step: ShownStep, part: ShownText, piece: str) -> None: ...

    def on_sources(self, step: ShownStep, sources: ShownSources) -> None: ...

    def on_message_end(self, step: ShownStep) -> None: ...

    def on_call(self, call: ShownCall) -> None:
        """The call is new, or has other arguments now."""

    def on_result(self, result: ShownResult) -> None: ...

    def on_reset(self, step: ShownStep) -> None:
        """The step has lost what was written in it."""

    def on_other(self, event: Event) -> None:
        """The event leaves no trace in the messages."""


class ShownTurn:
    """A prompt and all that answers it."""

    def __init__(self, prompt: User, position: int, forked_from: str, access: Access) -> None:
        self.prompt = prompt
        self.prompt_id = prompt.request_id or f"prompt-{position // SLOT}"
        self.id = digest([self.prompt_id, forked_from])[:16]  # the answer's, so a regenerated one has another
        self.start = position
        self.position = position + SLOT  # from which `watch` gives what is not here yet
        self.steps: list[ShownStep] = []
        self.calls: dict[str, ShownCall] = {}
        self.approvals: set[str] = set()  # the ids of all that it has asked for
        self.decided: dict[str, bool] = {}  # whether each was approved, by the same ids
        self.ending: Finished | None = None
        self.has_writes = False
        self.was_withdrawn = False  # the user's latest words have left the thread
        self.observer = Observer()
        self._access = access
        self._is_writing = False  # the last step's message is not whole yet
        self._pending: list[Pending] = []
        self._paused_at = -1  # the index of the entry that they came with
        self._above_hidden: set[str] = set()  # calls that have a hidden result among the calls under them
        self._programs: set[str] = set()  # calls in which code, and not a model, reads those results
        self._final: str | None = None  # the answer that a tool gave, which is shown once the turn is done

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for the client."""
        return [call for call in self.waiting if self.is_for_client(call)]

    @property
    def waiting(self) -> list[Pending]:
        """The calls that wait, for the client or for the server's own code."""
        if self.status != "paused":
            return []
        return [each for each in self._pending if not self.call_for(each).is_answered]

    @property
    def status(self) -> Ending | Literal["running", "cancelled"]:
        if not self.ending:
            return "running"
        return "cancelled" if self.ending.is_cancelled else self.ending.status

    @property
    def has_failed(self) -> bool:
        """Whether it ended with an error, after which it can be tried again."""
        return self.status == "failed" and not (self.ending and self.ending.aborted)

    @property
    def error(self) -> str | None:
        """What the client is told, if the turn has ended badly."""
        if not self.ending:
            return "The run was interrupted. Send the request again to go on."
        if self.ending.status == "limit":
            return f"The run stopped at {self.ending.detail}."
        if self.ending.aborted:
            return self.ending.detail or "The run was stopped."
        if self.has_failed:
            return self.ending.detail if self._access.debug else failure_message(self.ending.detail, self.was_withdrawn)
        return None

    def is_for_client(self, call: Pending) -> bool:
        """A server's external tool may stand for a payment, so a client answers it only if the application says so."""
        return call.kind == "approval" or call.source == SOURCE or matches(call.name, self._access.client_tools)

    def approval_id(self, pending: Pending) -> str:
        """A call of a regenerated turn may have its forerunner's id, and must not get its approval."""
        return f"{pending.id}@{self.id}"

    def call_for(self, pending: Pending) -> ShownCall:
        return self.calls[_call_id(pending)]

    def has_prompt(self, prompt: Sequence[str | Media]) -> bool:
        return len(prompt) == len(self.prompt.parts) and all(map(_is_same_part, self.prompt.parts, prompt))

    def add(self, position: int, event: Event) -> None:
        match event:
            case TextDelta():
                self._write("text", event.text)
            case ThinkingDelta():
                self._write("reasoning", event.text)
            case StepFinished():
                self._cite(event.citations)
                self._end_message()
            case Steered():
                self._write("steered", event.text)
                self._end_message()
            case Reset():  # its reason is the provider's, and is not passed on
                if not self._is_writing:  # the client saw the message begin over an earlier connection
                    self._begin_step()
                self.steps[-1].parts = []
                self.observer.on_reset(self.steps[-1])
            case CallDelta():
                self._open_step()
                self.observer.on_other(event)
            case ToolCall():
                self._call(event.id, event.name, event.arguments)
            case ToolResult():
                if event.final is not None:
                    self._final = event.final
                self._result(event.call_id, event)
            case HostedCall():
                self._hosted(event)
            case Pending():
                self._wait(position // SLOT, event)
            case ChildEvent() if not is_progress(event):
                self._under_call(event.call_id, event)
            case _:
                self.observer.on_other(event)

    def pass_entry(self, index: int, entry: Entry) -> None:
        """Note what a stored entry says besides its events, once those have been added."""
        if ends_draft(entry):
            self.position = position_before(index + 1)
        path, plain = unnest(entry)
        if isinstance(plain, Started) and plain.effect in ("write", "idempotent"):
            self.has_writes = True
        elif isinstance(plain, Decided):
            call_id = CHILD_CALL.join((*path, plain.call_id))
            for asked in self._pending:
                if asked.kind == "approval" and _call_id(asked) == call_id:
                    self.decided[self.approval_id(asked)] = plain.approved
        elif isinstance(entry, User | Withdrawn):
            self.was_withdrawn = isinstance(entry, Withdrawn)
        elif isinstance(entry, Finished):
            self.end(entry)
        elif isinstance(entry, Detached):
            self.end(None)

    def end(self, ending: Finished | None) -> None:
        """With `None`, the turn is running again."""
        self.ending = ending
        if self.status == "done" and self._final:
            self._write("text", self._final)
            self._final = None
            self._end_message()

    def _open_step(self) -> ShownStep:
        if not self._is_writing:
            self._begin_step()
            self.observer.on_step(self.steps[-1])
        return self.steps[-1]

    def _begin_step(self) -> None:
        self._is_writing = True
        self.steps.append(ShownStep(f"{self.id}-{len(self.steps)}"))

    def _end_message(self) -> None:
        step = self._open_step()
        self._is_writing = False
        self.observer.on_message_end(step)

    def _write(self, kind: Kind, piece: str) -> None:
        step = self._open_step()
        piece = valid_unicode(piece)
        part = step.parts[-1] if step.parts else None
        if not (type(part) is ShownText and part.kind == kind):
            part = ShownText(f"{step.id}-{len(step.parts)}", kind)
            step.parts.append(part)
        part.pieces.append(piece)
        self.observer.on_text(step, part, piece)

    def _cite(self, citations: Sequence[Citation]) -> None:
        """A front end makes links of them, so a `javascript:` address must not reach it."""
        if pages := [each for each in citations if each.url.lower().startswith(("http://", "https://"))]:
            step = self._open_step()
            sources = ShownSources(f"{step.id}-sources", pages)
            step.parts.append(sources)
            self.observer.on_sources(step, sources)

    def _call(self, id: str, name: str, arguments: dict[str, Any] | str) -> None:
        call = self.calls.get(id)
        if not call:
            call = self.calls[id] = ShownCall(id, name, arguments, self.steps[-1].id)
            self.steps[-1].parts.append(call)
        elif call.arguments == arguments:
            return
        call.arguments = arguments
        self.observer.on_call(call)

    def _result(self, id: str, result: ToolResult) -> None:
        is_internal = self._may_quote_error(id, result)
        if is_internal:
            parent = id
            while parent := parent.rpartition(CHILD_CALL)[0]:
                self._above_hidden.add(parent)
        if not (call := self.calls.get(id)):
            return
        call.is_answered = True
        call.is_shown_whole = self._access.debug or not (is_internal or result.status == "unknown")
        if call.is_shown_whole:
            text = result.text.removeprefix(LABELS[result.status])
        else:
            text = _WITHOUT_DETAIL[result.status]
        shown = ShownResult(call, result.status, text, result.data)
        self.steps[-1].parts.append(shown)
        self.observer.on_result(shown)

    def _may_quote_error(self, id: str, result: ToolResult) -> bool:
        """Whether the result may have in it an exception, or another error that was not written for the user."""
        if result.internal:
            return True
        if id in self._above_hidden:  # a program can catch the error and print it
            return result.status != "ok" or id in self._programs
        call = self.calls.get(id)
        if call and call.name.endswith(READER) and isinstance(call.arguments, dict) and "handle" in call.arguments:
            paged = self.calls.get(str(call.arguments["handle"]))  # of an earlier turn's call, nothing is known here
            return result.status == "ok" and not (paged and paged.is_shown_whole)
        return False

    def _hosted(self, hosted: HostedCall) -> None:
        id = f"{self._open_step().id}-hosted-{len(self.calls)}"
        self._call(id, hosted.name, hosted.input if isinstance(hosted.input, dict) else {"input": hosted.input})
        self._result(id, ToolResult(id, hosted.name, "ok", msgspec.json.encode(hosted.output).decode()))

    def _wait(self, index: int, pending: Pending) -> None:
        if index != self._paused_at:  # each pause names all that wait
            self._pending, self._paused_at = [], index
        self._pending.append(pending)
        self.approvals.add(self.approval_id(pending))
        self._call(_call_id(pending), pending.name, pending.arguments)

    def _under_call(self, path: str, child: ChildEvent) -> None:
        """Of the work under the call at `path`, only the calls that waited for the user are shown."""
        if child.by_code:
            self._programs.add(path)
        event = child.event
        if isinstance(event, ChildEvent):
            self._under_call(f"{path}{CHILD_CALL}{event.call_id}", event)
        elif isinstance(event, ToolCall) and (id := f"{path}{CHILD_CALL}{event.id}") in self.calls:
            self._call(id, event.name, event.arguments)
        elif isinstance(event, ToolResult):
            self._result(f"{path}{CHILD_CALL}{event.call_id}", event)


def stand_in(filename: str) -> str:
    """For an attachment that there is no room to send back."""
    return f"[{filename or 'A file'}]"


def _call_id(pending: Pending) -> str:
    """Without the number that a call's later questions have."""
    return pending.id.partition("~")[0]


def _is_same_part(own: Text | Media, sent: str | Media) -> bool:
    if isinstance(own, Text):
        return sent == own.text
    return sent.data == own.data if isinstance(sent, Media) else sent == stand_in(own.name)
