"""What the user adds to every request. The model neither sees nor sets it, and it is removed from responses."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from ferrule._runtime.futures import awaited
from ferrule._runtime.thread_pool import in_thread
from ferrule.core.context import RunContext
from ferrule.core.errors import ConfigError, Unreachable
from ferrule.core.secrets import is_credential_field, is_secret
from ferrule.openapi.document import Document, inside
from ferrule.openapi.reader import HEADER_NAME, Parameter
from ferrule.tools.failures import may_have_happened
from ferrule.tools.serialization import describe

Values = Mapping[str, str] | Callable[[RunContext[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]]

# The client sets these. OpenAPI itself says to ignore the first three as parameters.
_CLIENT_HEADERS = (
    *("accept", "content-type", "authorization", "proxy-authorization", "cookie", "host", "accept-encoding"),
    *("content-length", "transfer-encoding", "connection", "upgrade", "te", "expect"),
)
_NO_CREDENTIAL = re.compile(r"idempoten|page|continuation|next|cursor|partition", re.IGNORECASE)
_QUERY_CREDENTIAL = re.compile(r"(api|access|auth)[-_]?(key|token)|(client[-_]?)?secret", re.IGNORECASE)


class Credentials:
    """`api_keys` are those that the spec declares, as (location, lowercase name)."""

    def __init__(
        self, headers: Values | None, query: Values | None, api_keys: set[tuple[str, str]], hidden: Iterable[str]
    ) -> None:
        self._headers = headers if callable(headers) else checked_headers(headers or {})
        self._query = query if callable(query) else _checked_text(query or {}, "query")
        self._api_keys = api_keys
        self._hidden = {name.lower() for name in hidden}
        self.reserved = api_keys | {("header", name) for name in _CLIENT_HEADERS}
        if not callable(self._headers):
            self.reserved |= {("header", name.lower()) for name in self._headers}
            self.reserved |= {("cookie", name.lower()) for name in cookies_in(self._headers)}
        if not callable(self._query):
            self.reserved |= {("query", name.lower()) for name in self._query}

    def __bool__(self) -> bool:
        return bool(self._headers or self._query)

    @property
    def plain_values(self) -> list[tuple[str, str]]:
        """The fixed headers and query values that are no secret, such as a tenant or a version."""
        return sorted(
            (name.lower(), value)
            for location, values in (("header", self._headers), ("query", self._query))
            if not callable(values)
            for name, value in values.items()
            if not self._is_secret_field(location, name)
        )

    def hides(self, parameter: Parameter) -> bool:
        """What a function will give is not known yet, so then the parameter's name must tell."""
        location, name = parameter.location, parameter.name.lower()
        if location == "path":
            return False
        if (location, name) in self.reserved or name in self._hidden:
            return True
        if location == "query":
            return callable(self._query) and bool(_QUERY_CREDENTIAL.fullmatch(name))
        return callable(self._headers) and _is_credential(name)

    async def for_call(self, context: RunContext[Any]) -> tuple[dict[str, str], dict[str, str]]:
        """The headers and the query's values."""
        try:
            headers, query = await _values(self._headers, context), await _values(self._query, context)
        except Exception as error:
            if may_have_happened(error):  # a token service timed out, which says nothing of this call's effect
                raise Unreachable(f"Not sent: the credentials could not be had. {describe(error)}") from None
            raise
        return checked_headers(headers), _checked_text(query, "query")

    def secrets(self, headers: Mapping[str, str], query: Mapping[str, str]) -> set[str]:
        """The values to remove from responses. One such as an API's version is none, and stays in results."""
        found = set(cookies_in(headers).values())
        for location, values in ("header", headers), ("query", query):
            for name, value in values.items():
                if self._is_secret_field(location, name):
                    found |= {value, value.rpartition(" ")[2]}  # with and without its scheme, such as Bearer
        return set(filter(is_secret, found))

    def _is_secret_field(self, location: str, name: str) -> bool:
        return (location, name.lower()) in self._api_keys or _is_credential(name)


def api_keys(document: Document) -> set[tuple[str, str]]:
    """The location and lowercase name of each parameter that the spec declares to be a credential."""
    place = "#/securityDefinitions" if document.is_swagger else "#/components/securitySchemes"
    schemes = (document.get(inside(place, name)) for name in document.members(place))
    keys = (scheme for scheme in schemes if isinstance(scheme, dict) and scheme.get("type") == "apiKey")
    return {(str(scheme.get("in")).lower(), str(scheme.get("name")).lower()) for scheme in keys}


def cookies_in(headers: Mapping[str, str]) -> dict[str, str]:
    line = next((value for name, value in headers.items() if name.lower() == "cookie"), "")
    pairs = (cookie.strip().partition("=") for cookie in line.split(";"))
    return {name: value for name, _, value in pairs if name}


def checked_headers(headers: Any) -> dict[str, str]:
    """No message quotes a value. A token that was read from a file often ends in a line break."""
    checked = {name: value.strip() for name, value in _checked_text(headers, "headers").items()}
    for name, value in checked.items():
        if not HEADER_NAME.fullmatch(name):
            raise ConfigError("headers has a name that no header can have. Write it as {name: value}.")
        if not value.isprintable():
            raise ConfigError(f"The header {name} must be one line of text.")
    return checked


def _checked_text(values: Any, option: str) -> dict[str, str]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"{option} must be a mapping, or a function that returns one, not {type(values).__name__}.")
    for name, value in values.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise ConfigError(f"In {option}, the value of {name} must be text, not {type(value).__name__}.")
    return dict(values)


def _is_credential(name: str) -> bool:
    return is_credential_field(name) and not _NO_CREDENTIAL.search(name)


async def _values(given: Values, context: RunContext[Any]) -> Any:
    if not callable(given):
        return given
    value = given(context) if inspect.iscoroutinefunction(given) else await in_thread(given, context)
    return await awaited(value)
