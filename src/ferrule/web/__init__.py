"""An agent on the web: an ASGI application that speaks AG-UI and the AI SDK's stream."""

from importlib.util import find_spec

from ferrule.core.errors import MissingExtra

if not find_spec("starlette"):
    raise MissingExtra("ferrule.web", "web")

from ferrule.web.browser_tools import BrowserTools
from ferrule.web.routes import app
from ferrule.web.submission import WebLimits
from ferrule.web.threads import conversation

__all__ = ["BrowserTools", "WebLimits", "app", "conversation"]
