"""The pool of Monty's worker processes, through forks and until this process exits."""

import ctypes
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from traceback import walk_stack

import pydantic_monty as monty

from ferrule._runtime.process_hooks import at_exit, in_forked_child
from ferrule.code.limits import ProgramLimits
from ferrule.core.errors import ToolError

_MAX_WORKERS = 512
_WAIT_FOR_WORKER = 120.0  # seconds
_WAIT_AT_EXIT = 2.0  # seconds

_pools: dict[int, monty.AsyncMonty] = {}  # by process


@in_forked_child
def _disown_pool() -> None:
    """It is never freed, not even at exit, since that would cut the parent off from its workers."""
    for pool in _pools.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))


@at_exit
def _wait_for_deliveries() -> None:
    """Monty's threads wake the event loop with each result. One that is still doing so would abort the exit."""
    deadline = time.monotonic() + _WAIT_AT_EXIT
    while time.monotonic() < deadline:
        running = {frame.f_code.co_name for top in sys._current_frames().values() for frame, _ in walk_stack(top)}
        if "call_soon_threadsafe" not in running:
            return
        time.sleep(0.001)


@asynccontextmanager
async def borrow_worker(limits: ProgramLimits, policy: monty.OSPolicy) -> AsyncIterator[monty.AsyncMontySession]:
    """One pool serves every event loop. Its workers end with this process."""
    if not _pools:
        pool = monty.AsyncMonty(min_processes=0, max_processes=_MAX_WORKERS, checkout_timeout=_WAIT_FOR_WORKER)
        _pools.setdefault(os.getpid(), await pool.__aenter__())
    if os.getpid() not in _pools:  # the interpreter's threads do not survive a fork, and it would wait for ever
        raise ToolError(
            "Programs cannot run in this process, which was forked from one that had run a program. "
            'Fork first, or start processes with multiprocessing\'s method "spawn".'
        )
    bounds: monty.ResourceLimits = {
        "max_feed_duration_secs": limits.seconds,
        "max_memory": limits.memory,
        "max_suspensions": 4 * limits.calls + 10_000,
    }
    async with _pools[os.getpid()].checkout(limits=bounds, os_policy=policy) as worker:
        yield worker
