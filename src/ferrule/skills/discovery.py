"""Finding skills: the usual folders, and the SKILL.md files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.core.errors import ConfigError
from ferrule.skills.skill import SKIPPED_FOLDERS

_USER_FOLDERS = (".agents/skills", ".claude/skills")
_PROJECT_FOLDERS = (*_USER_FOLDERS, ".github/skills")
_MAX_DEPTH = 6
_MAX_FOLDERS = 50_000


def user_folders() -> list[Path]:
    """The usual folders of the user's own skills, as far as they exist."""
    return [folder for name in _USER_FOLDERS if os.path.isdir(folder := Path.home() / name)]


def project_folders(project: str | os.PathLike[str] = ".") -> list[Path]:
    """The usual folders of a project's skills, as far as they exist. Others may have written them: ask first."""
    own = {folder.resolve() for folder in user_folders()}
    top = Path(project).resolve()
    folders = dict.fromkeys((top / name).resolve() for name in _PROJECT_FOLDERS if os.path.isdir(top / name))
    return [folder for folder in folders if folder.is_relative_to(top) and folder not in own]  # it may be a link


def skill_files(top: Path) -> Iterator[Path]:
    """Links to folders are followed, since installers make them. A skill's own folders are not searched."""
    seen = set()
    for parent, folders, names in os.walk(top, followlinks=True):
        below = sorted(folders)
        folders.clear()  # the walk enters only those that are put back
        if (real := os.path.realpath(parent)) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise ConfigError(f"{top} has more than {_MAX_FOLDERS:,} folders. Name the one that holds the skills.")
        if found := [name for name in names if name.lower() == "skill.md"]:
            yield Path(parent, min(found))
        elif len(Path(parent).relative_to(top).parts) < _MAX_DEPTH:
            folders += (name for name in below if name not in SKIPPED_FOLDERS)
