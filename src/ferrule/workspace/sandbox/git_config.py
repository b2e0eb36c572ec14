"""Git's settings inside a sandbox, where the home folder is empty and so are the secrets files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ferrule.workspace.files.root import Root
from ferrule.workspace.files.settings_files import OWN_FOLDER

# Or `git commit -a` would commit a tracked secrets file as the empty file that it seems to be.
_KEEP_HIDDEN = "if test -s %f; then cat; else git cat-file blob :%f 2>/dev/null || true; fi"
_CONTROLS = ("config", "config.worktree", "commondir", "hooks")


def write_settings(root: Root, hidden: Iterable[str], folder: Path, seen_as: str) -> dict[str, str]:
    """Write them into `folder`, and return the variables that make git read them, below a repository's own."""
    settings = {"include.path": "/etc/gitconfig", **root.repository.user_settings}
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    users_excludes = b""
    with suppress(OSError):
        users_excludes = Path(os.path.expanduser(settings.get("core.excludesfile", default))).read_bytes()
    names = set(_excluded(root, hidden))
    (folder / "excludes").write_bytes(users_excludes + os.fsencode("\n".join(["", *sorted(names), ""])))
    (folder / "attributes").write_text(root.secrets.git_attributes())
    settings["core.excludesfile"] = f"{seen_as}/excludes"
    settings["core.attributesfile"] = f"{seen_as}/attributes"
    settings["filter.hidden.clean"] = _KEEP_HIDDEN
    (folder / "gitconfig").write_bytes(os.fsencode("".join(_entry(*pair) for pair in settings.items())))
    return {"GIT_CONFIG_SYSTEM": f"{seen_as}/gitconfig"}


def control_files(git_folder: str) -> list[str]:
    """What can name a program for git to run later, outside the sandbox. A commit changes none of them."""
    top = Path(git_folder)
    nested = [head.parent for pattern in ("worktrees/*/HEAD", "modules/**/HEAD") for head in top.glob(pattern)]
    return [str(folder / name) for folder in (top, *nested) for name in _CONTROLS]


def _excluded(root: Root, hidden: Iterable[str]) -> Iterator[str]:
    """What only looks empty must not be added, and what only holds a name cannot be cleaned away."""
    top = root.repository.top
    for path in hidden:
        if path.startswith(f"{top}/") and "\n" not in path:
            name = path.removeprefix(top) if os.path.isdir(path) else os.path.basename(path)  # in any repository
            yield re.sub(r"[^\w/]", _escape, name)
    with suppress(OSError):
        if not os.listdir(root.prefix + OWN_FOLDER):
            yield f"{OWN_FOLDER}/"


def _escape(found: re.Match[str]) -> str:
    return "\\" + found[0]


def _entry(key: str, value: str) -> str:
    section, _, name = key.rpartition(".")
    section, _, subsection = section.partition(".")
    header = f'{section} "{subsection}"' if subsection else section
    quoted = re.sub(r'["\\]', _escape, value).replace("\n", "\\n")
    return f'[{header}]\n{name} = "{quoted}"\n'
