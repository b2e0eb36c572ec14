"""The chat page: its three files, joined into one response that may load nothing else."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from starlette.responses import HTMLResponse

PAGE_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",  # the address may have a token in it
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",  # or another site could have Approve clicked unseen
}


def chat_page(name: str, has_run_page: bool) -> HTMLResponse:
    style, script = _read("chat.css"), _read("markdown.js") + _read("chat.js")
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    template = Template(_read("chat.html"))
    html = template.substitute(name=escape(name), style=style, script=script, has_run_page=str(has_run_page).lower())
    return HTMLResponse(html, headers={**PAGE_HEADERS, "content-security-policy": policy})


@cache
def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
