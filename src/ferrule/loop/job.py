"""A call that is bound to one tool and to arguments that have passed their check."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from time import time
from typing import Any, Literal

import msgspec

from ferrule.core.canonical import digest
from ferrule.core.entries import Asked, call_key
from ferrule.core.events import Progress
from ferrule.core.messages import ToolResult
from ferrule.core.state import CallState
from ferrule.loop.middleware import Invocation
from ferrule.loop.run import Run
from ferrule.tools.context import Context
from ferrule.tools.executor import Timer
from ferrule.tools.tool import Checked, Tool


class Job(Context[Any]):
    """It is also the `Context` that the call's tool, policies and middleware get."""

    timer: Timer | None = None

    def __init__(self, run: Run, call: CallState, tool: Tool, checked: Checked) -> None:
        self.run = run
        self._run = run.agent_run  # as a context: a call that code makes sees the conversation as any other does
        self.call_state, self.tool, self.checked = call, tool, checked
        self.call_id = call.call.id
        self.approved = False
        for question in call.questions:
            if question.decision and question.asked.kind == "approval":
                self.approved = True
        self._loop = asyncio.get_running_loop() if run.sink else None

    @property
    def call_key(self) -> str:
        call = self.call_state
        return call.attempts[-1].key if call.attempts else call_key(self.run.thread, call.made_at, self.call_id)

    @property
    def turn(self) -> str:
        requests = (run.state.request for run in (*self.run.lineage, self.run))
        request = next(filter(None, requests), None)
        return digest([self.run.journal.thread, request.at]) if request else ""

    @property
    def made_at(self) -> float:
        return self.call_state.made_at

    @property
    def inner_results(self) -> Sequence[ToolResult]:
        inner = self.call_state.inner
        return tuple(inner.results.values()) if inner and not inner.agent else ()

    @property
    def timed_out(self) -> bool:
        return self.timer is not None and self.timer.expired

    def progress(self, message: str = "", done: float | None = None, total: float | None = None) -> None:
        if self.run.on_progress:
            self.run.on_progress(message, done, total)
        elif self._loop:
            progress = Progress(self.call_id, self.redact(str(message)), done, total)
            with suppress(RuntimeError):  # the loop has closed under a tool that timed out
                self._loop.call_soon_threadsafe(self._report, progress)

    def invocation(self, checked: Checked) -> Invocation:
        """With arguments of its own, so that a hook which edits them cannot change what was checked."""
        return Invocation(self.call_id, self.tool.name, msgspec.json.decode(checked.text), self.tool, self)

    def question(self, checked: Checked, reason: str = "", kind: Literal["approval", "result"] = "approval") -> Asked:
        """The entry with which the call waits, with these arguments."""
        tool = self.tool
        return Asked(
            self.call_id,
            tool.name,
            checked.text,
            reason,
            tool.version,
            at=time(),
            source=tool.source,
            origin=tool.origin,
            had_deps=self.run.deps is not None,
            kind=kind,
        )

    def _report(self, progress: Progress) -> None:
        if self.run.sink and not self.call_state.result:
            self.run.sink.emit(progress)
