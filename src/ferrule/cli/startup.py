"""Opening a session from a command's options: its thread, its agent, its model and its view."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import click

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import saved_config, storage
from ferrule.cli.agent_options import AgentOptions
from ferrule.cli.agent_parts import approvals_of, workspaces
from ferrule.cli.options import RunOptions
from ferrule.cli.saved_config import SavedConfig
from ferrule.cli.session import Session, StoredSession, download_if_local
from ferrule.cli.ui.terminal import can_ask, hide_what_is_shown
from ferrule.cli.ui.view import CallView, JsonView, TextView, View
from ferrule.config import model_in_environment
from ferrule.conversation import Conversation
from ferrule.core.errors import ConfigError
from ferrule.core.messages import Assistant, Call, Text
from ferrule.core.protocols import Model, Request
from ferrule.loop.journal import Journal
from ferrule.loop.middleware import Middleware
from ferrule.loop.run import NoModel
from ferrule.loop.runner import Runner


@contextmanager
def open_session(sources: AgentOptions, options: RunOptions) -> Iterator[StoredSession]:
    """A session on a stored thread, new or old."""
    if options.continue_latest and options.thread:
        raise click.UsageError("Give --continue or --thread, not both.")
    view = JsonView() if options.json else TextView(options.verbose, options.store, bool(options.max_cost))
    store = storage.open_store(options.store, existing=options.continue_latest)
    thread = options.thread and storage.complete_name(store, options.thread)
    if options.continue_latest:
        thread = saved_config.latest_thread(store, sources.workspace)
    if thread and store.info_sync(thread):
        sources = saved_config.restore(store, thread, sources)
    else:
        sources = sources.with_default_workspace()
    with _load_agent(sources, view, options.verbose) as agent:
        config = SavedConfig.of(replace(sources, model=_choose_model(agent, sources)), options)
        if options.max_steps:
            agent.limits = replace(agent.limits, steps=options.max_steps)
        if options.max_cost:
            agent.limits = replace(agent.limits, cost=options.max_cost)
        agent.store = store
        session = StoredSession(agent, store, thread, config, view, can_ask() and not options.json)
        try:
            yield session
        finally:
            if session.agent is not agent:  # after /model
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
    """Answers in the model's place: with the call, and after that with text. A child agent keeps its model."""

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
    may_ask = can_ask() and not isinstance(view, JsonView)
    agent = sources.agent(on_question if may_ask else None, for_run=True)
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
    if agent.config is None:
        name = model_in_environment()
        if not name:
            _offer_local_model()
            name = "local"
    elif not name and agent.config == sources.settings.model:
        name = sources.settings.model
    download_if_local(agent.model)
    return name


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
