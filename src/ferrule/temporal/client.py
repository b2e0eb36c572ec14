"""Starting, approving and cancelling the runs that workers carry out."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from time import time
from typing import Any, Generic

import temporalio.client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ferrule.agent import Agent
from ferrule.conversation import Conversation, Out, Reply, failure_of
from ferrule.core.entries import Detached
from ferrule.core.errors import ConfigError, FerruleError, ResumeError
from ferrule.loop.inputs import (
    Approve,
    Deny,
    Prompt,
    Results,
    accept_prompt,
    decide,
    record_cancellation,
    require_owner,
    take_up,
    user_message,
)
from ferrule.loop.journal import Journal
from ferrule.loop.run import NoModel, Run, Setup
from ferrule.stores import SQLStore
from ferrule.temporal.workflow import ThreadWorkflow

_RPC_TIMEOUT = timedelta(seconds=30)
_FIRST_POLL, _SLOWEST_POLL = 0.05, 1.0  # seconds between looks for a pause


class TemporalError(FerruleError):
    """Temporal could not be reached, or refused a request."""


async def connect(address: str | None = None, namespace: str | None = None) -> temporalio.client.Client:
    """Reach Temporal. What is not given comes from its own settings, such as TEMPORAL_ADDRESS and TEMPORAL_API_KEY."""
    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address or settings.get("target_host") or "localhost:7233"
    settings["namespace"] = namespace or settings.get("namespace") or "default"
    try:
        return await temporalio.client.Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise TemporalError(f"Temporal at {settings['target_host']} cannot be reached: {error}") from None


def queue_of(agent: Agent[Any], queue: str | None) -> str:
    return queue or f"ferrule-{agent.name}"


def store_of(agent: Agent[Any]) -> SQLStore:
    if not isinstance(agent.store, SQLStore):
        raise ConfigError(f"{agent.name} needs a store that its workers share: Agent(…, store=PostgresStore(dsn)).")
    return agent.store


class Client(Generic[Out]):
    """It uses only the agent's name, store and output type, so `Agent(name, store=…)` will do.

    Prompts and decisions go straight into the store; Temporal is only told that there is work.
    """

    def __init__(self, agent: Agent[Out], temporal: temporalio.client.Client, *, queue: str | None = None) -> None:
        self._agent, self._temporal = agent, temporal
        self._store, self._queue = store_of(agent), queue_of(agent, queue)

    async def start(
        self, prompt: Prompt, *, thread: str | None = None, owner: str | None = None, request_id: str | None = None
    ) -> str:
        """Like `agent.ask`, but it returns the thread's name as soon as the run is sure to happen."""
        thread, message = self._agent.thread_for(thread, owner, request_id), user_message(prompt, request_id)
        async with self._holding(thread, owner) as run:
            if not await accept_prompt(run, message):
                await self._submit(run.journal)
        return thread

    async def resume(
        self,
        thread: str,
        *,
        approve: Approve = (),
        deny: Deny = (),
        results: Results | None = None,
        owner: str | None = None,
    ) -> None:
        """Like `agent.resume`, without waiting."""
        async with self._holding(thread, owner) as run:
            decide(run.journal, approve, deny, results, secrets=run.secrets)
            await self._submit(run.journal)

    async def approve(self, thread: str, calls: Approve, *, owner: str | None = None) -> None:
        await self.resume(thread, approve=calls, owner=owner)

    async def deny(self, thread: str, calls: Deny, *, owner: str | None = None) -> None:
        await self.resume(thread, deny=calls, owner=owner)

    async def wait(self, thread: str, *, owner: str | None = None) -> Reply[Out]:
        """Wait for an answer, a pause or a limit. Raises `RunFailed` or `Cancelled`, with the reply on it."""
        await self._require_owner(thread, owner)
        journal = Journal(thread, self._store)
        while True:
            over = await self._end_or_pause(thread)
            await journal.load()
            if journal.state.ending or (over and not await self._is_open(thread)):
                return self._reply(journal, owner)

    async def cancel(self, thread: str, *, owner: str | None = None) -> None:
        """Stop the thread's run, if it is running or paused, and wait until its open calls are closed."""
        if not await self._require_owner(thread, owner):
            raise ResumeError(f"There is no thread {thread!r}.")
        with _as_temporal_errors():
            await self._handle(thread).cancel(rpc_timeout=_RPC_TIMEOUT)
        await self._end(thread)
        # No worker closes a thread whose workflow was terminated, or that was paused outside Temporal.
        if (info := await self._store.info(thread)) and info.status in ("paused", "interrupted"):
            async with self._holding(thread, owner) as run:
                if not await self._is_open(thread):  # else a new turn has begun meanwhile
                    record_cancellation(run)
                    await run.journal.save()

    async def _require_owner(self, thread: str, owner: str | None) -> bool:
        """False if there is no such thread."""
        if info := await self._store.info(thread):
            require_owner(thread, info.owner, owner)
        return info is not None

    @asynccontextmanager
    async def _holding(self, thread: str, owner: str | None) -> AsyncIterator[Run]:
        journal = Journal(self._agent.conversation(thread, owner=owner).thread, self._store)
        await self._require_owner(thread, owner)
        async with journal.writing():
            take_up(journal, owner)
            yield Run(self._setup(), journal)

    async def _submit(self, journal: Journal) -> None:
        """Signal first and save after, holding the thread throughout, so that no input is stored but never run."""
        journal.append(Detached(self._agent.name, on_workers=True, at=time()))
        with _as_temporal_errors(missing_ok=False):
            await self._temporal.start_workflow(
                ThreadWorkflow.run,
                args=[journal.thread, float(self._store.lease), None],
                id=self._handle(journal.thread).id,
                task_queue=self._queue,
                start_signal="wake",
                start_signal_args=[journal.length],
                rpc_timeout=_RPC_TIMEOUT,
            )
        await journal.save()

    async def _end_or_pause(self, thread: str) -> bool:
        """True if the workflow ended. Only the store knows of a pause."""
        end, seconds = asyncio.create_task(self._end(thread)), _FIRST_POLL
        try:
            while not (await asyncio.wait([end], timeout=seconds))[0]:
                if (info := await self._store.info(thread)) and info.status == "paused":
                    return False
                seconds = min(seconds * 1.5, _SLOWEST_POLL)
            end.result()
            return True
        finally:
            end.cancel()

    async def _end(self, thread: str) -> None:
        with _as_temporal_errors():
            try:
                await self._handle(thread).result()
            except temporalio.client.WorkflowFailureError:
                return  # an operator has terminated it; the journal says how far it got

    async def _is_open(self, thread: str) -> bool:
        with _as_temporal_errors():
            return (await self._handle(thread).describe(rpc_timeout=_RPC_TIMEOUT)).close_time is None
        return False

    def _reply(self, journal: Journal, owner: str | None) -> Reply[Out]:
        if not journal.length:
            raise ResumeError(f"There is no thread {journal.thread!r}.")
        require_owner(journal.thread, journal.state.owner, owner)
        reply = Reply(Conversation[Out, Any](self._agent.setup, journal, owner), journal, self._setup())
        if not journal.state.ending:
            raise failure_of(reply, "The run is unfinished and no worker has been given it. Resume it to go on.")
        if reply.status == "failed":
            raise failure_of(reply)
        return reply

    def _handle(self, thread: str) -> temporalio.client.WorkflowHandle[Any, Any]:
        return self._temporal.get_workflow_handle(f"{self._queue}/{thread}")

    def _setup(self) -> Setup:
        """With a stand-in for the default model, which a client's machine need not have."""
        return self._agent.setup(NoModel())


@contextmanager
def _as_temporal_errors(missing_ok: bool = True) -> Iterator[None]:
    """Temporal forgets a workflow some days after its end, so one that is missing is taken to have ended."""
    try:
        yield
    except RPCError as error:
        if not (missing_ok and error.status == RPCStatusCode.NOT_FOUND):
            raise TemporalError(f"The request to Temporal failed: {error}") from None
