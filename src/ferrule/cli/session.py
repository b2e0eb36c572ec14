"""Opening a conversation from a command's options, and taking it through each turn's events and approvals."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import click

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import saved_config, storage
from ferrule.cli.loader import make_deps
from ferrule.cli.options import AgentOptions, RunOptions, workspaces
from ferrule.cli.ui.approval import Approver
from ferrule.cli.ui.terminal import Exit, can_ask, hide_tracebacks
from ferrule.cli.ui.view import CallView, JsonView, TextView, View
from ferrule.conversation import Conversation, Reply
from ferrule.core.errors import Cancelled, ConfigError, FerruleError
from ferrule.core.fold import replay
from ferrule.core.format1 import read_thread
from ferrule.core.messages import Assistant, Call, Text
from ferrule.core.protocols import Model, Request
from ferrule.core.state import State
from ferrule.loop.inputs import Approve, Prompt
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware
from ferrule.loop.run import NoModel
from ferrule.loop.stream import Stream
from ferrule.stores import SQLStore

EXITS = {"done": Exit.DONE, "paused": Exit.PAUSED, "limit": Exit.LIMIT, "failed": Exit.FAILED}


class Session:
    """With no `approver`, a call that needs approval ends the turn as paused. Ctrl-C ends it as cancelled."""

    def __init__(
        self, agent: Agent[Any], thread: str | None, files: Sequence[str], view: View, approver: Approver | None
    ) -> None:
        self.agent = agent
        # Whoever can open the store may go on with any of its threads, as that thread's owner.
        info = run_sync(agent.store.info(thread)) if thread and isinstance(agent.store, SQLStore) else None
        self.conversation = agent.conversation(thread, owner=info.owner if info else None)
        self.view = view
        self.approver = approver
        self.on_first_turn: Callable[[str], None] = lambda thread: None
        self._files = files
        self._deps: Any = None
        self._begun = False
        self._reply: Reply[Any] | None = None

    def new_thread(self) -> None:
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
            with self.view.screen.capturing_prints():
                self._deps = run_sync(make_deps(self._files, self.conversation.thread))
            self.on_first_turn(self.conversation.thread)
            self._begun = True
        self._reply = None
        self.view.begin()
        try:
            reply = run_sync(self._watch(start(deps=self._deps)))
            with suppress(EOFError):
                while self.approver and (asks := [call for call in reply.pending if call.kind == "approval"]):
                    approve, deny = self.approver.decide(asks)
                    stream = self.conversation.stream_resume(approve=approve, deny=deny)
                    reply = run_sync(self._watch(stream))
            return reply
        finally:
            if self._reply:  # a failed or cancelled turn has one too, and has cost something
                self.view.finish(self._reply)

    async def _watch(self, stream: Stream[Reply[Any]]) -> Reply[Any]:
        async with self.view.screen.running():
            try:
                with self.view.screen.capturing_prints(), suppress(asyncio.CancelledError):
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


@contextmanager
def open_session(sources: AgentOptions, settings: RunOptions) -> Iterator[Session]:
    """A session on a stored thread, new or old."""
    if settings.continue_latest and settings.thread:
        raise click.UsageError("Give --continue or --thread, not both.")
    view = JsonView() if settings.json else TextView(settings.verbose, settings.store)
    store = storage.open_store(settings.store, existing=settings.continue_latest)
    thread = saved_config.latest_thread(store, sources.workspace) if settings.continue_latest else settings.thread
    entries = run_sync(store.read(thread)) if thread else []
    if thread and entries:
        sources = saved_config.restore(store, thread, entries, sources)
    else:
        sources = sources.with_default_workspace()
    with _load_agent(sources, view, settings.verbose) as agent:
        sources = replace(sources, model=_choose_model(agent, sources))
        if settings.max_steps:
            agent.limits = replace(agent.limits, steps=settings.max_steps)
        if settings.max_cost:
            agent.limits = replace(agent.limits, cost=settings.max_cost)
        agent.store = store
        session = Session(agent, thread, sources.files, view, None if settings.json else _approver(agent))
        session.on_first_turn = partial(saved_config.save, store, saved_config.SavedConfig.of(sources, settings))
        yield session


@contextmanager
def open_call_session(sources: AgentOptions, call: Call, verbose: bool, ask: bool) -> Iterator[Session]:
    """An unstored session in which no model is asked: the reply to the first message is `call`."""
    view = CallView()
    with _load_agent(sources.with_default_workspace(), view, verbose) as loaded:
        middleware = [_ScriptedCall(call), *loaded.middleware]
        agent = loaded.replace(config=model_or_placeholder(loaded), store=None, output=str, middleware=middleware)
        agent.limits = replace(agent.limits, cost=None)  # the placeholder has no price
        session = Session(agent, None, sources.files, view, _approver(agent) if ask else None)
        # Always the same name, since a workspace remembers by thread what has been read.
        session.conversation = Conversation(agent.setup, Journal("tools-call"))
        yield session


class _ScriptedCall(Middleware):
    """Answers in the model's place: with the call, and after that with a word. A child agent keeps its model."""

    def __init__(self, call: Call) -> None:
        self._calls = iter([call])

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        return Assistant((next(self._calls, Text("Done.")),))


def _approver(agent: Agent[Any]) -> Approver | None:
    if not can_ask():
        return None
    return Approver(unconfined=any(workspace.unconfined for workspace in workspaces(agent)))


def _load_agent(sources: AgentOptions, view: View, verbose: bool) -> Agent[Any]:
    """The agent, with its servers' questions and its changes to files going to the view."""

    async def on_question(question: Any) -> Any:
        from ferrule.cli.ui.elicitation import answer

        async with view.screen.interrupted():
            return await answer(question)

    if not verbose:
        hide_tracebacks()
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
    if agent.model.name.partition(":")[0] == agent.model.provider == "local":
        from ferrule.models.local.files import locate

        locate(agent.model.name.partition(":")[2] or "default")  # now, while its progress bar can have the terminal
    return name


def _offer_local_model() -> None:
    from ferrule.models.local import files

    if files.is_downloaded():
        return
    choices = "--model anthropic:NAME, openai:NAME or gemini:NAME, or set FERRULE_MODEL"
    if not files.has_extra():
        raise ConfigError(f'No model is set. Pass {choices}. For one that needs no key, first: pip install ".[local]"')
    question = "No model is set. Download one that runs on this machine, with no key (MiniCPM5-2B, 1.6 GB)?"
    if not (can_ask() and click.confirm(question, err=True)):
        raise ConfigError(f"No model is set. Pass {choices}. --model local downloads one that needs no key (1.6 GB).")
    files.locate("default")
