"""Steering and cancelling a thread's run, wherever it is."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from os import urandom

from ferrule.core.errors import ResumeError, ThreadBusy
from ferrule.core.signals import Signal, SignalStore, has_signals
from ferrule.detached.background import under_way
from ferrule.loop.journal import Journal
from ferrule.loop.owners import require_owner

_PAUSE = 0.02  # seconds between tries, while a run is just beginning or ending


async def steer(journal: Journal, owner: str | None, text: str) -> None:
    signal = Signal("steer", urandom(8).hex(), text)
    if has_signals(journal.store):
        is_taken = await _send(journal.store, journal.thread, owner, signal)
    else:
        is_taken = _steer_here(_live_journal(journal, owner), signal)
    if not is_taken:
        raise ResumeError(f"No run is under way on the thread {journal.thread!r}. Say this with ask or start.")


async def cancel(journal: Journal, owner: str | None, close: Callable[[], Awaitable[None]]) -> None:
    """Wait until the run has stopped. `close` ends a thread that nobody holds."""
    store = journal.store
    if not has_signals(store):
        await _stop_writer_here(journal, owner)
        return await close()
    while True:
        await _stop_writer(store, journal, owner)
        head = await store.head(journal.thread)
        if not head.length or head.ending not in (None, "paused"):
            return
        with suppress(ThreadBusy):  # it had died, and another has just carried it on
            return await close()


def _steer_here(journal: Journal, signal: Signal) -> bool:
    """False if the thread has no run that is under way, paused or interrupted."""
    state = journal.state
    is_unfinished = state.ending.status == "paused" if state.ending else bool(state.messages)
    if not (is_unfinished or journal.inbox.is_attached):
        return False
    journal.inbox.receive([signal])
    return True


async def _stop_writer_here(journal: Journal, owner: str | None) -> None:
    run = under_way(journal)
    journal = _live_journal(journal, owner)
    if not journal.is_being_written:
        return
    journal.inbox.receive([_cancellation()])
    if run:
        await run.ended()
    while journal.is_being_written:
        await asyncio.sleep(_PAUSE)


async def _stop_writer(store: SignalStore, journal: Journal, owner: str | None) -> None:
    run = under_way(journal)
    if not await _send(store, journal.thread, owner, _cancellation()):
        return
    if run:
        return await run.ended()
    head = await store.head(journal.thread)
    writer = head.writer
    while writer and head.writer == writer:
        head = await store.head(journal.thread, unless=head)


def _cancellation() -> Signal:
    return Signal("cancel", urandom(8).hex())


async def _send(store: SignalStore, thread: str, owner: str | None, signal: Signal) -> bool:
    """False if the thread has no run to take it."""
    while not await store.signal(thread, owner, signal):
        head = await store.head(thread)
        if head.length:
            require_owner(thread, head.owner, owner)
        if not head.writer:
            return False
        await asyncio.sleep(_PAUSE)
    return True


def _live_journal(journal: Journal, owner: str | None) -> Journal:
    """The journal that this process's run of the thread writes."""
    if run := under_way(journal):
        require_owner(journal.thread, run.owner, owner)
        return run.feed.journal
    return journal
