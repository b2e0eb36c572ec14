"""One workflow for each thread that is running or paused. Its history holds the thread's name and a few numbers."""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

ADVANCE, CLOSE = "ferrule.advance", "ferrule.close"

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=30))
_NO_DEADLINE = timedelta(days=365)  # Temporal insists on one; the heartbeat is what finds a dead worker


# Changing the commands that this issues, or their order, breaks the replay of workflows that are paused.
@workflow.defn(name="ferrule.thread", sandboxed=False)
class ThreadWorkflow:
    @workflow.init
    def __init__(self, thread: str, lease: float, position: int | None) -> None:
        self._position = position

    @workflow.signal
    def wake(self, position: int) -> None:
        """Go on from the moment when the journal has `position` entries."""
        self._position = position

    @workflow.run
    async def run(self, thread: str, lease: float, position: int | None) -> str:
        status, cancelled = "paused", False
        while self._has_more(status):
            try:
                await workflow.wait_condition(lambda: self._position is not None)
                position, self._position = self._position, None
                status = await _activity(ADVANCE, lease, thread, position)
            except (asyncio.CancelledError, ActivityError) as error:
                if not is_cancelled_exception(error):
                    raise
                status = await _activity(CLOSE, lease, thread)
                cancelled = True
            # Temporal delivers only one cancellation to each run of a workflow.
            needs_new_run = cancelled or workflow.info().is_continue_as_new_suggested()
            if needs_new_run and self._has_more(status):
                workflow.continue_as_new(args=[thread, lease, self._position])
        return status

    def _has_more(self, status: str) -> bool:
        return status == "paused" or self._position is not None


async def _activity(name: str, lease: float, *arguments: Any) -> str:
    return await workflow.execute_activity(  # type: ignore[no-any-return]
        name,
        args=arguments,
        start_to_close_timeout=_NO_DEADLINE,
        heartbeat_timeout=timedelta(seconds=lease),
        retry_policy=_RETRY,
    )
