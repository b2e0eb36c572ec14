"""A server that is not recognised is offered an answer's schema, and may turn it down."""

import re
from collections.abc import Coroutine
from typing import Any

from ferrule.core.errors import ProviderError
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request, Sink
from ferrule.models.codecs.base import instructions_with_output
from ferrule.models.http.model import HttpModel

_ABOUT_THE_SCHEMA = r"(?i)schema|format|grammar|structured"


class UnknownServerModel(HttpModel):
    takes_schemas = True

    def generate(self, request: Request, sink: Sink | None) -> Coroutine[Any, Any, Assistant]:
        has_schema = request.output and self.codec.enforces_output(request)
        return self._generate_typed(request, sink) if has_schema else super().generate(request, sink)

    async def _generate_typed(self, request: Request, sink: Sink | None) -> Assistant:
        if self.takes_schemas:
            try:
                return await super().generate(request, sink)
            except ProviderError as error:
                if type(error) is not ProviderError or not error.status or not re.search(_ABOUT_THE_SCHEMA, str(error)):
                    raise
        in_words = request.replace(instructions=instructions_with_output(request), output=None)
        message = await super().generate(in_words, sink)
        self.takes_schemas = False
        return message
