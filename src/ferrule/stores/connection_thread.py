"""One database connection on a thread of its own, doing jobs in the order given.

No event loop waits on a disk or a lock, and a job that its caller gave up on is still done before the next.
The thread and the connection go when the lane is idle or dropped, and come back on use.
"""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Protocol, TypeVar

from ferrule._runtime.futures import ThreadResult
from ferrule._runtime.process_hooks import around_fork, at_exit
from ferrule.core.errors import StoreError

T = TypeVar("T")

_EXIT_SECONDS = 5
_STALL_SECONDS = 5  # a job that fails after this long has timed out


class Connection(Protocol):
    """Takes SQL in which `?` is a parameter and `epoch()` is the database's clock."""

    def rows(self, sql: str, *values: Any) -> list[Any]: ...
    def change(self, sql: str, *values: Any) -> int: ...
    def change_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...
    def transaction(self, durable: bool) -> AbstractContextManager[Any]: ...
    def is_lost(self) -> bool: ...
    def close(self) -> None: ...
    def purge(self) -> None:
        """Remove what is left on disk of deleted rows."""


class Database(Protocol):
    name: str  # for messages, so without a password
    errors: tuple[type[Exception], ...]
    idle_seconds: float

    def exists(self) -> bool: ...
    def connect(self) -> Connection: ...
    def prepare(self, db: Connection) -> None:
        """Check the format, make the tables if there are none, and set the connection up."""


Job = tuple[Callable[[Connection], Any], Callable[[Any, Exception | None], None] | None]


class Lane:
    def __init__(self, database: Database) -> None:
        self._worker = _Worker(database)
        weakref.finalize(self, self._worker.wake).atexit = False

    def send(self, job: Callable[[Connection], Any]) -> None:
        """Have the job done, and ignore how it ends."""
        self._worker.put((job, None))

    async def run(self, job: Callable[[Connection], T]) -> T:
        """A job is done a second time if the connection is lost under it, so it must be safe to repeat."""
        result: ThreadResult[T] = ThreadResult()
        self._worker.put((job, result.set))
        return await result.get()


class _Worker:
    """The part of a lane that its thread holds on to."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.connection: Connection | None = None
        self.reset()
        with _registry:
            _workers.add(self)

    def reset(self) -> None:
        self.jobs: SimpleQueue[Job | None] = SimpleQueue()
        self.thread: threading.Thread | None = None
        self.starting = threading.Lock()
        self.working = threading.Lock()

    def put(self, job: Job) -> None:
        with self.starting:
            self.jobs.put(job)
            if not self.thread:
                self.thread = threading.Thread(target=self._serve, name="ferrule-store", daemon=True)
                self.thread.start()

    def wake(self) -> None:
        """Make the thread end now if it has no more to do."""
        self.jobs.put(None)

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            with suppress(*self.database.errors):
                connection.close()

    def _serve(self) -> None:
        while True:
            with suppress(Empty):
                while self._do(self.jobs.get(timeout=self.database.idle_seconds)):
                    pass
            with self.working:
                self.disconnect()
            with self.starting:
                if self.jobs.empty():
                    self.thread = None
                    return

    def _do(self, job: Job | None) -> bool:
        if not job:
            return False
        work, report = job
        began, value = monotonic(), None
        failure: Exception | None = None
        with self.working:
            try:
                value = self._attempt(work)
            except self.database.errors as error:
                self.disconnect()
                failure = StoreError(f"The store {self.database.name} failed: {' '.join(str(error).split())}")
            except Exception as error:
                failure = error
        if report:
            report(value, failure)
        if failure and not self.connection and monotonic() - began > _STALL_SECONDS:
            return self._fail_waiting(failure)
        return True

    def _fail_waiting(self, failure: Exception) -> bool:
        """Spare the jobs behind one that timed out from each waiting as long in turn."""
        waiting = [self.jobs.get() for _ in range(self.jobs.qsize())]
        for job in waiting:
            if job and job[1]:
                job[1](None, StoreError(str(failure)))
        return None not in waiting

    def _attempt(self, work: Callable[[Connection], T]) -> T:
        if self.connection and not self.connection.is_lost():
            try:
                return work(self.connection)
            except self.database.errors:
                if not self.connection.is_lost():
                    raise
        self.disconnect()
        self.connection = self.database.connect()
        try:
            self.database.prepare(self.connection)
        except Exception:
            self.disconnect()
            raise
        return work(self.connection)


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()
_registry = threading.Lock()
_paused: list[_Worker] = []


@at_exit
def _finish() -> None:
    """Closing an SQLite file folds its log into it, so that the file alone is the whole store."""
    for worker in list(_workers):
        if thread := worker.thread:
            worker.wake()
            thread.join(_EXIT_SECONDS)


def _before_fork() -> None:
    """No connection may cross a fork: in the child, SQLite would count on locks that only the parent holds."""
    _registry.acquire()
    _paused.extend(_workers)
    for worker in _paused:
        worker.working.acquire()
        worker.disconnect()


def _after_fork(carry_on: Callable[[_Worker], None]) -> None:
    while _paused:
        carry_on(_paused.pop())
    _registry.release()


around_fork(
    _before_fork,
    in_parent=lambda: _after_fork(lambda worker: worker.working.release()),
    in_child=lambda: _after_fork(_Worker.reset),
)
