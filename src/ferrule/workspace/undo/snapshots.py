"""Finding what a command changed, by comparing the workspace before and after it.

The latest snapshot is in the database, a row for each folder, so that it outlives a crash. Taking the next costs one
`lstat` for each file that has not changed.
"""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import suppress
from time import time

import msgspec
from msgspec import Struct, structs

from ferrule.core.errors import ToolError
from ferrule.workspace.files import thread_stores
from ferrule.workspace.files.gitignore import GitIgnore
from ferrule.workspace.files.root import Root, is_git
from ferrule.workspace.files.settings_files import OWN_FOLDER
from ferrule.workspace.files.system import CLOCK_TICK, OPEN_FOLDER
from ferrule.workspace.undo import ignored_folders
from ferrule.workspace.undo.versions import IGNORED_FOLDER, FileDelta, FileVersion, capture, stamp_of

MAX_FILES = 200_000
TOO_LARGE = "Ask the user to list large folders in .gitignore, to choose a smaller workspace, or to raise undo_bytes."
_WORTH_WATCHING = 10_000  # files


class _FileState(Struct, array_like=True, gc=False):
    """A file or a link. `content` is None if there is no copy."""

    mode: int
    size: int
    inode: int
    mtime: float
    ctime_ns: int
    stamp: str
    is_settled: bool  # a file written just now could be written again within the same tick
    content: bytes | None = None

    @property
    def version(self) -> FileVersion:
        if self.content is None:
            return FileVersion(self.mode, stamp=self.stamp)
        return FileVersion(self.mode, self.content)


class _FolderState(Struct, array_like=True, gc=False):
    """A folder that is not `covered` is ignored or unreadable, and what is in it is not known."""

    mode: int
    inode: int
    ctime_ns: int
    is_settled: bool = False  # and so is each of its files
    covered: bool = False
    files: dict[bytes, _FileState] = {}
    folders: list[bytes] = []
    total_size: int = 0  # of its files
    is_copied: bool = False  # each of its files has a copy


_Folders = dict[str, _FolderState]
_decode = msgspec.msgpack.Decoder(_FolderState).decode


class Comparison(Struct):
    deltas: list[FileDelta]
    new_ignored_folders: list[str]  # undo leaves them be


class Snapshot:
    """The workspace, with a copy of as many files as fit in `limit` bytes. Use it only under the lock on files."""

    def __init__(self, root: Root, limit: int) -> None:
        self._root, self._limit = root, limit
        self._folders: _Folders = {}
        self._revision = b""  # of the rows that `_folders` was read from or written to

    def take(self, database: sqlite3.Connection, last_ended: float) -> tuple[dict[str, FileVersion], list[FileDelta]]:
        """Bring it up to date before a command.

        Returns the files that have no copy, and the changes from before `last_ended` that it did not know of.
        """
        before = self._load(database)
        after = self._scan(before, keep_coverage=False)
        uncopied = self._copy_and_save(database, before, after)
        changed = _changed_files(before, after) if last_ended else ()
        missed = [
            FileDelta(name, old.version, new.version)
            for name, old, new in changed
            if old and new and old.inode == new.inode and new.ctime_ns <= last_ended * 1e9
        ]
        return uncopied, missed

    def folders_to_watch(self) -> list[str]:
        """None of a small tree's, where a look at every file is quick."""
        if sum(len(folder.files) for folder in self._folders.values()) < _WORTH_WATCHING:
            return []
        return [name for name, folder in self._folders.items() if folder.files]

    def compare(
        self, database: sqlite3.Connection, started: float, ended: float, written: set[str] | None = None
    ) -> Comparison:
        """Bring it up to date after a command that ran between these times, and say what differs.

        Given the folders in which files were `written`, it looks at no other folder's files unless its names changed.
        """
        before = self._load(database)
        after = self._scan(before, keep_coverage=True, written=written)
        self._copy_and_save(database, before, after)

        lost = [name for name in before if self._lost_uncovered(name, before[name], after.get(name), started)]
        files = list(_changed_files(before, after))
        gone = {old.inode: old for _, old, _ in files if old}
        deltas = [FileDelta(name, IGNORED_FOLDER, IGNORED_FOLDER if name in after else None) for name in lost]
        versions: dict[str, tuple[FileVersion | None, FileVersion | None]] = {}
        for name, old, new in files:
            if new and new.ctime_ns > ended * 1e9:
                continue
            if new and not old and new.mtime < started:
                # It was moved here. If undo cannot put it back where it came from, it must not delete it.
                source = gone.get(new.inode)
                has_no_way_back = source.content is None if source else bool(lost)
                if has_no_way_back:
                    continue
            if not thread_stores.is_store_file(self._root.prefix + name):
                versions[name] = (old.version if old else None, new.version if new else None)
        for name, old_folder, new_folder in _changed_folders(before, after):
            if old_folder or after[name].ctime_ns <= ended * 1e9:
                old_file, new_file = versions.get(name, (None, None))
                versions[name] = (old_folder or old_file, new_folder or new_file)
        deltas += [FileDelta(name, *pair) for name, pair in versions.items() if name not in lost]
        created = [name for name, folder in after.items() if not folder.covered and name not in before]
        return Comparison(sorted(deltas), [name for name in created if not ignored_folders.is_cache(name)])

    def _lost_uncovered(self, name: str, old: _FolderState, new: _FolderState | None, since: float) -> bool:
        if old.covered or ignored_folders.is_cache(name):
            return False
        return new is None or ignored_folders.changed_since(self._root.prefix + name, since)

    def _load(self, database: sqlite3.Connection) -> _Folders:
        row = database.execute("SELECT revision FROM snapshot").fetchone()
        if not row or row[0] != self._revision:
            rows = database.execute("SELECT name, state FROM folders")
            self._folders = {os.fsdecode(name): _decode(state) for name, state in rows}
        self._revision = b""  # until it is saved
        return self._folders

    def _scan(self, before: _Folders, *, keep_coverage: bool, written: set[str] | None = None) -> _Folders:
        """A folder that has not changed is the same object as before.

        A command may change the ignore rules, which creates and deletes nothing: hence `keep_coverage`.
        """
        ignore, private = GitIgnore(self._root), set(self._root.data)
        settled_ns = int((time() - CLOCK_TICK) * 1e9)
        after: _Folders = {}
        counter = _FileCounter(ignore)
        queue = [("", False)]
        while queue:
            name, in_ignored = queue.pop()
            path, old = self._root.prefix + name, before.get(name)
            if path in private or (name == OWN_FOLDER and _is_empty(path)):  # the sandbox only reserves the name
                continue
            if keep_coverage and old:
                covered = old.covered
            elif name and ignored_folders.is_cache(name):
                covered = False
            elif name and not in_ignored and ignored_folders.is_ignored(ignore, name, path):
                covered, in_ignored = ignored_folders.is_worth_copying(path, self._limit), True
            else:
                covered = True
            is_quiet = written is not None and name not in written
            if folder := _read_folder(path, old, covered, is_quiet, settled_ns):
                after[name] = folder
                queue += [(_join(name, base), in_ignored) for base in folder.folders]
                if not keep_coverage and not in_ignored:
                    counter.add(name, folder)
        return after

    def _copy_and_save(self, database: sqlite3.Connection, before: _Folders, after: _Folders) -> dict[str, FileVersion]:
        changed = {name for name, folder in after.items() if folder is not before.get(name)}
        left_out = self._beyond_limit(after)
        uncopied = {}
        for folder_name, folder in after.items():
            if folder.is_copied or not folder.files:
                continue
            for base in [base for base, file in folder.files.items() if file.content is None]:
                name, file = _join(folder_name, base), folder.files[base]
                if name not in left_out and (content := self._copy(database, name)) is not None:
                    file.content = content
                    changed.add(folder_name)
                else:
                    uncopied[name] = file.version
            folder.is_copied = all(file.content is not None for file in folder.files.values())
        for name in left_out:
            folder_name, _, base_name = name.rpartition("/")
            folder, base = after[folder_name], os.fsencode(base_name)
            if folder.files[base].content is not None:  # others have taken its room
                file = structs.replace(folder.files[base], content=None)
                after[folder_name] = structs.replace(folder, files=folder.files | {base: file}, is_copied=False)
                uncopied[name] = file.version
                changed.add(folder_name)

        database.executemany("DELETE FROM folders WHERE name = ?", ([os.fsencode(n)] for n in before.keys() - after))
        rows = ((os.fsencode(name), msgspec.msgpack.encode(after[name])) for name in changed)
        database.executemany("REPLACE INTO folders VALUES (?, ?)", rows)
        self._folders, self._revision = after, os.urandom(8)
        database.execute("REPLACE INTO snapshot VALUES (1, ?)", (self._revision,))
        return uncopied

    def _copy(self, database: sqlite3.Connection, name: str) -> bytes | None:
        with suppress(OSError):
            version = capture(self._root, name, os.lstat(self._root.prefix + name), database)
            if not version.stamp and not version.is_folder:
                return version.content
        return None

    def _beyond_limit(self, folders: _Folders) -> set[str]:
        """The files that get no copy. Those that are not ignored come first, and then the smallest."""
        totals = [folder.total_size for folder in folders.values()]
        largest = self._limit // 4
        if max(totals, default=0) <= largest and sum(totals) <= self._limit:
            return set()
        sizes = [file.size for folder in folders.values() for file in folder.files.values()]
        left_out = {
            _join(name, base) for name in folders for base, file in folders[name].files.items() if file.size > largest
        }
        if sum(size for size in sizes if size <= largest) <= self._limit:
            return left_out
        ignore, ranked = GitIgnore(self._root), []
        for folder_name, folder in folders.items():
            in_ignored = ignore.covers(folder_name, True)
            for base, file in folder.files.items():
                if (name := _join(folder_name, base)) not in left_out:
                    ranked.append((in_ignored or ignore.matches(name, False), file.size, name))
        room = self._limit
        for _, size, name in sorted(ranked):
            if size > room:
                left_out.add(name)
            else:
                room -= size
        return left_out


class _FileCounter:
    """Refuses too many files that are not ignored. The rules are slow, so they are applied only when in doubt."""

    def __init__(self, ignore: GitIgnore) -> None:
        self._ignore, self._count = ignore, 0
        self._unchecked: list[tuple[str, _FolderState]] = []

    def add(self, name: str, folder: _FolderState) -> None:
        self._count += len(folder.files) + 1
        self._unchecked.append((name, folder))
        while self._count > MAX_FILES and self._unchecked:
            name, folder = self._unchecked.pop()
            self._count -= sum(self._ignore.matches(_join(name, base), False) for base in folder.files)
        if self._count > MAX_FILES:
            raise ToolError(f"Not run: over {MAX_FILES:,} files would need a copy for undo. {TOO_LARGE}")


def contents_in_use(database: sqlite3.Connection) -> Iterator[bytes]:
    for (state,) in database.execute("SELECT state FROM folders"):
        yield from (file.content for file in _decode(state).files.values() if file.content)


def _is_empty(folder: str) -> bool:
    with suppress(OSError):
        return not os.listdir(folder)
    return False


def _join(folder: str, base: bytes) -> str:
    return f"{folder}/{os.fsdecode(base)}" if folder else os.fsdecode(base)


def _read_folder(
    path: str, old: _FolderState | None, covered: bool, is_quiet: bool, settled_ns: int
) -> _FolderState | None:
    """None if it is gone. `is_quiet` says that none of its files was written."""
    try:
        status = os.lstat(path)
    except PermissionError:
        return old
    except OSError:
        return None
    if not stat.S_ISDIR(status.st_mode):
        return None
    new = _FolderState(status.st_mode, status.st_ino, status.st_ctime_ns)
    if old and is_quiet and _has_same_names(old, new):
        return old
    if covered:
        try:
            descriptor = os.open(path, OPEN_FOLDER)
            try:
                if old and _is_unchanged(descriptor, old, new):
                    return old
                return _list_folder(descriptor, path, old, new, settled_ns)
            finally:
                os.close(descriptor)
        except OSError:
            if old:  # closing a folder deletes nothing
                return structs.replace(old, mode=new.mode, is_settled=False)
    return old if new == old else new


def _has_same_names(old: _FolderState, new: _FolderState) -> bool:
    """Any change to a folder's names moves its ctime."""
    return old.is_settled and (old.inode, old.ctime_ns) == (new.inode, new.ctime_ns)


def _is_unchanged(descriptor: int, old: _FolderState, new: _FolderState) -> bool:
    """Any change to a file moves its ctime."""
    if not _has_same_names(old, new):
        return False
    try:
        for base, file in old.files.items():
            if os.lstat(base, dir_fd=descriptor).st_ctime_ns != file.ctime_ns:
                return False
    except FileNotFoundError:
        return False
    return True


def _list_folder(
    descriptor: int, path: str, old: _FolderState | None, new: _FolderState, settled_ns: int
) -> _FolderState:
    """Pipes, sockets and devices hold nothing to keep."""
    files, folders = {}, []
    for name in os.listdir(descriptor):
        base = os.fsencode(name)
        try:
            status = os.lstat(base, dir_fd=descriptor)
        except FileNotFoundError:
            continue
        known = old.files.get(base) if old else None
        if known and known.is_settled and (known.inode, known.ctime_ns) == (status.st_ino, status.st_ctime_ns):
            files[base] = known
        elif is_git(name):
            continue
        elif stat.S_ISDIR(status.st_mode):
            folders.append(base)
        elif thread_stores.is_store_file(os.path.join(path, name)):
            continue
        elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
            files[base] = _file_state(status, settled_ns)
    is_settled = new.ctime_ns < settled_ns and all(file.is_settled for file in files.values())
    size = sum(file.size for file in files.values())
    return structs.replace(new, is_settled=is_settled, covered=True, files=files, folders=folders, total_size=size)


def _file_state(status: os.stat_result, settled_ns: int) -> _FileState:
    return _FileState(
        mode=status.st_mode,
        size=status.st_size,
        inode=status.st_ino,
        mtime=status.st_mtime,
        ctime_ns=status.st_ctime_ns,
        stamp=stamp_of(status),
        is_settled=status.st_ctime_ns < settled_ns,
    )


def _changed_files(before: _Folders, after: _Folders) -> Iterator[tuple[str, _FileState | None, _FileState | None]]:
    for name in before.keys() | after.keys():
        old_files = before[name].files if name in before else {}
        new_files = after[name].files if name in after else {}
        if old_files is not new_files:
            for base in old_files.keys() | new_files.keys():
                old, new = old_files.get(base), new_files.get(base)
                if old is not new and not (old and new and _is_same(old, new)):
                    yield _join(name, base), old, new


def _is_same(old: _FileState, new: _FileState) -> bool:
    if old.content is None or new.content is None:
        return old.stamp == new.stamp
    return old.version == new.version


def _changed_folders(before: _Folders, after: _Folders) -> Iterator[tuple[str, FileVersion | None, FileVersion | None]]:
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        if name and old is not new:
            old_version = FileVersion(old.mode) if old and old.covered else None
            new_version = FileVersion(new.mode) if new and new.covered else None
            if old_version != new_version:
                yield name, old_version, new_version
