"""Skills as a toolset."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule._runtime.logs import warn_visibly
from ferrule.core.errors import ConfigError, MissingExtra, ToolError
from ferrule.core.messages import Media, ToolResult, User
from ferrule.core.text import clip, close_matches
from ferrule.skills.discovery import skill_files
from ferrule.skills.skill import Skill
from ferrule.tools.context import Context
from ferrule.tools.tool import Enabled, Options, Tool
from ferrule.tools.toolset import Toolset, as_patterns, matches

if TYPE_CHECKING:
    from ferrule.search import ToolIndex

log = logging.getLogger("ferrule.skills")

_CATALOGUE_SIZE = 12_000  # characters of names and descriptions; past that, the model searches
_NAMES_SIZE = 4000  # characters of names alone, shown beside the search
_DESCRIPTION_SIZE = 1500  # the format allows 1,024
_SEARCH_RESULTS = 5


class Skills(Toolset):
    """The skills in these folders, each of which is a skill or holds some. Of two with one name, the first counts.

    `include` and `exclude` take the names of skills, or patterns.
    """

    def __init__(
        self,
        *folders: str | os.PathLike[str],
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        enabled: Enabled | None = None,
    ) -> None:
        self._tops = [_folder(given) for given in folders]
        self.skills = _chosen(_read_all(self._tops), include, exclude)  # by name
        self._offered = {name: skill for name, skill in self.skills.items() if skill.for_model}
        self._catalogue = _catalogue(self._offered.values())
        self._is_searched = len(self._catalogue) > _CATALOGUE_SIZE
        options: Options = {"effect": "read", "pinned": True}
        tools = [Tool(self.load_skill, **options | {"keep": True}), Tool(self.read_skill_file, **options)]
        if self._is_searched:
            tools.append(Tool(self.search_skills, **options))
        else:
            for tool in tools:  # a small model makes up names
                tool.parameters["properties"]["name"]["enum"] = list(self._offered)
        super().__init__(tools if self._offered else (), name="Skills", enabled=enabled)

    @property
    def folders(self) -> list[Path]:
        """The folders that a workspace's commands need to read, to run the skills' scripts."""
        tops = [top.resolve() for top in self._tops]
        linked = (each.folder for each in self.skills.values() if not any(map(each.folder.is_relative_to, tops)))
        return list(dict.fromkeys([*tops, *linked]))

    @cached_property
    def guidance(self) -> str:
        if not self._offered:
            return ""
        if not self._is_searched:
            return (
                "Each skill below holds instructions for one kind of task. When the task matches a skill, first call "
                f"load_skill with its name, and then follow what it says.\n{self._catalogue}"
            )
        names = ", ".join(self._offered)
        text = (
            f"There are {len(self._offered):,} skills, each with instructions for one kind of task. Before you begin a "
            "task, call search_skills. If a skill matches, call load_skill with its name, and follow what it says."
        )
        return f"{text}\nTheir names: {names}." if len(names) <= _NAMES_SIZE else text

    def load_skill(self, context: Context[Any], name: str) -> str:
        """Load a skill's instructions. Do it before you begin a task that the skill is for.

        Args:
            name: The skill's name.
        """
        skill = self._find(name)
        text = skill.instructions().strip() or skill.description
        if files := skill.files():
            text += (
                f"\n\nFiles of the skill {skill.name}, to read with read_skill_file when needed: {', '.join(files)}\n"
                f"To run one of them, you need a tool for commands. Their folder is {skill.folder}"
            )
        seen = context.redact(text)
        if any(isinstance(each, ToolResult | User) and each.keep and seen in each.text for each in context.messages):
            return f"The skill {skill.name} is loaded already. Follow its instructions above."
        return text

    def read_skill_file(self, name: str, path: str) -> str | Media:
        """Read one of the files that a loaded skill refers to.

        Args:
            name: The skill's name.
            path: The file, relative to the skill's folder.
        """
        return self._find(name).read_file(path)

    def search_skills(self, query: str) -> str:
        """Find the skills for a task. Returns their names and descriptions, the best first.

        Args:
            query: The task, in a few words.
        """
        if found := self._search(query):
            return f"Load the one that fits with load_skill:\n{_catalogue(found)}"
        return "No skill matches. Try other words, or go on without one."

    def __repr__(self) -> str:
        return f"Skills({', '.join(repr(str(top)) for top in self._tops)})"

    def _find(self, name: str) -> Skill:
        if skill := self._offered.get(name):
            return skill
        alike = [skill for known, skill in self._offered.items() if _plain(known) == _plain(name)]
        if len(alike) == 1:
            return alike[0]
        missing = f"There is no skill named {clip(name, 80)!r}."
        near = [*close_matches(name[:200], self._offered, 2), *(skill.name for skill in self._search(name))]
        if not near:
            raise ToolError(f"{missing} Search with other words.")
        nearest = _catalogue(self._offered[known] for known in dict.fromkeys(near))
        raise ToolError(f"{missing} The nearest are:\n{nearest}")

    def _search(self, query: str) -> list[Skill]:
        return [self._offered[tool.name] for tool in self._index.search(query, _SEARCH_RESULTS)]

    @cached_property
    def _index(self) -> "ToolIndex":
        from ferrule.search import ToolIndex

        definitions = ({"name": name, "description": skill.description} for name, skill in self._offered.items())
        return ToolIndex(map(Tool.define, definitions))


def _folder(given: str | os.PathLike[str]) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if path.name.lower() == "skill.md" and path.is_file():
        return path.parent
    if not path.is_dir():
        raise ConfigError(f"There is no folder {path} to take skills from.")
    return path


def _read_all(tops: list[Path]) -> dict[str, Skill]:
    found: dict[str, Skill] = {}
    for skill in (skill for top in tops for skill in _read_under(top)):
        first = found.setdefault(skill.name, skill)
        if first.description != skill.description:  # else it is a copy, installed for another client
            warn_visibly(log, f"The skill in {skill.folder} is left out: {first.folder} has its name, {skill.name}.")
    return found


def _read_under(top: Path) -> Iterator[Skill]:
    """One bad skill among others is only reported. One that was named by its own folder is an error."""
    for file in skill_files(top):
        try:
            yield Skill.read(file)
        except MissingExtra:
            raise
        except ValueError as error:
            if file.parent == top:
                raise ConfigError(f"{file} is not a skill. {error}") from None
            warn_visibly(log, f"{file} is left out. {error}")


def _chosen(skills: dict[str, Skill], include: Iterable[str] | None, exclude: Iterable[str]) -> dict[str, Skill]:
    wanted = ("*",) if include is None else as_patterns(include)
    unwanted = as_patterns(exclude)
    for pattern in (*wanted, *unwanted):
        if pattern != "*" and not any(matches(name, [pattern]) for name in skills):
            raise ConfigError(f"No skill matches {pattern!r}. The skills are: {clip(', '.join(skills), 1000)}.")
    return {name: skill for name, skill in skills.items() if matches(name, wanted) and not matches(name, unwanted)}


def _catalogue(skills: Iterable[Skill]) -> str:
    return "\n".join(f"- {skill.name}: {clip(skill.description, _DESCRIPTION_SIZE)}" for skill in skills)


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
