"""Carrying out an agent's runs as Temporal activities.

An activity holds a thread until its run ends or pauses. It may be started any number of times, on any worker:
the journal says what is left to do, and the store's lease keeps all but one out.
"""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from time import time
from typing import Any, TypeVar

import temporalio.client
import temporalio.worker
from msgspec.structs import replace
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from ferrule._runtime.futures import awaited
from ferrule._runtime.thread_pool import in_thread
from ferrule.agent import Agent
from ferrule.core.entries import Finished
from ferrule.core.errors import ConfigError, StoreError
from ferrule.core.secrets import redact_error
from ferrule.core.text import clip
from ferrule.loop.driver import drive
from ferrule.loop.recording import record_cancellation
from ferrule.loop.run import Run
from ferrule.loop.stored_journal import StoredJournal
from ferrule.stores.schema import Unstorable
from ferrule.temporal.activity import ActivityAttempt
from ferrule.temporal.client import TemporalError, queue_of, store_of
from ferrule.temporal.workflow import ADVANCE, CLOSE, ThreadWorkflow
from ferrule.tools.serialization import describe

Deps = TypeVar("Deps")

_HEARTBEAT_SECONDS = 2.0  # at most; the answer to one is what brings word of a cancellation


class Worker:
    """Serves one agent. `deps` makes a run's dependencies from its thread's name, and may be async.

    `runs` is how many it carries out at once. When it is stopped, it hands each run to another worker
    at the next model request; after `grace` seconds it gives up on the calls that are still running.
    """

    def __init__(
        self,
        agent: Agent[Any, Deps],
        temporal: temporalio.client.Client,
        *,
        deps: Callable[[str], Deps | Awaitable[Deps]] | None = None,
        queue: str | None = None,
        runs: int = 100,
        grace: float = 30,
    ) -> None:
        if runs < 1 or not grace >= 0:
            raise ConfigError("A worker needs runs of at least 1, and a grace of at least 0.")
        if deps is not None and not callable(deps):
            raise ConfigError("A worker's deps is a function from a thread's name to the dependencies.")
        self.queue = queue_of(agent, queue)
        self._agent, self._store, self._deps = agent, store_of(agent), deps
        self._temporal, self._runs, self._grace = temporal, runs, grace

    async def run(self, stop: asyncio.Event | None = None, ready: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop` is set or the task is cancelled. `ready` is called once all is found in order."""
        self._agent.setup()  # a missing model or store must stop this worker, not each run that it takes
        await self._store.threads(0)
        worker = temporalio.worker.Worker(
            self._temporal,
            task_queue=self.queue,
            workflows=[ThreadWorkflow],
            activities=[self._advance, self._close],
            max_concurrent_activities=self._runs,
            max_cached_workflows=0,  # a cached workflow would wait ten seconds for a worker that has died
            max_heartbeat_throttle_interval=timedelta(seconds=min(_HEARTBEAT_SECONDS, self._store.lease / 3)),
            graceful_shutdown_timeout=timedelta(seconds=self._grace),
        )
        try:
            await self._temporal.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=self._temporal.namespace)
            )
            async with worker:
                ready()
                await (stop or asyncio.Event()).wait()
        except (RPCError, RuntimeError) as error:
            raise TemporalError(f"The worker cannot serve {self.queue}: {error}") from error

    @activity.defn(name=ADVANCE)
    async def _advance(self, thread: str, position: int) -> str:
        try:
            return await ActivityAttempt(StoredJournal(thread, self._store)).perform(partial(self._go_on, position))
        except Unstorable as error:  # each retry would pay for the same message again
            return await ActivityAttempt(StoredJournal(thread, self._store)).perform(partial(_fail, str(error)))

    @activity.defn(name=CLOSE)
    async def _close(self, thread: str) -> str:
        return await ActivityAttempt(StoredJournal(thread, self._store)).perform(self._close_calls)

    async def _go_on(self, position: int, attempt: ActivityAttempt) -> None:
        journal = attempt.journal
        # An ending elsewhere than at `position` is this request's own, whose report was lost, or an older one
        # after which the client never saved its input. Going on from it would grant a fresh allowance unasked.
        if not journal.length or (journal.state.ending and journal.length != position):
            return
        setup = self._agent.setup()
        try:
            deps = await awaited(await in_thread(self._deps, journal.thread)) if self._deps else None
            run = Run(replace(setup, middleware=[attempt, *setup.middleware]), journal, deps, attempt.feed)
        except Exception as error:
            reason = redact_error(describe(error), setup.model.secrets)
            return await _fail(f"The worker could not set the run up. {reason}", attempt)
        run.seconds_spent = attempt.start_clock()
        try:
            await drive(run)
        except Exception as error:
            if isinstance(error, StoreError) or not journal.state.ending:
                raise

    async def _close_calls(self, attempt: ActivityAttempt) -> None:
        record_cancellation(Run(self._agent.setup(), attempt.journal))


async def _fail(reason: str, attempt: ActivityAttempt) -> None:
    attempt.journal.append(Finished("failed", clip(reason, 500), time()))
