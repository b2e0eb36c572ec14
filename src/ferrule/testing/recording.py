"""The file that holds a test's requests and replies. Each step spells out only what the one before it lacks."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ferrule.core import errors as core_errors
from ferrule.core.errors import ConfigError, ContextOverflow, ProviderError
from ferrule.core.messages import Assistant, Call, Citation, HostedCall, Native, Part, Text, Thinking
from ferrule.core.tokens import part_size
from ferrule.models import errors as model_errors
from ferrule.testing.chain import Chain, Piece
from ferrule.testing.mask import Mask
from ferrule.testing.transcript import Transcript, pieces, pretty

_Text = str | list[str] | dict[str, Any]  # one line, several lines, or a schema
_WORD = re.compile(r"\w+")
_ERRORS = {
    name: value
    for name, value in (vars(core_errors) | vars(model_errors)).items()
    if isinstance(value, type) and issubclass(value, ProviderError) and value is not model_errors.GenerationStopped
}


class Traits(Struct, omit_defaults=True):
    """The attributes of a `Model` that shape the requests to it."""

    name: str = ""
    provider: str = ""
    context_window: int | None = None
    max_tools: int | None = None
    adds_tools: bool = False


class Failure(Struct, omit_defaults=True, tag=True):
    """A `ProviderError` that a request ended with. `kind` is the name of its class."""

    kind: str
    message: str
    status: int | None = None
    window: int | None = None
    retry: bool = False

    @classmethod
    def of(cls, error: ProviderError) -> Self:
        """An error of the user's own class is kept as the nearest of Ferrule's, which is all that a run looks at."""
        kind = next(base for base in type(error).__mro__ if base in _ERRORS.values())
        return cls(kind.__name__, str(error), error.status, getattr(error, "window", None), error.retry)

    def error(self) -> ProviderError:
        error = _ERRORS.get(self.kind, ProviderError)(self.message, status=self.status, retry=self.retry)
        if isinstance(error, ContextOverflow):
            error.window = self.window
        return error


class Interaction(Struct):
    request: Transcript
    reply: Assistant | Failure


class _StoredInteraction(Struct, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    setup: dict[str, _Text] | None = None  # left out when it is that of the step before
    kept: int = 0  # pieces of the step before, its reply included, that the messages start with
    messages: list[dict[str, _Text]]
    reply: Assistant | Failure


class _RecordingFile(Struct, forbid_unknown_fields=True):
    ferrule_recording: Literal[1]
    models: dict[str, Traits]  # by agent
    steps: list[_StoredInteraction]


def read(path: Path, empty: Chain) -> tuple[dict[str, Traits], list[Interaction]]:
    try:
        file = msgspec.json.decode(path.read_text("utf-8-sig"), type=_RecordingFile)
    except ValueError as error:
        raise ConfigError(f"{path} is not a recording that can be read: {error}. Record it again.") from None
    steps: list[Interaction] = []
    setup: dict[str, str] = {}
    history = empty
    for stored in file.steps:
        setup = setup if stored.setup is None else dict(_unpack([stored.setup]))
        messages = history.start(stored.kept).plus(_unpack(stored.messages))
        steps.append(Interaction(Transcript(setup, messages), _padded(stored.reply)))
        history = _history(steps[-1])
    return file.models, steps


def write(path: Path, models: dict[str, Traits], steps: list[Interaction], mask: Mask, empty: Chain) -> None:
    """The same run gives the same bytes, in whatever order its agents happened to ask."""
    steps = [Interaction(mask(step.request), _cleaned(step.reply, mask)) for step in steps]
    order = {chain: place for place, chain in enumerate(empty.descendants())}
    steps.sort(
        key=lambda step: (
            step.request.setup.get("agent", ""),
            order[step.request.messages],
            [*step.request.setup.items()],
        )
    )
    stored, written = [], []
    setup: dict[str, str] = {}
    history = empty
    for step in steps:
        request = step.request
        kept = mask.chain(history).shared(request.messages)
        changed = None if request.setup == setup else {label: _pack(text) for label, text in request.setup.items()}
        new = [{label: _pack(text)} for label, text in request.messages.since(kept)]
        stored.append(_StoredInteraction(setup=changed, kept=kept, messages=new, reply=step.reply))
        setup, history = request.setup, _history(step)
        written += history.since(kept)
    _number_calls(stored, written)
    file = _RecordingFile(1, dict(sorted(models.items())), stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(file), indent=2) + b"\n")


def _history(step: Interaction) -> Chain:
    return step.request.messages.plus(pieces(step.reply) if isinstance(step.reply, Assistant) else ())


def _cleaned(reply: Assistant | Failure, mask: Mask) -> Assistant | Failure:
    """Without secrets, times, or what only the provider can read."""
    clean = mask.without_secrets
    if isinstance(reply, Failure):
        return replace(reply, message=clean(reply.message))

    def cleaned_json(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cleaned_json(each) for key, each in value.items()}
        if isinstance(value, list):
            return [cleaned_json(each) for each in value]
        return clean(value) if isinstance(value, str) else value

    def cleaned(part: Part) -> Part:
        if isinstance(part, Call):
            return Call(part.id, part.name, clean(part.arguments))
        if isinstance(part, Native):
            call = part.hosted
            return Native(
                part_size(part), call and HostedCall(call.name, cleaned_json(call.input), cleaned_json(call.output))
            )
        if isinstance(part, Text):
            citations = tuple(Citation(clean(each.url), clean(each.title)) for each in part.citations)
            return Text(clean(part.text), citations=citations)
        return Thinking(clean(part.text))

    return Assistant(
        tuple(map(cleaned, reply.parts)), reply.stop, clean(reply.detail), usage=reply.usage, cure=reply.cure
    )


def _padded(reply: Assistant | Failure) -> Assistant | Failure:
    """Of a provider's own block only the size is stored, since sizes decide when a run compacts."""
    if isinstance(reply, Failure):
        return reply
    parts = (
        Native(".." * (part.native - 1), part.hosted) if isinstance(part, Native) else part for part in reply.parts
    )
    return replace(reply, parts=tuple(parts))


def _number_calls(steps: list[_StoredInteraction], written: list[Piece]) -> None:
    """Put numbers of the same length in place of the ids that a provider makes up, unless some text quotes them."""
    replies = [(step, step.reply) for step in steps if isinstance(step.reply, Assistant)]
    words = {word for _, text in written for word in _WORD.findall(text)}
    ids = dict.fromkeys(call.id for _, reply in replies for call in reply.calls)
    new = {}
    for number, id in enumerate(ids, 1):
        is_quoted = words.issuperset(_WORD.findall(id))
        if len(id) > 8 and not is_quoted:
            new[id] = "call_" + str(number).zfill(len(id) - len("call_"))
    for step, reply in replies:
        parts = (replace(part, id=new.get(part.id, part.id)) if type(part) is Call else part for part in reply.parts)
        step.reply = replace(reply, parts=tuple(parts))


def _pack(text: str) -> _Text:
    if "\n" not in text:
        return text
    with suppress(ValueError, RecursionError):
        if isinstance(value := msgspec.json.decode(text), dict) and pretty(value) == text:
            return value
    return text.split("\n")


def _unpack(stored: list[dict[str, _Text]]) -> tuple[Piece, ...]:
    return tuple((label, _unpack_text(text)) for each in stored for label, text in each.items())


def _unpack_text(text: _Text) -> str:
    if isinstance(text, list):
        return "\n".join(text)
    return text if isinstance(text, str) else pretty(text)
