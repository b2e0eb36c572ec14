"""Waiting for tasks in a way that passes each cancellation on to them, and leaves none of them behind."""

import asyncio
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any


async def join(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Wait for all of them, then raise the first failure, if any. One failing does not stop the others."""
    try:
        await asyncio.wait(tasks)
    except asyncio.CancelledError:
        await cancel_and_wait(tasks)
        raise
    finally:
        failures = [task.exception() for task in tasks if task.done() and not task.cancelled()]
    for failure in failures:
        if failure:
            raise failure
    if any(task.cancelled() for task in tasks):
        raise asyncio.CancelledError


async def cancel_and_wait(tasks: Collection[asyncio.Task[Any]], seconds: float | None = None) -> None:
    """Cancel them and wait for their end. A cancellation meanwhile goes to them too, and is raised afterwards."""
    interrupted = False
    with shielded():
        while running := [task for task in tasks if not task.done()]:
            for task in running:
                task.cancel()
                if cancelled_twice():
                    task.cancel()
            try:
                await asyncio.wait(running, timeout=seconds)
                break
            except asyncio.CancelledError:
                interrupted = True
    if interrupted:
        raise asyncio.CancelledError


def cancelled_twice() -> bool:
    """Two cancellations in one turn of the loop raise only once."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 1


def shielded() -> AbstractContextManager[Any]:
    """For winding up. anyio, and so Starlette, repeats one cancellation at every wait, which is no second one."""
    anyio = sys.modules.get("anyio")
    return anyio.CancelScope(shield=True) if anyio else nullcontext()
