"""What a client is told of a failed run. The error's own text may name hosts, accounts and models, so none is sent."""

from ferrule.core import errors

_ABOUT_THE_MESSAGE = {
    errors.ContextOverflow.__name__: "The request is too long for the model.",
    errors.RequestTooLarge.__name__: "The request is too large for the model's provider.",
    errors.ContentRejected.__name__: "The model's provider does not accept a file or other content of the request.",
}
_OTHER = {
    errors.RateLimited.__name__: "The model is busy. Try again in a moment.",
    errors.Refusal.__name__: "The model declined to answer.",
    errors.CutOff.__name__: "The answer was cut off, as it is longer than the model may write.",
}


def failure_message(detail: str, was_withdrawn: bool) -> str:
    """`detail` is the journal's, which begins with the error's class. A withdrawn message has left the thread."""
    kind = detail.partition(":")[0]
    if was_withdrawn and (kind in _ABOUT_THE_MESSAGE or kind == errors.ProviderError.__name__):
        cause = _ABOUT_THE_MESSAGE.get(kind, "The model's provider refused the request.")
        return f"{cause} Your message was not kept. Change it, and send it again."
    return _ABOUT_THE_MESSAGE.get(kind) or _OTHER.get(kind, "The run failed.")
