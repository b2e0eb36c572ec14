"""Opening a conversation from a command's options, and taking it through each turn's events and approvals."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import saved_config, storage
from ferrule.cli.loader import make_deps
from ferrule.cli.options import AgentOptions, RunOptions, approvals_of, workspaces
from ferrule.cli.saved_config import SavedConfig
from ferrule.cli.turn import FollowedRun
from ferrule.cli.ui import approval
from ferrule.cli.ui.terminal import Exit, can_ask, hide_what_is_shown
from ferrule.cli.ui.view import CallView, JsonView, TextView, View
from ferrule.cli.waiting import naming_slow_servers
from ferrule.conversation import Conversation, Reply
from ferrule.core.errors import Cancelled, ConfigError, FerruleError, ResumeError
from ferrule.core.events import Pending
from ferrule.core.fold import replay
from ferrule.core.format1 import read_thread
from ferrule.core.messages import Assistant, Call, Media, Text
from ferrule.core.protocols import Model, Request
from ferrule.core.state import State, open_calls
from ferrule.loop.decisions import Approve
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware
from ferrule.loop.prompts import Prompt
from ferrule.loop.run import NoModel
from ferrule.loop.runner import Runner
from ferrule.stores import SQLStore

if TYPE_CHECKING:
    from ferrule.cli.ui.keyboard import Keyboard
    from ferrule.workspace import Mode

EXITS = {"done": Exit.DONE, "paused": Exit.PAUSED, "limit": Exit.LIMIT, "failed": Exit.FAILED}
Start = Callable[..., Awaitable[int]]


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

    def say(self, prompt: Prompt) -> Reply[Any]:
        return self._turn(partial(self.conversation.start, prompt))

    def resume(self, approve: Approve = ()) -> Reply[Any]:
        return self._turn(partial(self.conversation.start_resume, approve=approve))

    def _begin(self) -> None:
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
            while start_again := self._decide([call for call in reply.pending if call.kind == "approval"]):
                reply = run_sync(self._follow(start_again))
            return reply
        except asyncio.CancelledError:  # by a key, or from another process
            raise KeyboardInterrupt from None
        finally:
            if self._reply:  # a failed or cancelled turn has one too, and has cost something
                self.view.finish(self._reply)

    def _decide(self, calls: list[Pending]) -> Start | None:
        """How to go on, unless nothing waits or nobody decides."""
        if not calls:
            return None
        approvals = approvals_of(self.agent)
        if not all(map(approvals.knows, calls)):  # they have waited since an earlier process
            approvals.notice(run_sync(self.agent.registry.open()).tools.values())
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
                    await run.settle()
        if run.was_interrupted and self._reply.status != "done":
            raise asyncio.CancelledError
        return self._reply


class StoredSession(Session):
    """Its thread keeps what it runs with, for a later process."""

    def __init__(
        self, agent: Agent[Any], store: SQLStore, thread: str | None, config: SavedConfig, view: View, may_ask: bool
    ) -> None:
        # Whoever can open the store may go on with any of its threads, as that thread's owner.
        info = run_sync(store.info(thread)) if thread else None
        conversation = agent.conversation(thread, owner=info.owner if info else None)
        super().__init__(agent, conversation, config.files, view, may_ask)
        self.store, self._config = store, config
        self.attached: list[Media] = []  # for the next message, like the next
        self.remarks: list[str] = []

    def send(self, parts: Sequence[str | Media]) -> Reply[Any]:
        """Say it, with all that the model has yet to be told. That is kept if the thread does not take the message."""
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
                run_sync(self.conversation.steer(news))
            except ResumeError:  # no run waits for words
                return self.send(["Go on."])
            self._clear_news()
        return super().resume(approve)

    def _news(self) -> str:
        undone = [workspace.history.news(self.conversation.thread) for workspace in workspaces(self.agent)]
        return "\n\n".join(filter(None, [*undone, *self.remarks]))

    def _clear_news(self) -> None:
        self.remarks = []
        for workspace in workspaces(self.agent):
            workspace.history.clear_news(self.conversation.thread)

    def status(self) -> str:
        """As the store has it now, which another process may have changed."""
        info = run_sync(self.store.info(self.conversation.thread))
        return info.status if info else "new"

    def stored(self) -> State | None:
        """The thread as the store has it, unless nothing has been said."""
        entries = run_sync(read_thread(self.store, self.conversation.thread))
        return replay(entries) if entries else None

    def new_thread(self) -> None:
        self.conversation, self._begun = self.agent.conversation(), False
        self.remarks = []

    def use_model(self, name: str) -> None:
        """Raises `ConfigError`, and then keeps the old one."""
        agent = self.agent.replace(config=name)
        _fetch_if_local(agent.model)
        run_sync(self.agent.model.close())
        self.agent = agent
        self.conversation = agent.conversation(self.conversation.thread, owner=self.conversation.owner)
        self._change(self._config.with_model(name))

    def use_mode(self, mode: "Mode") -> None:
        for workspace in workspaces(self.agent):
            workspace.mode = mode
        self._change(structs.replace(self._config, mode=mode))

    def compact(self) -> int:
        async def summarise() -> int:
            screen = self.view.screen
            screen.doing, screen.detail, screen.draft = "Summarising", "", None
            async with screen.running():
                return await self.conversation.compact(deps=self._deps)

        if self.status() == "new":
            return 0
        if not self._begun:
            self._begin()
        return run_sync(summarise())

    def _begin(self) -> None:
        super()._begin()
        if self.status() != "done" and (state := self.stored()):
            self.view.earlier_calls = {each.call.id: each.call for _, each in open_calls(state)}
        saved_config.save(self.store, self._config, self.conversation.thread)

    def _change(self, config: SavedConfig) -> None:
        self._config = config
        if self.status() != "new":
            saved_config.save(self.store, config, self.conversation.thread)


@contextmanager
def open_session(sources: AgentOptions, settings: RunOptions) -> Iterator[StoredSession]:
    """A session on a stored thread, new or old."""
    if settings.continue_latest and settings.thread:
        raise click.UsageError("Give --continue or --thread, not both.")
    view = JsonView() if settings.json else TextView(settings.verbose, settings.store, bool(settings.max_cost))
    store = storage.open_store(settings.store, existing=settings.continue_latest)
    thread = settings.thread and storage.complete_name(store, settings.thread)
    if settings.continue_latest:
        thread = saved_config.latest_thread(store, sources.workspace)
    if thread and store.info_sync(thread):
        sources = saved_config.restore(store, thread, sources)
    else:
        sources = sources.with_default_workspace()
    with _load_agent(sources, view, settings.verbose) as agent:
        config = SavedConfig.of(replace(sources, model=_choose_model(agent, sources)), settings)
        if settings.max_steps:
            agent.limits = replace(agent.limits, steps=settings.max_steps)
        if settings.max_cost:
            agent.limits = replace(agent.limits, cost=settings.max_cost)
        agent.store = store
        session = StoredSession(agent, store, thread, config, view, can_ask() and not settings.json)
        try:
            yield session
        finally:
            if session.agent is not agent:
                run_sync(session.agent.model.close())


@contextmanager
def open_call_session(sources: AgentOptions, call: Call, verbose: bool, ask: bool) -> Iterator[Session]:
    """An unstored session in which no model is asked: the reply to the first message is `call`."""
    view = CallView()
    sources = sources.with_default_workspace()
    with _load_agent(sources, view, verbose) as loaded:
        middleware = [_ScriptedCall(call), *loaded.middleware]
        agent = loaded.replace(config=model_or_placeholder(loaded), store=None, output=str, middleware=middleware)
        agent.limits = replace(agent.limits, cost=None)  # the placeholder has no price
        approvals_of(agent).typed_by_user = call.id
        # Always the same name, since a workspace remembers by thread what has been read.
        conversation: Conversation[Any] = Conversation(Runner(agent.setup, Journal("tools-call")))
        yield Session(agent, conversation, sources.files, view, ask and can_ask())


class _ScriptedCall(Middleware):
    """Answers in the model's place: with the call, and after that with a word. A child agent keeps its model."""

    def __init__(self, call: Call) -> None:
        self._calls = iter([call])

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        return Assistant((next(self._calls, Text("Done.")),))


def _load_agent(sources: AgentOptions, view: View, verbose: bool) -> Agent[Any]:
    """The agent, with its servers' questions and its changes to files going to the view."""

    async def on_question(question: Any) -> Any:
        from ferrule.cli.ui.elicitation import answer

        async with view.screen.interrupted():
            return await answer(question)

    hide_what_is_shown(verbose=verbose)
    agent = sources.agent(on_question if can_ask() and not isinstance(view, JsonView) else None, for_run=True)
    view.workspaces = workspaces(agent)
    return agent


def model_or_placeholder(agent: Agent[Any]) -> Model:
    """Its model if it has one, whose window and keys still count."""
    try:
        return agent.model
    except ConfigError as error:
        return NoModel(why=error)


def _choose_model(agent: Agent[Any], sources: AgentOptions) -> str | None:
    """See that there is a model. Returns its name, unless it is the agent's own."""
    name = sources.model
    if agent.config is None and not (name := os.environ.get("FERRULE_MODEL", "").strip()):
        _offer_local_model()
        name = "local"
    elif not name and agent.config == sources.settings.model:
        name = sources.settings.model
    _fetch_if_local(agent.model)
    return name


def _fetch_if_local(model: Model) -> None:
    """Now, while its progress bar can have the terminal."""
    if model.name.partition(":")[0] == model.provider == "local":
        from ferrule.models.local.files import locate

        locate(model.name.partition(":")[2] or "default")


def _offer_local_model() -> None:
    from ferrule.models.local import files

    if files.is_downloaded():
        return
    choices = "--model anthropic:NAME, openai:NAME or gemini:NAME, or set FERRULE_MODEL or model in settings.toml"
    if not files.has_extra():
        raise ConfigError(f'No model is set. Pass {choices}. For one that needs no key, first: pip install ".[local]"')
    question = "No model is set. Download one that runs on this machine, with no key (MiniCPM5-2B, 1.6 GB)?"
    if not (can_ask() and click.confirm(question, err=True)):
        raise ConfigError(f"No model is set. Pass {choices}. --model local downloads one that needs no key (1.6 GB).")
    files.locate("default")
