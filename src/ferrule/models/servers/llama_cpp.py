"""llama.cpp drops the tools, and says nothing, if the model's chat template has no place for them. So it is asked."""

import msgspec

from ferrule.core.errors import ProviderError
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Request, Sink
from ferrule.models.http.endpoint import read_plain
from ferrule.models.http.model import HttpModel


class _Capabilities(msgspec.Struct, frozen=True):
    supports_tools: bool = True
    supports_tool_calls: bool = True


class _Properties(msgspec.Struct):
    chat_template_caps: _Capabilities = _Capabilities()


class LlamaCppModel(HttpModel):
    _asked = False

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        if request.tools and not self._asked:
            await self._ask_about_template()
        return await super().generate(request, sink)

    async def _ask_about_template(self) -> None:
        endpoint, route = self.endpoint, self.endpoint.route_beside("/props", timeout=10)
        try:
            body = await endpoint.retrying(self.name, lambda: route.fetch(None, read_plain), None)
            template = msgspec.json.decode(body, type=_Properties).chat_template_caps
        except ProviderError as error:
            if error.retry and error.status in (None, 503):  # it is down or still loading, and is asked again later
                raise
        except msgspec.MsgspecError:
            pass  # something else stands in front of it
        else:
            if not (template.supports_tools and template.supports_tool_calls):
                self.use_text_calls("Its chat template has no tools.")
        self._asked = True
