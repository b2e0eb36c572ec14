"""Rules that let a command run unasked by its first words.

Only a simple command can match: words and quotes, in a grammar so small that bash can read it in just one way.
"""

import os
import re
import shlex

from msgspec import Struct

from ferrule.core.errors import ConfigError

_WORD = re.compile(r"""(?:[\w@%+=:,./^~*?\[\]-]|'[^']*'|"(?:[^"$`\\]|\\[^\n])*+")++""")
_SIMPLE = re.compile(rf"[ \t]*+(?:{_WORD.pattern}[ \t]*+)++")
_SUBSTITUTION = re.compile(r"`|\$[({\[]")  # even in quotes, since builtins such as `test -v` expand their arguments
_EXPANDS = re.compile(r"[~*?\[]")
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_NAME = re.compile(r"[A-Za-z][\w:.-]*")

# These only shape a suggestion. The first kind does one thing for each subcommand; the second runs what it is given.
_HAS_SUBCOMMANDS = re.compile(
    r"git|gh|npm|npx|pnpm|yarn|bunx?|deno|pip[\dx.]*|uvx?|poetry|pdm|hatch|conda|cargo|go|make|just|mvn|gradlew?|"
    r"dotnet|bundle|gem|composer|docker|podman|kubectl|helm|terraform|aws|gcloud|az|apt|apt-get|brew"
)
_RUNS_ANYTHING = re.compile(
    r"(ba|da|z|k|fi)?sh|python[\d.]*|node|ruby|perl|php|lua|java|[gm]?awk|sed|find|xargs|env|sudo|doas|su|ssh|"
    r"eval|exec|source|\.|command|builtin|trap|time|timeout|nice|nohup|setsid|stdbuf|watch|coproc|rm"
)
_LEADS_ON = ("run", "exec", "x", "dlx", "pip", "tool", "compose")


class CommandRule(Struct, frozen=True):
    """A simple command that starts with `prefix` runs unasked, and may have this network and these paths."""

    prefix: str
    network: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        words = words_of(self.prefix)
        if not words or None in words:
            raise ConfigError(
                f"{self.prefix!r} cannot be a rule. Give the first words of a command, such as 'npm test', "
                "with no wildcard, operator or variable."
            )
        if isinstance(self.read, str) or isinstance(self.write, str):
            raise ConfigError(f"In the rule for {self.prefix!r}, read and write must be lists of paths.")

    def matches(self, command: str) -> bool:
        prefix = words_of(self.prefix)
        return words_of(command)[: len(prefix)] == prefix


def words_of(command: str) -> list[str | None]:
    """Empty unless the command is simple. A word that the shell may expand to others is None."""
    command = command.strip(" \t\n")
    if _SUBSTITUTION.search(command) or not _SIMPLE.fullmatch(command):
        return []
    return [None if _may_expand(word) else _unquoted(word) for word in _WORD.findall(command)]


def _may_expand(word: str) -> bool:
    return bool(_EXPANDS.search(_QUOTED.sub("", word)))


def _unquoted(word: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        text = quoted[0][1:-1]
        return re.sub(r'\\([$"\\])', r"\1", text) if quoted[0].startswith('"') else text

    return _QUOTED.sub(content, word)


def suggest_prefix(command: str) -> str | None:
    """The words that name what a command does, such as `git commit`. All of them, where fewer would allow anything."""
    words = words_of(command)
    if not words or not words[0] or "=" in words[0]:
        return None
    program = os.path.basename(words[0])
    length = 1
    if program.startswith("python") and words[1:2] == ["-m"]:
        length = _after_subcommands(words, 2)
    elif _HAS_SUBCOMMANDS.fullmatch(program):
        length = _after_subcommands(words, _first_subcommand(program, words))
    elif _RUNS_ANYTHING.fullmatch(program):
        length = len(words)
    prefix = [word for word in words[:length] if word is not None]
    is_bare_launcher = length == 1 and (_HAS_SUBCOMMANDS.fullmatch(program) or _RUNS_ANYTHING.fullmatch(program))
    return None if len(prefix) < length or is_bare_launcher else shlex.join(prefix)


def _first_subcommand(program: str, words: list[str | None]) -> int:
    """The index from which the words say what is done, not to what."""
    if program in ("gcloud", "az") or words[:2] == ["yarn", "workspaces"]:  # their groups nest to any depth
        return len(words)
    if words[:2] == ["yarn", "workspace"]:  # yarn workspace app test
        return 3
    if program in ("gh", "aws") and len(words) > 2 and _NAME.fullmatch(words[1] or ""):  # gh pr view
        return 2
    return 1


def _after_subcommands(words: list[str | None], start: int) -> int:
    for length, word in enumerate(words[start:], start + 1):
        if not word or not _NAME.fullmatch(word) or (_RUNS_ANYTHING.fullmatch(word) and word not in _LEADS_ON):
            break
        if word not in _LEADS_ON:
            return length
    return len(words)
