"""One conversation's detached runs: starting them, waiting for them, and carrying on those that have died."""

import asyncio
from time import time
from typing import Any, Generic

from ferrule.core.entries import Detached
from ferrule.core.errors import ResumeError, ThreadBusy
from ferrule.core.positions import Cursor, position_before
from ferrule.detached.background import BackgroundRun
from ferrule.detached.watching import Watcher
from ferrule.loop.journal import Journal
from ferrule.loop.prompts import Prompt
from ferrule.loop.run import Run
from ferrule.loop.run_result import raise_if_failed
from ferrule.loop.runner import Begin, Begun, MakeReply, R, Runner

_PAUSE = 0.02  # seconds for whoever has just taken the thread to store what for


class DetachedRuns(Generic[R]):
    def __init__(self, runner: Runner, make_reply: MakeReply[R]) -> None:
        self._runner, self._make_reply = runner, make_reply
        self._latest: BackgroundRun | None = None  # that was started here

    async def start_turn(self, prompt: Prompt, request_id: str | None, deps: Any) -> int:
        """If another is carrying out this very request, the position is that of its turn."""
        begin = self._runner.asking(prompt, request_id)
        while True:
            try:
                return await self.start(begin, deps, is_turn=True)
            except ThreadBusy:
                if not request_id:
                    raise
                await self._runner.load()
                state = self._runner.journal.state
                if state.request and state.request.request_id == request_id:
                    return position_before(state.turn_start)
                if state.messages and not state.ending:
                    raise
                await asyncio.sleep(_PAUSE)

    async def start(self, begin: Begin, deps: Any, *, is_turn: bool = False) -> int:
        """Returns the position from which to watch the run, once it is sure to go on."""
        runner = self._runner

        async def begin_detached(run: Run) -> Begun:
            background.feed.open()
            run.is_detached = True
            begun = await begin(run)
            state = begun.state if isinstance(begun, Journal) else run.state
            background.position = position_before(state.turn_start if is_turn else run.journal.saved)
            if isinstance(begun, Journal):
                background.repeats_earlier_turn = begun is not run.journal
            else:
                had_tools = not run.first_setup.registry.is_empty
                run.record(Detached(run.first_setup.name, run.deps is not None, had_tools, at=time()))
            return begun

        async def work(background: BackgroundRun) -> R:
            runner.journal = background.feed.journal  # which a `load` may have replaced since
            return await runner.run(begin_detached, deps, self._make_reply, background.feed)

        background = BackgroundRun(runner.journal, runner.owner, runner.setup().model.secrets, work)
        await background.accepted()
        self._latest = background
        return background.position

    def watcher(self, cursor: Cursor | None, deps: Any) -> Watcher:
        if deps is not None:
            self._runner.deps = deps
        return Watcher(self._runner.journal, self._runner.owner, self._carry_on, cursor)

    async def wait(self, deps: Any) -> R:
        runner = self._runner
        if (own := self._latest) and own.repeats_earlier_turn:
            await own.ended()
            if runner.journal.length == own.final_length:  # nothing has been run or loaded here since
                return own.task.result()  # type: ignore[no-any-return]
        async for _ in self.watcher(None, deps).batches():
            pass
        own = self._latest
        if own and not own.task.done():
            await own.ended()
        known = runner.journal.length
        await runner.load()
        journal = runner.journal
        if own and journal.length == known == own.final_length and not own.task.cancelled():
            return own.task.result()  # type: ignore[no-any-return]
        if not journal.length:
            raise ResumeError(f"There is no thread {journal.thread!r} to wait for.")
        reply, dead = self._make_reply(journal, runner.offline_setup()), journal.state.detached
        raise_if_failed(reply, "Pass its deps to go on." if dead and self._lacks_deps(dead) else "Resume it to go on.")
        return reply

    async def _carry_on(self, dead: Detached, is_cancelled: bool) -> bool:
        """False if this agent is not like the one that had the run."""
        if is_cancelled:
            await self._runner.close(dead)
            return True
        setup = self._runner.offline_setup()
        if setup.name != dead.agent or self._lacks_deps(dead) or (dead.had_tools and setup.registry.is_empty):
            return False
        await self.start(_unless_finished, None)
        return True

    def _lacks_deps(self, dead: Detached) -> bool:
        return dead.had_deps and self._runner.deps is None


async def _unless_finished(run: Run) -> Begun:
    """Another process may have carried the run on meanwhile."""
    return [] if run.state.detached else run.journal
