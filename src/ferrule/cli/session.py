"""Taking a conversation through each turn's events and approvals."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import saved_config, storage
from ferrule.cli.agent_parts import approvals_of, listing_of, naming_slow_servers, workspaces
from ferrule.cli.loader import make_deps
from ferrule.cli.saved_config import SavedConfig
from ferrule.cli.turn import FollowedRun
from ferrule.cli.ui import approval
from ferrule.cli.ui.view import View
from ferrule.conversation import Conversation, Reply
from ferrule.core.errors import Cancelled, FerruleError, ResumeError
from ferrule.core.events import Pending
from ferrule.core.fold import replay
from ferrule.core.messages import Media
from ferrule.core.protocols import Model
from ferrule.core.state import State, open_calls
from ferrule.loop.decisions import Approve
from ferrule.loop.prompts import Prompt
from ferrule.stores import SQLStore

if TYPE_CHECKING:
    from ferrule.cli.ui.keyboard import Keyboard
    from ferrule.workspace import Mode

Start = Callable[..., Awaitable[int]]  # `Conversation.start` or `start_resume`, with all but `deps` given


class Session:
    """Unless it `may_ask`, a call that needs approval ends the turn as paused. Ctrl-C ends it as cancelled."""

    def __init__(
        self, agent: Agent[Any], conversation: Conversation[Any], files: Sequence[str], view: View, may_ask: bool
    ) -> None:
        self.agent, self.conversation, self.view = agent, conversation, view
        self._files, self._may_ask = files, may_ask
        self._keyboard: Keyboard | None = None
        self._must_wait: Callable[[str], bool] = bool
        self._deps: Any = None
        self._begun = False
        self._reply: Reply[Any] | None = None

    def listen(self, keyboard: "Keyboard", must_wait: Callable[[str], bool]) -> None:
        """Let the user interrupt and steer. A line that `must_wait` is held until the turn ends."""
        self._keyboard, self._must_wait = keyboard, must_wait
        self.view.in_chat = True

    def ask(self, prompt: Prompt) -> Reply[Any]:
        return self._turn(partial(self.conversation.start, prompt))

    def resume(self, approve: Approve = ()) -> Reply[Any]:
        return self._turn(partial(self.conversation.start_resume, approve=approve))

    def _begin(self) -> None:
        """Once for each thread, before its first turn here."""
        with self.view.screen.capturing_prints():
            self._deps = run_sync(make_deps(self._files, self.conversation.thread))
        self._begun = True

    def _turn(self, start: Start) -> Reply[Any]:
        if not self._begun:
            self._begin()
        self._reply = None
        self.view.begin()
        try:
            reply = run_sync(self._follow(start))
            while start_again := self._decide(reply.pending):
                reply = run_sync(self._follow(start_again))
            return reply
        except asyncio.CancelledError:  # by a key, or from another process
            raise KeyboardInterrupt from None
        finally:
            if self._reply:  # a failed or cancelled turn has one too, and has cost something
                self.view.finish(self._reply)

    def _decide(self, pending: list[Pending]) -> Start | None:
        """How to go on, unless no call waits for approval or nobody decides."""
        calls = [call for call in pending if call.kind == "approval"]
        if not calls:
            return None
        approvals = approvals_of(self.agent)
        if not all(map(approvals.knows, calls)):  # they have waited since an earlier process
            approvals.notice(listing_of(self.agent).tools.values())
        if not self._may_ask:
            covered = [call.id for call in calls if approvals.covers(call)]
            return partial(self.conversation.start_resume, approve=covered) if covered else None
        with suppress(EOFError):
            approve, deny = approval.decide(calls, approvals)
            return partial(self.conversation.start_resume, approve=approve, deny=deny)
        return None

    async def _follow(self, start: Start) -> Reply[Any]:
        screen, keyboard = self.view.screen, self._keyboard

        def on_line(line: str) -> None:
            if self._must_wait(line):
                screen.held.append(line)
            else:
                run.steer(line)

        screen.draft = (lambda: keyboard.draft) if keyboard else None
        async with screen.running():
            with screen.capturing_prints(), naming_slow_servers(self.agent):
                run = FollowedRun(self.conversation, self.view, partial(start, deps=self._deps))
                try:
                    with keyboard.listening(on_line, run.interrupt) if keyboard else nullcontext():
                        self._reply = await run.reply()
                        if keyboard and self._reply.pending:
                            await keyboard.pause()
                except FerruleError as error:
                    self._reply = error.reply
                    if isinstance(error, Cancelled):
                        raise asyncio.CancelledError from None
                    raise
                finally:
                    await run.drain()
        if run.was_interrupted and self._reply.status != "done":
            raise asyncio.CancelledError
        return self._reply


class StoredSession(Session):
    """Its thread keeps what it runs with, for a later process."""

    def __init__(
        self, agent: Agent[Any], store: SQLStore, thread: str | None, config: SavedConfig, view: View, may_ask: bool
    ) -> None:
        # Whoever can open the store may go on with any of its threads, as that thread's owner.
        info = store.info_sync(thread) if thread else None
        conversation = agent.conversation(thread, owner=info.owner if info else None)
        super().__init__(agent, conversation, config.files, view, may_ask)
        self.store, self._config = store, config
        self.attached: list[Media] = []  # to send with the next message
        self.remarks: list[str] = []  # to add to its text

    def send(self, parts: Sequence[str | Media]) -> Reply[Any]:
        """Ask, adding the waiting attachments and news. They go on waiting if the thread refuses the message."""
        parts = [*self.attached, *parts]
        if news := self._news():
            last = max(index for index, part in enumerate(parts) if isinstance(part, str))
            parts[last] = f"{parts[last]}\n\n{news}"

        async def start(deps: Any) -> int:
            position = await self.conversation.start(parts, deps=deps)
            self.attached = []
            if news:
                self._clear_news()
            return position

        return self._turn(start)

    def resume(self, approve: Approve = ()) -> Reply[Any]:
        """The model must not go on as if changes that were undone meanwhile were still there."""
        if (news := self._news()) and self.status() not in ("new", "done"):
            try:
                self.conversation.steer_sync(news)
            except ResumeError:  # the run has ended, so the news needs a turn of its own
                return self.send(["Go on."])
            self._clear_news()
        return super().resume(approve)

    def _news(self) -> str:
        """What the user has undone or stopped since the model last heard from them."""
        undone = [workspace.history.news(self.conversation.thread) for workspace in workspaces(self.agent)]
        return "\n\n".join(filter(None, [*undone, *self.remarks]))

    def _clear_news(self) -> None:
        self.remarks = []
        for workspace in workspaces(self.agent):
            workspace.history.clear_news(self.conversation.thread)

    def status(self) -> str:
        """As the store has it now, which another process may have changed."""
        info = self.store.info_sync(self.conversation.thread)
        return info.status if info else "new"

    def stored_state(self) -> State | None:
        """`None` for a new thread."""
        entries = storage.read_thread(self.store, self.conversation.thread)
        return replay(entries) if entries else None

    def new_thread(self) -> None:
        self.conversation = self.agent.conversation()
        self._begun = False
        self.remarks = []

    def use_model(self, name: str) -> None:
        """Raises `ConfigError`, and then keeps the old one."""
        agent = self.agent.replace(config=name)
        download_if_local(agent.model)
        run_sync(self.agent.model.close())
        self.agent = agent
        self.conversation = agent.conversation(self.conversation.thread, owner=self.conversation.owner)
        self._set_config(self._config.with_model(name))

    def use_mode(self, mode: "Mode") -> None:
        for workspace in workspaces(self.agent):
            workspace.mode = mode
        self._set_config(structs.replace(self._config, mode=mode))

    def compact(self) -> int:
        async def summarise() -> int:
            screen = self.view.screen
            screen.activity, screen.detail = "Summarising", ""
            screen.draft = None
            async with screen.running():
                return await self.conversation.compact(deps=self._deps)

        if self.status() == "new":
            return 0
        if not self._begun:
            self._begin()
        return run_sync(summarise())

    def _begin(self) -> None:
        super()._begin()
        if self.status() != "done" and (state := self.stored_state()):
            self.view.earlier_calls = {each.call.id: each.call for _, each in open_calls(state)}
        saved_config.save(self.store, self._config, self.conversation.thread)

    def _set_config(self, config: SavedConfig) -> None:
        self._config = config
        if self.status() != "new":
            saved_config.save(self.store, config, self.conversation.thread)


def download_if_local(model: Model) -> None:
    """Before the run, while its progress bar can have the terminal."""
    prefix, _, name = model.name.partition(":")
    if prefix == "local" and model.provider == "local":
        from ferrule.models.local.files import locate

        locate(name or "default")
