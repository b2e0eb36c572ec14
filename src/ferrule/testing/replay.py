"""Standing in for every agent's model: to record its replies, to play them back, or to forbid live requests."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NoReturn, Self

from msgspec.structs import asdict

from ferrule.agent import Agent
from ferrule.core import errors
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Message, Text, Thinking
from ferrule.core.protocols import Model, Request, Sink
from ferrule.testing import recording
from ferrule.testing.recording import Failure, Step, Traits
from ferrule.testing.transcript import Mask, Piece, Transcript, differences, pieces, setup_of, shared_start

OwnModel = Callable[[], Model]
_AGAIN = "If that is meant, record again: pytest --ferrule-record"


class ReplayError(AssertionError):
    """A request is not in the recording, or is live where that is forbidden."""


class _StandIn(Model):
    def __init__(self, answer: Callable[[Request, Sink | None], Awaitable[Assistant]], traits: Traits) -> None:
        self._answer = answer
        vars(self).update(asdict(traits))

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        return await self._answer(request, sink)


class _Takeover(ABC):
    """While entered, it supplies the model of every agent in the process.

    A child agent's exception becomes a mere result for its parent, so the first failure is kept and raised again.
    """

    failure: ReplayError | None = None

    @abstractmethod
    def _model(self, agent: str, own: OwnModel) -> Model: ...

    def finish(self) -> None:
        """Raise the failure that the code under test may have swallowed. Leaving the block does this."""
        self._raise_failure()

    def _raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def _fail(self, message: str) -> NoReturn:
        self.failure = self.failure or ReplayError(message)
        raise self.failure

    def __enter__(self) -> Self:
        outer = self._outer = Agent.stand_in
        Agent.stand_in = lambda agent, own: self._model(agent, partial(outer, agent, own) if outer else own)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.release()
        if not error_type:
            self.finish()

    def release(self) -> None:
        """Give the agents their own models back."""
        Agent.stand_in = self._outer


class Offline(_Takeover):
    """`with Offline():` fails any request to a model, unless it is replayed or the model has `live = False`."""

    def _model(self, agent: str, own: OwnModel) -> Model:
        async def refuse(*_: object) -> Assistant:
            self._fail(
                f"The agent {agent!r} made a live request, which is forbidden. "
                "Give it a ScriptedModel, or replay a recording that was made with live requests allowed."
            )

        model = _if_configured(own)
        if model and not getattr(model, "live", True):
            return model
        stand_in = _StandIn(refuse, Traits())
        stand_in.secrets = model.secrets if model else ()
        return stand_in


class Replay(_Takeover):
    """`with Replay(path):` answers every request from the file, while the real tools run.

    With no such file, or with `record`, the agents' own models answer, and the file is written if the block ends well.
    """

    def __init__(self, path: str | PathLike[str], *, record: bool = False) -> None:
        self.path = Path(path)
        self.recording = record or not self.path.exists()
        self._traits, self._steps = ({}, []) if self.recording else recording.read(self.path)
        self._mask = Mask()
        self._pieces: dict[int, tuple[Message, list[Piece]]] = {}  # holds each message, so that its id stays its own
        self._lock = threading.Lock()

    def ignore(self, *patterns: str | re.Pattern[str]) -> None:
        """Text in a request that matches one of these regular expressions may vary, and is not stored."""
        self._mask.ignore(patterns)

    def ignore_results(self, *tools: str) -> None:
        """What these tools return may vary, and is not stored. They must still succeed."""
        self._mask.ignore(labels=(f"result of {tool}" for tool in tools))

    def finish(self) -> None:
        """Write the recording, or check that all of it was used. Leaving the block does this."""
        self._raise_failure()
        if self.recording:
            recording.write(self.path, self._traits, self._steps, self._mask)
        elif self._steps:
            self._fail(f"{len(self._steps)} of the requests in {self.path} were not made.\n{_AGAIN}")

    def _model(self, agent: str, own: OwnModel) -> Model:
        live = own() if self.recording else _if_configured(own)
        if live and self.recording:
            traits = self._traits.setdefault(agent, Traits(*(getattr(live, name) for name in Traits.__struct_fields__)))
            model = _StandIn(partial(self._record, agent, live), traits)
        else:
            model = _StandIn(partial(self._play, agent), self._traits.get(agent, Traits()))
        model.secrets = live.secrets if live else ()
        self._mask.hide(model.secrets)
        return model

    async def _record(self, agent: str, live: Model, request: Request, sink: Sink | None) -> Assistant:
        transcript = self._transcript(agent, request)
        try:
            reply = await live.generate(request, sink)
        except errors.ProviderError as error:
            failure = Failure(type(error).__name__, str(error), error.status, getattr(error, "window", None))
            self._steps.append(Step(transcript, failure))
            raise
        except ReplayError as error:  # live requests are forbidden, so there is nothing to record
            self.failure = error
            raise
        self._steps.append(Step(transcript, reply))
        return reply

    async def _play(self, agent: str, request: Request, sink: Sink | None) -> Assistant:
        self._raise_failure()
        reply = self._take(self._mask(self._transcript(agent, request)))
        if isinstance(reply, Failure):
            error = getattr(errors, reply.kind, errors.ProviderError)(reply.message, status=reply.status)
            vars(error).update(window=reply.window)
            raise error
        for part in reply.parts:
            if sink and isinstance(part, Text | Thinking):
                sink.emit(TextDelta(part.text) if isinstance(part, Text) else ThinkingDelta(part.text))
        return reply

    def _take(self, now: Transcript) -> Assistant | Failure:
        """Match by content and not by order, since agents side by side ask in any order."""
        with self._lock:
            for index, step in enumerate(self._steps):
                if len(step.request.messages) == len(now.messages) and self._mask(step.request) == now:
                    return self._steps.pop(index).reply
            unused = [self._mask(step.request) for step in self._steps]
        if not unused:
            self._fail(f"The test makes more requests than {self.path} holds.\n{_AGAIN}")
        nearest = max(unused, key=partial(_likeness, now))
        self._fail(
            f"A request differs from {self.path} (- recorded, + now).\n\n{differences(nearest, now)}\n\n{_AGAIN}"
        )

    def _transcript(self, agent: str, request: Request) -> Transcript:
        known, found = self._pieces, []
        for message in request.messages:
            found += (known.get(id(message)) or known.setdefault(id(message), (message, pieces(message))))[1]
        return Transcript(setup_of(agent, request), tuple(found))


def _if_configured(own: OwnModel) -> Model | None:
    with suppress(errors.ConfigError):  # no key, or no model at all
        return own()
    return None


def _likeness(now: Transcript, recorded: Transcript) -> tuple[bool, int, int, int]:
    return (
        now.setup.get("agent") == recorded.setup.get("agent"),
        shared_start(now.messages, recorded.messages),
        -abs(len(now.messages) - len(recorded.messages)),
        len({*now.setup.items(), *now.messages} & {*recorded.setup.items(), *recorded.messages}),
    )
