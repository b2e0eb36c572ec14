"""Building HTML so that plain text cannot become markup, and writing figures for people."""

import re
from html import escape

from ferrule.core.secrets import redact
from ferrule.core.text import valid_unicode

# A browser would drop these, or let them reorder the text around them.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


class Html(str):
    """Markup. Any other string is escaped on its way into a tag."""


def join(*children: str | None) -> Html:
    return Html("".join([child if isinstance(child, Html) else _escaped(child) for child in children if child]))


def tag(selector: str, *children: str | None, **attributes: str | None) -> Html:
    """`tag("p.note", "text", id="x")`. The selector must not come from outside; an attribute of `None` is left out."""
    name, *classes = selector.split(".")
    start = f'{name} class="{" ".join(classes)}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            start += f' {key.replace("_", "-")}="{_escaped(value)}"'
    return Html(f"<{start}>" if name in ("img", "meta") else f"<{start}>{join(*children)}</{name}>")


def _escaped(text: str) -> str:
    return escape(_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], valid_unicode(text)))


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.4f}" if 0 < cost < 1 else f"${cost:,.2f}"


def preview(text: str, size: int = 120) -> str:
    line = " ".join(redact(text[: size * 4]).split())
    return line if len(line) <= size else f"{line[:size]}…"
