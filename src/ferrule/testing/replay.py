"""Standing in for every agent's model: to record its replies, to play them back, or to forbid live requests."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import NoReturn, Self

from msgspec.structs import asdict

from ferrule.agent import Agent
from ferrule.core import errors
from ferrule.core.events import TextDelta, ThinkingDelta
from ferrule.core.messages import Assistant, Text, Thinking
from ferrule.core.protocols import Model, Request, Sink
from ferrule.testing import recording
from ferrule.testing.chain import Chain
from ferrule.testing.mask import Mask
from ferrule.testing.recording import Failure, Interaction, Traits
from ferrule.testing.transcript import Transcript, differences, nearest, transcript_of

OwnModel = Callable[[], Model]
_AGAIN = "If that is meant, record again: pytest --ferrule-record"


class ReplayError(AssertionError):
    """A request is not in the recording, or is live where that is forbidden."""


class _StubModel(Model):
    def __init__(self, answer: Callable[[Request, Sink | None], Awaitable[Assistant]], traits: Traits) -> None:
        self._answer = answer
        vars(self).update(asdict(traits))

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        return await self._answer(request, sink)


class _ModelOverride(ABC):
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


class Offline(_ModelOverride):
    """`with Offline():` fails any request to a model, unless it is replayed or the model has `live = False`."""

    def _model(self, agent: str, own: OwnModel) -> Model:
        async def refuse(*_: object) -> Assistant:
            self._fail(
                f"The agent {agent!r} made a live request, which is forbidden. "
                "Give it a ScriptedModel, or replay a recording that was made with live requests allowed."
            )

        model = _if_configured(own)
        if model and not model.live:
            return model
        stand_in = _StubModel(refuse, Traits())
        stand_in.secrets = model.secrets if model else ()
        return stand_in


class Replay(_ModelOverride):
    """`with Replay(path):` answers every request from the file, while the real tools run.

    With no such file, or with `record`, the agents' own models answer, and the file is written if the block ends well.
    """

    def __init__(self, path: str | PathLike[str], *, record: bool = False) -> None:
        self.path = Path(path)
        self.recording = record or not self.path.exists()
        self._empty = Chain()
        self._mask = Mask(self._empty)
        self._lock = threading.Lock()
        self._traits, steps = ({}, []) if self.recording else recording.read(self.path, self._empty)
        self._made: list[list[Interaction]] = []  # a place for each live request, filled when it is answered
        self._unused = {self._empty: steps}  # masked, and grouped by their messages
        self._regroup()

    def ignore(self, *patterns: str | re.Pattern[str]) -> None:
        """Text in a request that matches one of these regular expressions may vary, and is not stored."""
        self._mask.ignore(patterns)
        self._regroup()

    def ignore_results(self, *tools: str) -> None:
        """What these tools return may vary, and is not stored. They must still succeed."""
        self._mask.ignore(labels=(f"result of {tool}" for tool in tools))
        self._regroup()

    def finish(self) -> None:
        """Write the recording, or check that all of it was used. Leaving the block does this."""
        self._raise_failure()
        if self.recording and (self._made or self.path.exists()):
            recording.write(self.path, self._traits, [*chain(*self._made)], self._mask, self._empty)
        elif left := sum(map(len, self._unused.values())):
            self._fail(f"{left} of the requests in {self.path} were not made.\n{_AGAIN}")

    def _regroup(self) -> None:
        """Mask the recording as requests are masked from now on."""
        with self._lock:
            steps, self._unused = chain(*self._unused.values()), {}
            for step in steps:
                request = self._mask(step.request)
                self._unused.setdefault(request.messages, []).append(Interaction(request, step.reply))

    def _model(self, agent: str, own: OwnModel) -> Model:
        live = own() if self.recording else _if_configured(own)
        if live and self.recording:
            traits = self._traits.setdefault(agent, Traits(*(getattr(live, name) for name in Traits.__struct_fields__)))
            model = _StubModel(partial(self._record, agent, live), traits)
        else:
            model = _StubModel(partial(self._play, agent), self._traits.get(agent, Traits()))
        model.secrets = live.secrets if live else ()
        if self._mask.hide(model.secrets):
            self._regroup()
        return model

    async def _record(self, agent: str, live: Model, request: Request, sink: Sink | None) -> Assistant:
        transcript = transcript_of(agent, request, self._empty)
        place: list[Interaction] = []
        self._made.append(place)  # equal requests are replayed in the order of asking, which is not that of answering
        try:
            reply = await live.generate(request, sink)
        except errors.ProviderError as error:
            place.append(Interaction(transcript, Failure.of(error)))
            raise
        except ReplayError as error:  # live requests are forbidden
            self._fail(f"{error}\nThe request was made to record {self.path}.")
        place.append(Interaction(transcript, reply))
        return reply

    async def _play(self, agent: str, request: Request, sink: Sink | None) -> Assistant:
        self._raise_failure()
        reply = self._take(transcript_of(agent, request, self._empty))
        if isinstance(reply, Failure):
            raise reply.error()
        for part in reply.parts:
            if sink and isinstance(part, Text | Thinking):
                sink.emit(TextDelta(part.text) if isinstance(part, Text) else ThinkingDelta(part.text))
        return reply

    def _take(self, now: Transcript) -> Assistant | Failure:
        """Match by content and not by order, since agents side by side ask in any order."""
        with self._lock:
            now = self._mask(now)
            steps = self._unused.get(now.messages, [])
            for index, step in enumerate(steps):
                if step.request.setup == now.setup:
                    return steps.pop(index).reply
            unused = [step.request for step in chain(*self._unused.values())]
        if not unused:
            self._fail(f"The test makes more requests than {self.path} holds.\n{_AGAIN}")
        changes = differences(nearest(unused, now), now)
        self._fail(f"A request differs from {self.path} (- recorded, + now).\n\n{changes}\n\n{_AGAIN}")


def _if_configured(own: OwnModel) -> Model | None:
    with suppress(errors.ConfigError):  # no key, or no model at all
        return own()
    return None
