"""Making a request inside `on_request` middleware, which may make several, hide tools, or answer by itself."""

from collections.abc import Sequence
from time import time

from msgspec.structs import replace

from ferrule.core.entries import Discarded
from ferrule.core.errors import LimitReached
from ferrule.core.events import Reset
from ferrule.core.lasting_events import deltas_of
from ferrule.core.messages import Assistant, Usage
from ferrule.core.planner import limit_reached
from ferrule.core.protocols import Request, Sink
from ferrule.loop.middleware import Hook, chain
from ferrule.loop.run import Run


class WrappedRequest:
    """Counts every request that the middleware makes, and keeps the stream true to the message that it returns."""

    def __init__(self, run: Run, hooks: Sequence[Hook[Request, Assistant]], sink: Sink | None, is_step: bool) -> None:
        self._run, self._hooks, self._is_step = run, hooks, is_step
        self._sink = sink
        self._usage: list[Usage] = []  # of the requests that were answered
        self._under_way = 0
        self._counted = 0  # requests in flight besides the step's own
        self._streaming = self._has_streamed = False
        self._streamed: Assistant | None = None

    async def ask(self, request: Request) -> Assistant:
        try:
            message = self._with_usage(await chain(self._hooks, self._proceed)(request))
        except BaseException:
            if self._streamed:
                self._reset()
            raise
        finally:
            self._run.count_in_flight(-self._counted)
            for usage in self._usage:
                self._run.record(Discarded(usage, time()))
        if self._sink and not (self._streamed and deltas_of(self._streamed) == deltas_of(message)):
            self._reset()
            for delta in deltas_of(message):
                self._sink.emit(delta)
        return message

    async def _proceed(self, request: Request) -> Assistant:
        run = self._run
        if self._under_way + len(self._usage) > self._counted:
            if limit := limit_reached(run.scopes, self._usage):
                raise LimitReached(limit)
            run.count_in_flight(1)
            self._counted += 1
        if self._is_step and (tools := run.tools.declared(request.tools)) is not request.tools:
            request = replace(request, tools=tools)
        self._under_way += 1
        run.has_asked = True
        try:
            if self._sink and not self._streaming:
                message = await self._stream(request)
            else:
                message = await run.model.generate(request, None)
        finally:
            self._under_way -= 1
        self._usage.append(message.usage)
        return message

    async def _stream(self, request: Request) -> Assistant:
        """Of requests side by side, only the first is streamed."""
        self._reset()
        self._streaming = self._has_streamed = True
        try:
            self._streamed = await self._run.model.generate(request, self._sink)
        finally:
            self._streaming = False
        return self._streamed

    def _reset(self) -> None:
        if self._sink and self._has_streamed:
            self._sink.emit(Reset("Middleware did not keep the message."))
        self._has_streamed, self._streamed = False, None

    def _with_usage(self, message: Assistant) -> Assistant:
        """The message stands for one of the requests, and the rest are journalled as discarded."""
        if not self._usage:
            return message
        own = self._usage.pop(self._usage.index(message.usage) if message.usage in self._usage else -1)
        states_usage = message.usage.input_tokens or message.usage.output_tokens or message.usage.cost
        return message if states_usage else replace(message, usage=own)
