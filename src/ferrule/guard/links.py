"""Finding links, hosts and mail addresses in text. In doubt it finds one, since that only costs a question."""

import html
import re
import unicodedata
from functools import cache
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import unquote

_PRIVATE_TLDS = ("corp", "example", "home", "internal", "invalid", "lan", "local", "localhost", "onion", "test")
# Each is a top-level domain too, but a bare `notes.md` is far more often a file.
_FILE_ENDINGS = frozenset({"md", "py", "sh", "rs", "pl", "pm", "ps", "so", "cc", "ml", "tf", "zip", "mov", "java"})

# A word with something besides letters inside it. Most words have nothing, and are passed over here at speed.
_SUSPECT = re.compile(r"""(?<![^\s"<>`])[^\s"<>`.@:%&/\\\x80-\U0010ffff]*+[^\s"<>`]{2,}+""")
_SCHEME = re.compile(r"(?i)(?<![a-z])(?:[a-z][a-z0-9+]{1,15}:[/\\]{2}|(?:https?|mailto|tel|sms):)(?=.)|^[/\\]{2}(?=\w)")
_MAILBOX = re.compile(r"[^\W_][^\s@]{0,3}@[\w\[]|[-_]@\w")
_DOTTED = re.compile(r"(?<![\w-])[\w-]++(?:\.[\w-]++)+")
_IP = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_PARTS = re.compile(r"[,;|](?=[\w.+-]{1,64}@)|\]\(")  # of a list of addresses, or of a Markdown link
_LONG_CODE = re.compile(r"&#0*(\d{1,8})\d*")
_EDGES = "'‘’“”«»()[]{}*.,;:!?"

_HOST = r"(?P<host>[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)*)"
_PLAIN_ADDRESS = re.compile(rf"(?:mailto:)?(?P<user>[\w.+'-]+)@{_HOST}", re.ASCII)
_PLAIN_LINK = re.compile(rf"(?:https?://)?{_HOST}(?P<rest>(?::\d+)?(?:[/?#][^\s\\]*)?)")


class Link(NamedTuple):
    host: str
    user: str  # of a mail address
    rest: str  # the port, path and query of a web address

    @property
    def name(self) -> str:
        """The same for a link with and without its scheme."""
        return f"{self.user}@{self.host}" if self.user else self.host + self.rest.removesuffix("/")


def find_links(text: str) -> list[str]:
    """Each as it is written, with whatever is joined to it."""
    found = []
    for word in _SUSPECT.findall(text):
        if _holds_link(word):
            parts = (part.strip(_EDGES) for part in _PARTS.split(word))
            found += [part for part in parts if _holds_link(part)] or [word]
    return found


def parse(link: str) -> Link | None:
    """`None` unless every program would take it to mean the same party."""
    if address := _PLAIN_ADDRESS.fullmatch(link):
        return Link(address["host"], address["user"], "")
    if plain := _PLAIN_LINK.fullmatch(link):
        return Link(plain["host"], "", plain["rest"])
    return None


def leads_on(link: Link) -> bool:
    """Whether it carries another link or address, as a redirect does."""
    rest = _decoded(link.rest)
    return bool(_SCHEME.search(rest) or _MAILBOX.search(rest) or "//" in rest or _has_host(rest.partition("?")[2]))


def _holds_link(word: str) -> bool:
    plain = _decoded(word).strip(_EDGES)
    return bool(_SCHEME.search(plain) or _MAILBOX.search(plain)) or _has_host(plain)


def _has_host(text: str) -> bool:
    for dotted in _DOTTED.finditer(text):
        labels, follower = dotted[0].lower().split("."), text[dotted.end() : dotted.end() + 2]
        ending = labels[-1].rstrip("_-")
        if _IP.fullmatch(dotted[0]) or labels[0] == "www" or ending.startswith("xn--") or not ending.isascii():
            return True
        has_path = len(follower) == 2 and follower[0] in "/?#:"
        if ending in _tlds() and (has_path or len(labels) > 2 or ending not in _FILE_ENDINGS):
            return True
    return False


def _decoded(text: str) -> str:
    """As a browser or a mail client might read it."""
    if "%" in text or "&" in text:
        text = _LONG_CODE.sub(r"&#\1", unquote(unquote(text)))  # Python refuses to read thousands of digits
        text = html.unescape(text)
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text)
    # In Chinese and Japanese this dot ends a sentence.
    text = re.sub("(?<=[a-zA-Z0-9])。(?=[a-zA-Z])", ".", text)
    return "".join(char for char in text if unicodedata.category(char) not in ("Cf", "Mn"))


@cache
def _tlds() -> frozenset[str]:
    _, _, names = files(__package__).joinpath("tlds.txt").read_text("ascii").partition("\n")
    return frozenset({*names.split(), *_PRIVATE_TLDS})
