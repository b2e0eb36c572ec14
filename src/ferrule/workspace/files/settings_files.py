"""Which files hold a project's settings, skills and servers. They decide what an agent may do, so none may write them.

Other agents' files are among them: Ferrule reads some, and the user may start another agent in the same folder.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ferrule.workspace.files.system import OPEN_FOLDER

OWN_FOLDER = ".ferrule"
NAMES = (
    *(OWN_FOLDER, ".mcp.json"),
    *(".agents", ".claude", ".codex", ".cursor", ".gemini"),
    *(".vscode/mcp.json", ".github/skills"),
)
BASES = frozenset(name.rpartition("/")[2] for name in NAMES)
_ENDINGS = tuple(f"/{name}" for name in NAMES)


def is_named(path: str) -> bool:
    """Whether the path ends in one of the names, in any letter case."""
    return path.casefold().endswith(_ENDINGS)


def is_inside(name: str) -> bool:
    """Whether a relative path is one of them or lies in one, at any depth."""
    return any(f"{ending}/" in f"/{name.casefold()}/" for ending in _ENDINGS)


@contextmanager
def own_folder_reserved(root: str) -> Iterator[None]:
    """Have Ferrule's folder exist, so that a sandbox can make it read-only."""
    with ExitStack() as stack:
        stack.callback(release_own_folder, root)
        with suppress(OSError):
            os.makedirs(os.path.join(root, OWN_FOLDER), exist_ok=True)
            stack.enter_context(_locked(root, fcntl.LOCK_SH))
        yield


def release_own_folder(root: str) -> None:
    """Remove it if it is empty and no sandbox needs it."""
    with suppress(OSError), _locked(root, fcntl.LOCK_EX | fcntl.LOCK_NB):
        os.rmdir(os.path.join(root, OWN_FOLDER))


@contextmanager
def _locked(root: str, how: int) -> Iterator[None]:
    descriptor = os.open(os.path.join(root, OWN_FOLDER), OPEN_FOLDER)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
