"""Starting, approving and cancelling the runs that workers carry out."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import time
from typing import Any, Generic

import temporalio.client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from ferrule.agent import Agent
from ferrule.conversation import Conversation, Out, Reply
from ferrule.core.entries import Detached
from ferrule.core.errors import ConfigError, FerruleError, ResumeError
from ferrule.loop.decisions import Approve, Deny, Results, decide
from ferrule.loop.journal import Journal
from ferrule.loop.prompts import Prompt, accept_prompt, user_message
from ferrule.loop.recording import record_cancellation
from ferrule.loop.run_result import raise_if_failed
from ferrule.loop.runner import Runner
from ferrule.stores import SQLStore
from ferrule.temporal.workflow import ThreadWorkflow

_RPC_TIMEOUT = timedelta(seconds=30)
_FIRST_POLL, _SLOWEST_POLL = 0.05, 1.0  # seconds between looks at the store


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
        runner, message = self._runner(thread, owner), user_message(prompt, request_id)
        thread = runner.name_thread(request_id)
        async with runner.holding(runner.offline_setup()) as run:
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
        runner = self._runner(thread, owner)
        async with runner.holding(runner.offline_setup()) as run:
            decide(run.journal, approve, deny, results, secrets=run.secrets)
            await self._submit(run.journal)

    async def approve(self, thread: str, calls: Approve, *, owner: str | None = None) -> None:
        await self.resume(thread, approve=calls, owner=owner)

    async def deny(self, thread: str, calls: Deny, *, owner: str | None = None) -> None:
        await self.resume(thread, deny=calls, owner=owner)

    async def wait(self, thread: str, *, owner: str | None = None) -> Reply[Out]:
        """Wait for an answer, a pause or a limit. Raises `RunFailed` or `Cancelled`, with the reply on it."""
        runner = self._runner(thread, owner)
        await runner.require_stored_owner()
        while True:
            over = await self._until_stopped(thread)
            await runner.load()
            if not runner.journal.length:
                raise ResumeError(f"There is no thread {thread!r}.")
            if runner.journal.state.ending:
                break
            if over and not await self._is_open(thread):
                if not runner.runs_elsewhere:
                    break
                await asyncio.sleep(_SLOWEST_POLL)  # it was begun without Temporal
        reply = Reply(Conversation[Out, Any](runner), runner.journal, runner.offline_setup())
        raise_if_failed(reply)
        return reply

    async def cancel(self, thread: str, *, owner: str | None = None) -> None:
        """Stop the thread's run, if it is running or paused, and wait until its open calls are closed."""
        runner = self._runner(thread, owner)
        if not await runner.require_stored_owner():
            raise ResumeError(f"There is no thread {thread!r}.")
        with _as_temporal_errors():
            await self._handle(thread).cancel(rpc_timeout=_RPC_TIMEOUT)
        await self._end(thread)
        # No worker closes a thread whose workflow was terminated, or whose run was begun without Temporal.
        info = await self._store.info(thread)
        if info and info.status == "running" and not await self._is_open(thread):
            await Conversation[Out, Any](runner).cancel()
        elif info and info.status in ("paused", "interrupted"):
            async with runner.holding(runner.offline_setup()) as run:
                if not await self._is_open(thread):  # else a new turn has begun meanwhile
                    record_cancellation(run)
                    await run.journal.save()

    def _runner(self, thread: str | None, owner: str | None) -> Runner:
        return Runner.of_thread(self._agent.setup, self._store, thread, owner)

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

    async def _until_stopped(self, thread: str) -> bool:
        """True if the workflow ended.

        Only the store knows of a pause, or that a paused thread was cancelled, finished or deleted outside Temporal.
        """
        end, seconds = asyncio.create_task(self._end(thread)), _FIRST_POLL
        try:
            while not (await asyncio.wait([end], timeout=seconds))[0]:
                info = await self._store.info(thread)
                if not info or info.status not in ("running", "interrupted"):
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

    def _handle(self, thread: str) -> temporalio.client.WorkflowHandle[Any, Any]:
        return self._temporal.get_workflow_handle(f"{self._queue}/{thread}")


@contextmanager
def _as_temporal_errors(missing_ok: bool = True) -> Iterator[None]:
    """Temporal forgets a workflow some days after its end, so one that is missing is taken to have ended."""
    try:
        yield
    except RPCError as error:
        if not (missing_ok and error.status == RPCStatusCode.NOT_FOUND):
            raise TemporalError(f"The request to Temporal failed: {error}") from None
