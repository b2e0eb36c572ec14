"""Files that go with a message. They are attachments, so the guard does not take what they say for the user's word."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ferrule.core.errors import ConfigError
from ferrule.core.file_formats import media_type_of
from ferrule.core.messages import Media
from ferrule.core.secrets import redact
from ferrule.tools.secret_files import SecretFiles

_MAX_TEXT = 200_000  # bytes
_MAX_MEDIA = 50_000_000
_WORD = r"""(?:"[^"\n]+"|'[^'\n]+'|(?:\\ |\S)+)"""
_MENTION = re.compile(rf"(?<!\S)\(?(@?)({_WORD})")
_LIKE_A_PATH = re.compile(r"[^(]*[./][^(]*")  # unlike @someone or @app.get("/")
_IMAGE = re.compile(r"(?i)[/~].*\.(png|jpe?g|gif|webp)")


def read(path: str | Path, name: str = "") -> Media:
    """An image, a PDF or text. Raises `ConfigError` for anything else."""
    name = name or os.path.basename(path)
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_MEDIA + 1)
    except OSError as error:
        raise ConfigError(f"{name} cannot be attached: {error.strerror}.") from None
    media_type = media_type_of(data) or ""
    is_media = media_type.startswith(("image/", "application/pdf"))
    limit = _MAX_MEDIA if is_media else _MAX_TEXT
    if len(data) > limit:
        raise ConfigError(f"{name} cannot be attached: it is larger than {limit:,} bytes. Have the model read it.")
    if is_media:
        return Media(data, media_type, name)
    if b"\0" not in data:
        with suppress(UnicodeDecodeError):
            return of_text(data.decode("utf-8-sig").replace("\r\n", "\n"), name)
    raise ConfigError(f"{name} cannot be attached: it is not an image, a PDF or text in UTF-8.")


def of_text(text: str, name: str) -> Media:
    return Media((redact(text) or "(empty)").encode(), "text/plain", name)


def mentioned(message: str, folder: Path) -> tuple[dict[Path, str], list[str]]:
    """The files that it names as @PATH, and the images that were dropped on the terminal, which pastes their paths.

    Each comes with its name as it was typed. Second come the words that look like an @PATH and name nothing.
    """
    found = {}
    missing = []
    for at, word in _MENTION.findall(message):
        given = _unquoted(word)
        for name in (given, given.rstrip(".,;:!?)")):
            path = folder / os.path.expanduser(name)
            if (at or _IMAGE.fullmatch(name)) and os.path.isfile(path):
                found[path] = name
                break
        else:
            if at and _LIKE_A_PATH.fullmatch(name) and not os.path.isdir(path):
                missing.append(name)
    return found, missing


def read_mentioned(path: Path, name: str) -> Media:
    """Like `read`, but it refuses a secrets file."""
    secrets = SecretFiles()
    if secrets.is_path(str(path)) or secrets.is_path(str(path.resolve())):
        raise ConfigError(f"{name} is a secrets file. Without the @, the model can ask you for it.")
    return read(path, name)


def _unquoted(word: str) -> str:
    if word[0] in "\"'" and word[-1] == word[0]:
        return word[1:-1]
    return word.replace("\\ ", " ")
