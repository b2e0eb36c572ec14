"""From a command's options to a session."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import click

from ferrule._runtime.sync_bridge import run_sync
from ferrule.agent import Agent
from ferrule.cli import data, saved_config
from ferrule.cli.options import Sources, or_here, workspaces
from ferrule.cli.session import Session
from ferrule.cli.settings import Settings
from ferrule.cli.ui.approval import Approver, can_ask
from ferrule.cli.ui.terminal import hide_tracebacks
from ferrule.cli.ui.view import JsonView, TextView, View
from ferrule.core.errors import ConfigError


@contextmanager
def open_session(sources: Sources, settings: Settings) -> Iterator[Session]:
    """A session on a stored thread, new or old."""
    if settings.go_on and settings.thread:
        raise click.UsageError("Give --continue or --thread, not both.")
    view = JsonView() if settings.json else TextView(settings.verbose, settings.store)
    store = data.open_store(settings.store, existing=settings.go_on)
    thread = saved_config.latest(store, sources.workspace) if settings.go_on else settings.thread
    entries = run_sync(store.read(thread)) if thread else []
    sources = saved_config.restore(store, thread, entries, sources) if thread and entries else or_here(sources)
    with load_agent(sources, view, settings.verbose) as agent:
        sources = replace(sources, model=_settle_model(agent, sources))
        limits: Any = {"steps": settings.max_steps, "cost": settings.max_cost}
        agent.limits = replace(agent.limits, **{name: value for name, value in limits.items() if value})
        agent.store = store
        session = Session(agent, thread, sources.files, view, Approver() if can_ask() and not settings.json else None)
        session.on_first_turn = partial(saved_config.remember, store, saved_config.Recipe.of(sources, settings))
        yield session


def load_agent(sources: Sources, view: View, verbose: bool) -> Agent[Any]:
    """The agent, with its servers' questions and its changes to files going to the view."""

    async def on_question(question: Any) -> Any:
        from ferrule.cli.ui.elicitation import answer

        async with view.screen.interrupted():
            return await answer(question)

    if not verbose:
        hide_tracebacks()
    agent = sources.agent(on_question if can_ask() and not isinstance(view, JsonView) else None)
    view.workspaces = workspaces(agent)
    return agent


def _settle_model(agent: Agent[Any], sources: Sources) -> str | None:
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
