"""Taking a conversation through a turn: its events, its approvals and its ending."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli.loader import make_deps
from ferrule.cli.ui.approval import Approver
from ferrule.cli.ui.terminal import Exit
from ferrule.cli.ui.view import View
from ferrule.conversation import Reply
from ferrule.core.errors import Cancelled, FerruleError
from ferrule.core.fold import replay
from ferrule.core.format1 import read_thread
from ferrule.core.state import State
from ferrule.loop.inputs import Approve, Prompt
from ferrule.loop.stream import Stream

EXITS = {"done": Exit.DONE, "paused": Exit.PAUSED, "limit": Exit.LIMIT, "failed": Exit.FAILED}


class Session:
    """With no `approver`, a call that needs approval ends the turn as paused. Ctrl-C ends it as cancelled."""

    def __init__(
        self, agent: Agent[Any], thread: str | None, files: Sequence[str], view: View, approver: Approver | None
    ) -> None:
        self.agent = agent
        self.conversation = agent.conversation(thread)
        self.view = view
        self.approver = approver
        self.on_first_turn: Callable[[str], None] = lambda thread: None
        self._files = files
        self._deps: Any = None
        self._begun = False
        self._reply: Reply[Any] | None = None

    def start_afresh(self) -> None:
        self.conversation, self._begun = self.agent.conversation(), False

    def stored(self) -> State | None:
        """The thread as the store has it, unless nothing has been said."""
        entries = self.agent.store and run_sync(read_thread(self.agent.store, self.conversation.thread))
        return replay(entries) if entries else None

    def say(self, prompt: Prompt) -> Reply[Any]:
        return self._turn(partial(self.conversation.stream, prompt))

    def resume(self, approve: Approve = ()) -> Reply[Any]:
        return self._turn(partial(self.conversation.stream_resume, approve=approve))

    def _turn(self, start: Callable[..., Stream[Reply[Any]]]) -> Reply[Any]:
        if not self._begun:
            with self.view.screen.taking_prints():
                self._deps = run_sync(make_deps(self._files, self.conversation.thread))
            self.on_first_turn(self.conversation.thread)
            self._begun = True
        self._reply = None
        self.view.begin()
        try:
            reply = run_sync(self._watch(start(deps=self._deps)))
            with suppress(EOFError):
                while reply.status == "paused" and self.approver:
                    approve, deny = self.approver.decide(reply.pending)
                    stream = self.conversation.stream_resume(approve=approve, deny=deny)
                    reply = run_sync(self._watch(stream))
            return reply
        finally:
            if self._reply:  # a failed or cancelled turn has one too, and has cost something
                self.view.finish(self._reply)

    async def _watch(self, stream: Stream[Reply[Any]]) -> Reply[Any]:
        async with self.view.screen.running():
            try:
                with self.view.screen.taking_prints(), suppress(asyncio.CancelledError):
                    async with stream:
                        await self._relay(stream)
                await self._relay(stream)  # after Ctrl-C, what became of the calls that were under way
                self._reply = await stream.reply()
                return self._reply
            except FerruleError as error:
                self._reply = error.reply
                if isinstance(error, Cancelled):
                    raise asyncio.CancelledError from None
                raise

    async def _relay(self, stream: Stream[Reply[Any]]) -> None:
        async for event in stream:
            self.view.show(event, self.conversation.thread)
