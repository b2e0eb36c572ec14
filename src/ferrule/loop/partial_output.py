"""Adding `PartialOutput` events to the stream of a message that may be a typed answer."""

from ferrule.core.events import Event, PartialOutput, Reset, TextDelta
from ferrule.core.partial_json import NOTHING
from ferrule.core.protocols import Sink
from ferrule.tools.output import Output


class PartialOutputSink:
    def __init__(self, sink: Sink, output: Output) -> None:
        self._sink, self._output, self._answer = sink, output, output.partial()

    def emit(self, event: Event) -> None:
        self._sink.emit(event)
        if type(event) is Reset:
            self._answer = self._output.partial()
        elif type(event) is TextDelta and (value := self._answer.feed(event.text)) is not NOTHING:
            self._sink.emit(PartialOutput(value))

    async def drain(self) -> None:
        await self._sink.drain()
