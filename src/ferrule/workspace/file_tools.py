"""Reading and changing one file for a conversation: who may, what it has seen, and the record for undo."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from time import time
from typing import Any, BinaryIO

from ferrule.core.errors import StoreError, ToolError
from ferrule.core.messages import Media
from ferrule.core.text import count
from ferrule.tools.context import Context
from ferrule.workspace.files import edit, read
from ferrule.workspace.files.edit import MAX_FILE
from ferrule.workspace.files.listing import missing
from ferrule.workspace.files.root import Root, escaped
from ferrule.workspace.permissions import Permissions
from ferrule.workspace.state_folder import StateFolder
from ferrule.workspace.undo.recorder import Recorder
from ferrule.workspace.undo.tables import source_of
from ferrule.workspace.undo.versions import FileDelta, FileVersion, digest, stamp_of

# From a name, its bytes if it exists, and whether they were read, to the new bytes and a report.
_Rewrite = Callable[[str, bytes | None, bool], tuple[bytes, str]]


@contextmanager
def as_tool_errors(path: str) -> Iterator[None]:
    """Turn the system's errors into ones that tell the model how to go on."""
    try:
        yield
    except IsADirectoryError:
        raise ToolError(f"{escaped(path)} is a folder. Use list_files to see what is in it.") from None
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        raise ToolError(f"{escaped(path)} cannot be used: {reason}. Try another path, or tell the user.") from None
    except StoreError as error:
        raise ToolError(f"{error} Tell the user.") from None


class FileTools:
    def __init__(self, root: Root, state: StateFolder, recorder: Recorder, permissions: Permissions) -> None:
        self._root, self._state, self._recorder, self._permissions = root, state, recorder, permissions

    def asks_to_read(self, arguments: dict[str, Any]) -> bool | str:
        path = arguments["path"]
        with suppress(ToolError, UnicodeError):  # the call itself will say what is wrong
            name = self._root.locate(path)
            if self._root.is_secret(name, path):
                return f"{escaped(name)} is a secrets file, and the model may see what is in it."
        return False

    def asks_to_change(self, arguments: dict[str, Any]) -> bool | str:
        if not self._permissions.asks_before_edit():
            return self.asks_to_read(arguments)
        with as_tool_errors(arguments["path"]):  # nobody is asked about a change that would be refused
            name = self._root.locate_to_write(arguments["path"])
        return self.asks_to_read(arguments) or f"This will change {escaped(name)}."

    def read(self, context: Context[Any], path: str, offset: int, limit: int) -> str | Media:
        name = self._permitted(context, self._root.locate(path), path)
        with self._open(name) as file:
            # Before the page is read, so that a change in between counts as unseen.
            content = digest(file) if os.fstat(file.fileno()).st_size <= MAX_FILE else b""
            page = read.read(file, name, offset, limit)
        with suppress(StoreError):  # reading must work where nothing can be written
            self._state.record_read(context.thread, name, content)
        return page

    def edit(self, context: Context[Any], path: str, old: str, new: str, replace_all: bool) -> str:
        def change(name: str, data: bytes | None, was_read: bool) -> tuple[bytes, str]:
            if data is None:
                raise missing(self._root, name)
            data, report = edit.edit(data, old, new, replace_all)
            return data, f"Edited {escaped(name)}. {report}"

        return self._change(context, "edit_file", path, change)

    def write(self, context: Context[Any], path: str, content: str) -> str:
        def change(name: str, data: bytes | None, was_read: bool) -> tuple[bytes, str]:
            if data and not was_read and data != content.encode():
                raise ToolError(f"{escaped(name)} exists and you have not read it. Read it first, or use another path.")
            verb = "Created" if data is None else "Overwrote"
            lines = count(content.removesuffix("\n").count("\n") + 1 if content else 0, "line")
            return edit.overwrite(data or b"", content), f"{verb} {escaped(name)} with {lines}."

        if path.endswith("/"):
            raise ToolError("A path that ends in / names a folder. Give a file's path: its folders are made for it.")
        if len(content) > MAX_FILE:
            raise ToolError(f"The content is over {MAX_FILE:,} characters. Make the file with a command.")
        return self._change(context, "write_file", path, change)

    def _change(self, context: Context[Any], tool: str, path: str, change: _Rewrite) -> str:
        if self._permissions.asks_before_edit() and not context.approved:
            raise ToolError("Nothing was changed: the user now approves each edit. Make the call again.")
        name = self._permitted(context, self._root.locate_to_write(path), path)
        with self._recorder.writing() as database:
            status = self._root.status(name)
            before = self._load(name, status) if status else None
            old = FileVersion(status.st_mode, digest(BytesIO(before or b""), database)) if status else None
            seen = self._state.last_read(context.thread, name)
            if old and seen not in (None, old.content):
                raise _stale(name)
            after, report = change(name, before, seen is not None)
            if after == before:
                return f"{escaped(name)} already holds this text, so nothing was changed."
            content, folders = digest(BytesIO(after), database), list(self._missing_folders(name))
            with self._root.replacing(name, [after], old.mode if old else None) as mode:
                deltas = [FileDelta(each, None, self._folder_version(each)) for each in folders]
                deltas.append(FileDelta(name, old, FileVersion(mode, content)))
                self._recorder.record(database, source_of(context, tool, name), deltas, time())
                if _stamp(self._root.status(name)) != _stamp(status):
                    raise _stale(name)
                database.commit()  # first, so that no crash leaves a change with no way back
            self._state.record_read(context.thread, name, content)
        if status and status.st_nlink > 1:
            report += "\nIts other hard links keep the old text."
        return report

    def _permitted(self, context: Context[Any], name: str, path: str) -> str:
        """Checked again here, since a link may have moved since the call was let through."""
        if not context.approved and self._root.is_secret(name, path):
            raise ToolError(f"{escaped(path)} is a secrets file, and the user has not approved this call. Ask them.")
        return name

    def _open(self, name: str) -> BinaryIO:
        try:
            return self._root.open(name)
        except (FileNotFoundError, NotADirectoryError):
            raise missing(self._root, name) from None

    def _load(self, name: str, status: os.stat_result) -> bytes:
        with self._open(name) as file:
            if status.st_size > MAX_FILE:
                raise ToolError(f"{escaped(name)} is over {MAX_FILE:,} bytes, too large for this tool. Use a command.")
            # Replacing a file takes only the folder's permission, so the file's own is checked here.
            if not status.st_mode & 0o222 or not os.access(self._root.prefix + name, os.W_OK):
                raise ToolError(f"{escaped(name)} is read-only. Ask the user whether it may be changed.")
            return file.read()

    def _missing_folders(self, name: str) -> Iterator[str]:
        while (name := name.rpartition("/")[0]) and not self._root.status(name):
            yield name

    def _folder_version(self, name: str) -> FileVersion:
        with self._root.folder(name) as folder:
            return FileVersion(os.fstat(folder).st_mode)


def _stamp(status: os.stat_result | None) -> str:
    return stamp_of(status) if status else ""


def _stale(name: str) -> ToolError:
    return ToolError(f"{escaped(name)} has changed since you read it. Read it again, then make your change.")
