"""One database connection on a thread of its own, doing jobs in the order given.

No event loop waits on a disk or a lock, and a job that its caller gave up on is still done before the next.
The thread and the connection go when it is idle or dropped, and come back on use.
"""

import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, NamedTuple, Protocol, TypeVar

from ferrule._runtime.futures import ThreadResult
from ferrule._runtime.process_hooks import around_fork, at_exit
from ferrule.core.errors import StoreError

T = TypeVar("T")

_EXIT_SECONDS = 5
_STALL_SECONDS = 5  # a job that fails after this long has timed out


class SQLConnection(Protocol):
    """Takes SQLite's dialect, with `epoch()` for the database's clock. `execute` gives the number of rows changed."""

    def query(self, sql: str, *values: Any) -> list[Any]: ...
    def execute(self, sql: str, *values: Any) -> int: ...
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...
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
    def connect(self) -> SQLConnection: ...
    def prepare(self, db: SQLConnection) -> None:
        """Check the format, make or migrate the tables, and set the connection up."""


class _StoreJob(NamedTuple):
    work: Callable[[SQLConnection], Any]
    result: ThreadResult[Any] | None = None  # if anyone waits for it


def start_thread(target: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise StoreError(f"The store could not start a background thread: {error}") from None
    return thread


class ConnectionThread:
    def __init__(self, database: Database) -> None:
        self._runner = _JobRunner(database)
        weakref.finalize(self, self._runner.wake).atexit = False

    def submit(self, job: Callable[[SQLConnection], Any]) -> None:
        """Have the job done, and ignore how it ends."""
        with suppress(StoreError):
            self._runner.put(_StoreJob(job))

    async def run(self, job: Callable[[SQLConnection], T]) -> T:
        """A job is done a second time if the connection is lost under it, so it must be safe to repeat."""
        result: ThreadResult[T] = ThreadResult()
        self._runner.put(_StoreJob(job, result))
        return await result.get()


class _JobRunner:
    """The part of a `ConnectionThread` that its thread holds on to, so that the rest can be collected."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.connection: SQLConnection | None = None
        self.reset()
        with _runners_lock:
            _runners.add(self)

    def reset(self) -> None:
        self.jobs: SimpleQueue[_StoreJob | None] = SimpleQueue()
        self.thread: threading.Thread | None = None
        self.start_lock = threading.Lock()
        self.job_lock = threading.Lock()

    def put(self, job: _StoreJob) -> None:
        with self.start_lock:
            if not self.thread:
                self.thread = start_thread(self._serve, "ferrule-store")
            self.jobs.put(job)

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
            while self._run_next():
                pass
            with self.job_lock:
                self.disconnect()
            with self.start_lock:
                if self.jobs.empty():
                    self.thread = None
                    return

    def _run_next(self) -> bool:
        """False if there was none. No variable may hold a job while this waits, or its store could not be collected."""
        try:
            job = self.jobs.get(timeout=self.database.idle_seconds)
        except Empty:
            return False
        if job is None:
            return False
        began = monotonic()
        value = None
        failure: Exception | None = None
        with self.job_lock:
            try:
                value = self._attempt(job.work)
            except self.database.errors as error:
                self.disconnect()
                failure = StoreError(f"The store {self.database.name} failed: {' '.join(str(error).split())}")
            except Exception as error:
                failure = error
        if failure and not self.connection and monotonic() - began > _STALL_SECONDS:
            self._fail_waiting(failure)  # first, so that the caller's next job is not among them
        if job.result:
            job.result.set(value, failure)
        return True

    def _fail_waiting(self, failure: Exception) -> None:
        """Spare the jobs behind one that timed out from each waiting as long in turn."""
        waiting = [self.jobs.get() for _ in range(self.jobs.qsize())]
        for job in waiting:
            if job is None:
                self.wake()
            elif job.result:
                job.result.set(None, StoreError(str(failure)))

    def _attempt(self, work: Callable[[SQLConnection], T]) -> T:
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


_runners: weakref.WeakSet[_JobRunner] = weakref.WeakSet()
_runners_lock = threading.Lock()
_paused: list[_JobRunner] = []


@at_exit
def _finish() -> None:
    """Closing an SQLite file folds its log into it, so that the file alone is the whole store."""
    for runner in list(_runners):
        if thread := runner.thread:
            runner.wake()
            thread.join(_EXIT_SECONDS)


def _before_fork() -> None:
    """No connection may cross a fork: in the child, SQLite would count on locks that only the parent holds."""
    _runners_lock.acquire()
    _paused.extend(_runners)
    for runner in _paused:
        runner.job_lock.acquire()
        runner.disconnect()


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop().job_lock.release()
    _runners_lock.release()


def _after_fork_in_child() -> None:
    while _paused:
        _paused.pop().reset()
    _runners_lock.release()


around_fork(_before_fork, _after_fork_in_parent, _after_fork_in_child)
