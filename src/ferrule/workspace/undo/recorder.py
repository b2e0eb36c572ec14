"""Adding the tools' changes to the history.

Before a command starts, a snapshot and a row in `running` are committed. Whoever next finds that row with no command
behind it records the change, so a command during which Ferrule was killed can be undone too.
"""

import math
import os
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from time import sleep, time

from ferrule._runtime.logs import log, warn_visibly
from ferrule.core.errors import ToolError
from ferrule.workspace.files import settings_files
from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.root import Root
from ferrule.workspace.sandbox.settings_guard import SettingsGuard
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo import tables
from ferrule.workspace.undo.snapshots import TOO_LARGE, Comparison, Snapshot
from ferrule.workspace.undo.tables import BACKGROUND, ChangeSource
from ferrule.workspace.undo.versions import FileDelta, FileVersion
from ferrule.workspace.undo.write_watcher import WriteWatcher

DEFAULT_LIMIT = 1 << 30
_MAX_UNCOPIED = 200
_KERNEL_TICK = 0.011  # seconds by which a file's time may lag the clock
_HEARTBEAT = 'while kill -0 "$PPID"; do echo > "$0"; sleep 0.2; done; echo > "$0"'
_LAST_WRITE = 1.0  # seconds after the last heartbeat in which a command may still have been running


class Recorder:
    """`limit` is the bytes that are copied before a command. With 0, commands are not recorded."""

    def __init__(self, root: Root, state: StateFolder, limit: int) -> None:
        self._root, self._state, self._limit = root, state, limit
        self._snapshot = Snapshot(root, limit or DEFAULT_LIMIT)
        self._watcher: WriteWatcher | None = None  # of the command that is running

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The sole right to change the workspace's files and their history."""
        with self._state.lock("files"), self._state.database("history", tables.SCHEMA) as database:
            tables.migrate(database)
            if self._was_killed(database):
                self._recover(database)
                database.commit()
            yield database

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._state.database("history", tables.SCHEMA) as database:
            if self._was_killed(database):
                with self.writing():
                    pass
            yield database

    def record(self, database: sqlite3.Connection, source: ChangeSource, deltas: list[FileDelta], at: float) -> None:
        change = tables.add_change(database, source, deltas, at) if deltas else None
        self.trim(database, anyway=change is not None and change % 100 == 0)

    def trim(self, database: sqlite3.Connection, *, anyway: bool = False) -> None:
        tables.trim(database, 2 * (self._limit or DEFAULT_LIMIT), anyway=anyway)

    @contextmanager
    def command(self, source: ChangeSource) -> Iterator[list[str]]:
        """Call `finish` within the block. It gives the names of the user's files that undo could not put back."""
        if not self._limit:
            yield []
            return
        with ExitStack() as stack:
            with self.writing() as database:
                self._close(database)
                at_risk = self._at_risk(database, self._take(database))
                self._watcher = None
                if folders := self._snapshot.folders_to_watch():
                    self._watcher = stack.enter_context(closing(WriteWatcher(self._root.prefix, folders)))
                stack.enter_context(self._state.lock("running"))
                stack.enter_context(self._heartbeat())
                started = self._open(database, source)
            sleep(min(max(started + _KERNEL_TICK - time(), 0), _KERNEL_TICK))
            yield at_risk

    def finish(self) -> Comparison:
        """Record what the command changed."""
        if not self._limit:
            return Comparison([], [])
        with self.writing() as database:
            written = self._watcher.written() if self._watcher else None
            if written is not None:
                query = "INSERT INTO unverified SELECT thread, turn, call_id, tool, subject, ? FROM running"
                database.execute(query, (time(),))
            return self._close(database, written=written)

    def verify(self) -> None:
        """Record what the last command changed unseen by its watcher. The next command does this anyway."""
        with self.reading() as database:
            if not database.execute("SELECT 1 FROM unverified").fetchone():
                return
        with suppress(ToolError), self.writing() as database:  # a tree that has grown too large can still be undone
            if not database.execute("SELECT 1 FROM running").fetchone():
                self._take(database)

    def watch(self, source: ChangeSource | None) -> None:
        """Record what has changed in the background, and go on as `source`, if any command is left there."""
        if not self._limit:
            return
        with self.writing() as database:
            if not _has_command(database):
                self._close(database)
                if source:
                    self._open(database, source)

    def _take(self, database: sqlite3.Connection) -> dict[str, FileVersion]:
        """Returns the files that have no copy."""
        *call, ended = database.execute("SELECT * FROM unverified").fetchone() or [0]
        uncopied, missed = self._snapshot.take(database, ended)
        database.execute("DELETE FROM unverified")
        if missed:
            self.record(database, ChangeSource(*call), missed, ended)
        return uncopied

    def _open(self, database: sqlite3.Connection, source: ChangeSource) -> float:
        started = time()
        row = (*source, started, tables.last_id(database))
        database.execute("INSERT INTO running VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return started

    def _close(
        self, database: sqlite3.Connection, ended: float = math.inf, written: set[str] | None = None
    ) -> Comparison:
        if not (row := database.execute("SELECT * FROM running").fetchone()):
            return Comparison([], [])
        *call, started, mark = row
        found = self._snapshot.compare(database, started, ended, written)
        found.deltas = _own_deltas(database, found.deltas, mark)
        database.execute("DELETE FROM running")
        self.record(database, ChangeSource(*call), found.deltas, min(ended, time()))
        return found

    def _recover(self, database: sqlite3.Connection) -> None:
        """Do what Ferrule would have done at the end of the command during which it was killed."""
        found = self._close(database, self._time_of_death())
        settings_files.release_own_folder(self._root.path)
        created = (self._root.prefix + name for name, old, _ in found.deltas if not old)
        for old_name, new_name in SettingsGuard(()).set_aside(filter(settings_files.is_named, created)):
            warn_visibly(log, f"A command made {old_name!r}, which is now {new_name!r}.")

    def _was_killed(self, database: sqlite3.Connection) -> bool:
        return _has_command(database) and not self._state.is_locked("running")

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """A file that dates Ferrule's death. A thread would stop at Ctrl-Z, while the command goes on."""
        file = self._state.file("heartbeat")
        file.write_text("\n")
        quiet = subprocess.DEVNULL
        command = ["/bin/sh", "-c", _HEARTBEAT, str(file)]
        variables = {"PATH": os.defpath}
        with subprocess.Popen(
            command, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/", env=variables, start_new_session=True
        ) as process:
            try:
                yield
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)

    def _time_of_death(self) -> float:
        """What changed later is the user's own work."""
        try:
            ended = self._state.file("heartbeat").stat().st_mtime + _LAST_WRITE
        except OSError:
            return math.inf
        if time() < ended:
            sleep(0.2)  # its processes are being ended
        return ended

    def _at_risk(self, database: sqlite3.Connection, uncopied: dict[str, FileVersion]) -> list[str]:
        if not uncopied:
            return []
        for name, _, new in tables.deltas_of(database, 0, tables.last_id(database)):
            if name in uncopied and uncopied[name] == new:  # a command made it, so another may remove it
                del uncopied[name]
        if len(uncopied) <= _MAX_UNCOPIED:
            return list(uncopied)
        ignore = GitIgnore(self._root)
        names = [name for name in uncopied if not ignore.covers(name, False)]
        if len(names) > _MAX_UNCOPIED:
            raise ToolError(f"Not run: undo has no room for a copy of {len(names):,} of the files. {TOO_LARGE}")
        return names


def _has_command(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM running WHERE tool != ?", (BACKGROUND,)).fetchone())


def _own_deltas(database: sqlite3.Connection, deltas: list[FileDelta], mark: int) -> list[FileDelta]:
    """Leave out what the file tools changed while the command ran."""
    edits: dict[str, list[FileDelta]] = {}
    for edit in tables.deltas_of(database, mark + 1, tables.last_id(database)):
        edits.setdefault(edit.name, []).append(edit)
    own = []
    for name, old, new in deltas:
        for edit in edits.get(name, ()):
            if old == edit.old:
                old = edit.new
        if old != new or name not in edits:
            own.append(FileDelta(name, old, new))
    return own
