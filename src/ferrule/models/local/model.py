"""The local model's config, and the model that starts its server on first use."""

from os import PathLike, fspath
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from ferrule._runtime.thread_pool import in_thread
from ferrule.core.messages import Assistant
from ferrule.core.protocols import Model, Request, Sink
from ferrule.models.servers.llama_cpp import LlamaCppModel
from ferrule.models.settings import ModelSettings

if TYPE_CHECKING:
    from ferrule.models.local.server import Server


class LocalConfig(Struct, frozen=True):
    """A model that llama.cpp runs on this machine.

    `model` is "default" (MiniCPM5-2B), "tiny" (Granite 4.0 350M, for demos and tests), the path of a GGUF file,
    or a name on the Hugging Face hub: "OWNER/REPO" or "OWNER/REPO/FILE.gguf".
    """

    model: str | PathLike[str] = "default"
    context_window: int | None = None  # 16,384, or 8,192 for "tiny"
    max_tokens: int | None = None  # of one message; 256 for "tiny", which can ramble
    temperature: float | None = None  # 0 for "tiny"
    threads: int | None = None  # llama.cpp's choice, or 1 for "tiny"
    tool_calls: Literal["native", "text"] = "native"  # a chat template with no tools means "text" in any case

    def build(self) -> Model:
        if self.tool_calls == "native":
            return LocalModel(self)
        from ferrule.models.text_calls.model import with_tool_calls

        return with_tool_calls(LocalModel(self), self.tool_calls)


class LocalModel(Model):
    provider = "local"
    context_window: int

    def __init__(self, config: LocalConfig) -> None:
        self._model = fspath(config.model)
        tiny = self._model == "tiny"
        self.name = "local" if self._model == "default" else f"local:{self._model}"
        self.context_window = config.context_window or (8192 if tiny else 16384)
        self._threads = config.threads or (1 if tiny else None)
        self._settings = ModelSettings(
            max_tokens=config.max_tokens or (256 if tiny else None),
            temperature=0 if tiny and config.temperature is None else config.temperature,
            media=False,
            # The server sometimes drops a connection that is used again after a stream.
            extra_headers={"Connection": "close"},
            timeout=None,
            retries=1,
        )
        self._started: tuple[Server, Model] | None = None

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        started = self._started
        if not (started and started[0].alive):
            started = self._started = await in_thread(self._start)
        message = await started[1].generate(request, sink)
        return replace(message, usage=replace(message.usage, model=self.name, provider=self.provider, cost=0.0))

    async def close(self) -> None:
        self._started = None

    def _start(self) -> "tuple[Server, Model]":
        from ferrule.models.local.server import start

        server = start(self._model, self.context_window, self._threads)
        endpoint = server.endpoint(self._settings)
        endpoint.server = "local"  # its port changes from run to run, and its reasoning stays good
        return server, LlamaCppModel(self.name, endpoint)
