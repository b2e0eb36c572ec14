"""Every error that Ferrule raises, and those that a tool may raise to it."""

from ferrule.core.base_error import FerruleError as FerruleError


class ConfigError(FerruleError, ValueError):
    """A setting or an argument cannot work."""


class MissingKey(ConfigError):
    """The provider needs an API key and none was given."""


class MissingExtra(ConfigError, ImportError):
    """A feature needs packages that are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the extra "{extra}". {_how_to_install(extra)}')


def _how_to_install(extra: str) -> str:
    """Whoever installed from a wheel or from git has no folder, so name that source again (PEP 610)."""
    import json
    import shlex
    from importlib.metadata import distributions

    records = (each.read_text("direct_url.json") for each in distributions(name="ferrule"))
    origin = json.loads(next(records, None) or "{}")
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    elif "archive_info" in origin:
        source = origin["url"]
    else:
        return f'In Ferrule\'s folder, run: pip install ".[{extra}]"'
    return f"Run: pip install {shlex.quote(f'ferrule[{extra}] @ {source}')}"


class DefinitionError(ConfigError, TypeError):
    """A callable or a JSON definition cannot be a tool."""


REFUSING_STATUSES = (400, 415, 422)  # with these, a server may object to what the request holds


class ProviderError(FerruleError):
    """A model request failed. `retry` says whether the same request may yet succeed."""

    def __init__(
        self, message: str, *, status: int | None = None, retry: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry = retry
        self.retry_after = retry_after


class AuthenticationError(ProviderError):
    """The provider refused the key."""


class UnknownModel(ProviderError):
    """The provider has no such model."""


class QuotaExceeded(ProviderError):
    """The account is out of credit; waiting does not help."""


class RateLimited(ProviderError):
    """The provider still asked to slow down after every retry."""


class ContextOverflow(ProviderError):
    """The request is larger than the model's context. `window` is its size, if the provider named it."""

    window: int | None = None


class RequestTooLarge(ProviderError):
    """The request has more bytes than the server takes, which says nothing of the model's context."""


class ContentRejected(ProviderError):
    """The provider refuses an image, a PDF or other content of the request."""


class AnswerError(FerruleError):
    """The model's last message cannot be taken as an answer. `text` is what it wrote."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


class Refusal(AnswerError):
    """The model or the provider's filter declined to answer."""


class CutOff(AnswerError):
    """The answer stopped at a token limit."""


class InvalidOutput(AnswerError):
    """The answer was still malformed after the model was told what was wrong."""


class NotFinished(FerruleError):
    """The run has no answer: it is paused, or it stopped."""


class Cancelled(FerruleError):
    """The run was cancelled, or its stream was left before it ended."""


class RunFailed(FerruleError):
    """A run ended with an error in another process, or died there."""


class ResumeError(FerruleError, ValueError):
    """There is nothing to resume, or a decision names no pending call."""


class CallNotReady(ResumeError):
    """An approved call cannot start, as its toolset is down or `deps` is missing. The approval is not spent."""


class IllegalEntry(ConfigError):
    """An entry cannot follow those before it, as a user's message cannot come between a call and its result."""


class NotOwner(FerruleError):
    """The thread belongs to another user."""


class Abort(FerruleError):
    """Raise it in a tool, a hook, a policy or a check to end the run. The caller gets this very exception."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class StoreError(FerruleError):
    """The journal could not be read or written."""


class ThreadBusy(StoreError):
    """Another run is writing to this thread."""


class ToolError(Exception):
    """Raise it in a tool to give the model exactly this message as an error result."""


class OutcomeUnknown(ToolError):
    """Raise it in a tool whose effect may or may not have happened. A `write` call is then not repeated."""


class Unreachable(ToolError):
    """Raise it in a tool that could not even send its request. An approval of the call is then not spent."""


class Denied(ToolError):
    """A call that middleware or another tool made was refused, by a policy, a person or the repeat guard."""


class Suspended(BaseException):
    """A call stops without a result, because it or a call under it waits. It is entered again on resuming.

    Like a cancellation it is no failure, so `except Exception` lets it through.
    """


class LimitReached(BaseException):
    """A step needs a further request, and a limit does not allow it. Middleware's `except Exception` must not retry."""


class Escalated(BaseException):
    """Carries an error that ends the whole run up through calls, which would take it for their own failure."""

    def __init__(self, error: Exception) -> None:
        self.error = error
