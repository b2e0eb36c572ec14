"""Telling from a tool's exception whether its request may have been carried out all the same.

Clients are known by the names of their exceptions, since none of them is a dependency.
"""

import socket
import ssl
from collections.abc import Iterator
from traceback import walk_tb

from ferrule.core.errors import OutcomeUnknown, Unreachable

# No connection was made, so nothing was sent.
_NEVER_CONNECTED = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"),  # httpx, httpcore, requests
    *("ConnectTimeoutError", "NewConnectionError", "EmptyPoolError"),  # urllib3, botocore
    *("ClientConnectorError", "ConnectionTimeoutError"),  # aiohttp
    *("EndpointConnectionError", "ProxyConnectionError"),  # botocore
    *("ConnectionTimeout", "ServerSelectionTimeoutError"),  # psycopg, pymongo
    *("ConnectionRefusedError", "gaierror", "SSLCertVerificationError", "SMTPConnectError"),
}
# The connection broke. Any name that speaks of a timeout counts too.
_BROKEN = {
    *("ConnectionError", "APIConnectionError"),  # built in, and the same word in requests, redis and vendors' SDKs
    *("IncompleteRead", "IncompleteReadError", "BadStatusLine", "SSLEOFError", "SMTPServerDisconnected"),
    *("EOFError", "BrokenExecutor"),  # ftplib, a pipe or a pool whose other process has died
    *("NetworkError", "RemoteProtocolError"),  # httpx, httpcore
    *("ProtocolError", "ChunkedEncodingError"),  # urllib3, requests
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("ConnectionClosed", "ConnectionClosedError", "ResponseStreamingError"),  # websockets, botocore
    *("ConnectionDoesNotExistError", "AutoReconnect", "DisconnectionError"),  # asyncpg, pymongo, SQLAlchemy
}
_TIMEOUT_WORDS = ("Timeout", "TimedOut", "DeadlineExceeded")
_GATEWAY_STATUSES = (502, 504)
_STATUS_FIELDS = ("status_code", "status", "code", "http_status")
_CURL_LOST = (18, 28, 52, 55, 56)  # a partial reply, a timeout, no reply, and a failure to send or to receive
_MYSQL_LOST = (2006, 2013)
# The standard library raises a bare `TimeoutError` wherever time runs out, so only its place tells.
_CONNECTING = (socket.create_connection.__code__, ssl.SSLSocket.do_handshake.__code__)


def may_have_happened(error: BaseException) -> bool:
    """Whether the exception, or any in its chain, is a timeout, a broken connection, or HTTP 502 or 504."""
    seen: set[int] = set()
    stack = [(error, False)]
    while stack:
        link, connecting = stack.pop()
        if id(link) in seen or isinstance(link, Unreachable):
            continue
        seen.add(id(link))
        if isinstance(link, OutcomeUnknown):
            return True
        unsent = connecting or _never_connected(link) or any(map(_never_connected, _wrapped(link)))
        if unsent and _follows_redirect(link):
            return True
        if _is_gateway_failure(link) or (not unsent and _is_lost(link)):
            return True
        # A client's "could not connect" speaks for the errors that it wraps, down to the system's own. Whatever
        # that one interrupted is an earlier attempt.
        covers = (connecting or _never_connected(link)) and not _is_system_error(link)
        stack += [(cause, covers) for cause in _links(link)]
    return False


def _links(error: BaseException) -> Iterator[BaseException]:
    yield from _causes(error)
    if error.__context__:  # also if `from None` hides it
        yield error.__context__
    if isinstance(error, BaseExceptionGroup):
        yield from error.exceptions


def _causes(error: BaseException) -> list[BaseException]:
    held = (error.__cause__, _field(error, "reason"), *error.args)
    return [cause for cause in held if isinstance(cause, BaseException)]


def _wrapped(error: BaseException) -> Iterator[BaseException]:
    """The errors that this one only restates, at any depth."""
    level = [error]
    for _ in range(10):
        inner = [cause for each in level for cause in _causes(each) or _implicit_cause(each)]
        yield from inner
        level = inner


def _implicit_cause(error: BaseException) -> list[BaseException]:
    """redis and Stripe raise their one word for any network failure inside `except`, with no `from`."""
    restates = type(error).__name__ in ("ConnectionError", "APIConnectionError") and not isinstance(error, OSError)
    return [error.__context__] if restates and error.__context__ else []


def _names(error: BaseException) -> list[str]:
    return [cls.__name__ for cls in type(error).__mro__]


def _is_system_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and type(error).__module__ in ("builtins", "socket", "ssl")


def _never_connected(error: BaseException) -> bool:
    if not _NEVER_CONNECTED.isdisjoint(_names(error)):
        return True
    return isinstance(error, OSError) and any(frame.f_code in _CONNECTING for frame, _ in walk_tb(error.__traceback__))


def _follows_redirect(error: BaseException) -> bool:
    """Then the first request was sent and answered. No client says so, so only the place of the error tells."""
    for frame, _ in walk_tb(error.__traceback__):
        client = str(frame.f_globals.get("__name__")).partition(".")[0]
        if (client, frame.f_code.co_name) in (("urllib", "http_error_302"), ("requests", "resolve_redirects")):
            return True
        if client.startswith(("httpx", "aiohttp")) and frame.f_locals.get("history"):
            return True
        if client == "urllib3":
            history = _field(frame.f_locals.get("retries"), "history")
            if isinstance(history, tuple) and any(_field(each, "redirect_location") for each in history):
                return True
    return False


def _is_lost(error: BaseException) -> bool:
    names = _names(error)
    if not _BROKEN.isdisjoint(names) or any(word in name for name in names for word in _TIMEOUT_WORDS):
        return True
    if "RpcError" in names and callable(code := _field(error, "code")):  # gRPC, which does not say how far it got
        return _field(code(), "name") in ("DEADLINE_EXCEEDED", "UNAVAILABLE")
    if type(error).__module__ == "pycurl":
        return bool(error.args) and error.args[0] in _CURL_LOST
    return "OperationalError" in names and _is_lost_database(error)


def _is_lost_database(error: BaseException) -> bool:
    if type(error).__module__.startswith("psycopg"):
        # The server gives a code with every error of its own. A failure to connect carries the failed connection.
        code = _field(error, "sqlstate") or _field(error, "pgcode")
        return code is None and _field(error, "pgconn") is None
    return bool(error.args) and error.args[0] in _MYSQL_LOST


def _is_gateway_failure(error: BaseException) -> bool:
    if template := _field(error, "SPECIFIC_ERROR"):  # urllib3 has run out of retries, and keeps the status only as text
        return any(str(error) == str(template).format(status_code=status) for status in _GATEWAY_STATUSES)
    response = _field(error, "response")
    statuses = [_status(holder) for holder in (error, response, _field(error, "resp"))]
    if isinstance(response, dict) and isinstance(metadata := response.get("ResponseMetadata"), dict):  # botocore
        statuses.append(metadata.get("HTTPStatusCode"))
    return any(status in _GATEWAY_STATUSES for status in statuses)


def _status(holder: object) -> int | None:
    found = (_field(holder, name) for name in _STATUS_FIELDS)
    return next((status for status in found if isinstance(status, int)), None)


def _field(holder: object, name: str) -> object:
    try:
        return getattr(holder, name, None)
    except Exception:  # a property of someone else's class
        return None
