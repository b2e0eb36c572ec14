"""Anthropic's Messages API."""

from datetime import UTC, datetime
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Raw
from msgspec.json import encode

from ferrule._runtime.logs import log
from ferrule.core.errors import ConfigError
from ferrule.core.messages import (
    Assistant,
    Call,
    Media,
    Native,
    Text,
    Thinking,
    ToolResult,
    User,
)
from ferrule.core.protocols import Request
from ferrule.core.schemas import Schema, walk
from ferrule.core.text import legal_name
from ferrule.models import capabilities
from ferrule.models.codecs import schemas
from ferrule.models.codecs.anthropic_reader import AnthropicReader
from ferrule.models.codecs.base import (
    EMPTY_REPLY,
    Codec,
    EncodedRequest,
    InputTurn,
    Json,
    instructions_with_output,
    replayable,
    without_none,
)
from ferrule.models.codecs.reader import Emit, Reader
from ferrule.models.providers import Provider
from ferrule.models.settings import ModelSettings

_LEAST_BUDGET = 1024
_LOOK_BACK = 20  # blocks
_BLOCK_END = len(b"}]}")  # the bytes that close a message's last block, its content and itself
_TOOL_BETAS = (("anthropic-beta", "mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15"),)
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_000, "xhigh": 20_000, "max": 23_000}


class AnthropicCodec(Codec):
    headers = (("anthropic-version", "2023-06-01"),)  # the version that gateways know too
    user_begins = True

    def __init__(self, model: str, provider: Provider, settings: ModelSettings, server: str = "") -> None:
        super().__init__(model, provider, settings, server)
        self._version = capabilities.claude(model)[1]
        self._effort, self._thinking, self._cap = _reasoning(model, settings)
        if provider.shows_reasoning and "thinking" not in settings.extra_body:
            self._thinking = _with_display(model, self._thinking)
        budgeted = self._thinking and "budget_tokens" in self._thinking
        if settings.forces_call and (budgeted or capabilities.refuses_forcing(model)):
            raise ConfigError(f"{model} cannot be forced to call a tool while it thinks. Leave tool_choice out.")

    @property
    def adds_tools(self) -> bool:
        return self.provider.adds_tools and capabilities.claude_adds_tools(self.model)

    def path(self, stream: bool) -> str:
        return "/messages"

    def reader(self, request: Request, emit: Emit | None) -> Reader:
        encoded = self.encoded(request)
        return AnthropicReader(self, request, emit, prefix=_digest(encoded) if encoded else 0)

    def head(self, request: Request, tools: list[Any], choice: str | None, stream: bool) -> tuple[Json, list[Any]]:
        native, cache = self.enforces_output(request), self.settings.cache_control
        instructions = self.instructions(request)
        # One mark follows the conversation as it grows. The other lets a new one reuse the tools and instructions.
        system = [without_none(type="text", text=instructions, cache_control=cache)] if instructions.strip() else None
        if cache and tools and not system:
            tools = [*tools[:-1], Raw(b'%b,"cache_control":%b}' % (bytes(tools[-1])[:-1], encode(cache)))]
        wanted = {"type": "json_schema", "schema": request.output} if native else None
        kind = choice and {"auto": "auto", "none": "none", "required": "any"}.get(choice)
        head = {
            "model": self.model,
            "max_tokens": self._cap,
            "temperature": self.settings.temperature,
            "thinking": self._thinking,
            "output_config": without_none(effort=self._effort, format=wanted),
            "cache_control": cache if self.provider.automatic_cache else None,
            "stream": stream or None,
            "tools": [*self.hosted(request), *tools] or None,
            "tool_choice": choice and ({"type": kind} if kind else {"type": "tool", "name": choice}),
            "system": system,
        }
        return head, []

    def begin(self, request: Request, key: object, choice: str | None, stream: bool) -> EncodedRequest:
        encoded = super().begin(request, key, choice, stream)
        extra = [self.extra_body(request).get(field) for field in ("system", "tools")]
        tools = [*self.hosted(request), *self.tools(request.tools)]
        encoded.digest = crc32(encode([self.instructions(request), tools, extra]))
        return encoded

    def body(self, request: Request, encoded: EncodedRequest) -> bytes:
        items, ending = encoded.items, b"]}"
        if mark := self.settings.cache_control:
            if not self.provider.automatic_cache:
                items = _with_mark(items, mark, len(items))
            # From a mark, the server looks back only so far for a cached prefix, and a batch of calls may be longer.
            if (last_end := encoded.previous_size) and items.count(b'"type":"', last_end) >= _LOOK_BACK:
                items = _with_mark(items, mark, last_end)
        container = _live_id(encoded.container)
        if container and self.hosted(request) and "container" not in self.settings.extra_body:
            ending = b'],"container":%b}' % encode(container)
        return b"".join((encoded.opening, items, ending))

    def add_assistant(self, encoded: EncodedRequest, items: list[Any]) -> None:
        encoded.add(items)
        encoded.digest = _digest(encoded)
        super().add_assistant(encoded, [])

    def enforces_output(self, request: Request) -> bool:
        return bool(request.output and self._version >= (4, 5) and schemas.fits_anthropic(request.output))

    def instructions(self, request: Request) -> str:
        return request.instructions if self.enforces_output(request) else instructions_with_output(request)

    def tool(self, name: str, description: str, parameters: Schema) -> Json:
        if not all(map(schemas.LEGAL_KEY.fullmatch, parameters["properties"])):
            _rename_parameters(parameters)
        return without_none(name=name, description=description or None, input_schema=parameters) or {}

    def input_turn(self, turn: InputTurn, encoded: EncodedRequest) -> list[Any]:
        """The API joins consecutive user messages itself. Added tools must come after them all."""
        results = [_result(self.call_id(result.call_id, turn.after), result) for result in turn.results]
        items = [{"role": "user", "content": results}] if results else []
        added = []
        for message in turn.messages:
            if isinstance(message, User):
                items.append({"role": "user", "content": _blocks(message.parts)})
            else:
                added += [{"type": "tool_definition", "definition": tool} for tool in self.tools(message.tools)]
        if added:
            encoded.headers = self.headers + _TOOL_BETAS
            items.append({"role": "system", "content": [{"type": "tool_addition", "tool": tool} for tool in added]})
        return items

    def assistant(self, message: Assistant, encoded: EncodedRequest) -> list[Any]:
        own = message.origin == self.origin
        # The prefix's digest is kept with the message. Once it differs, the API would refuse this thinking.
        prefix = message.native.get("prefix") if own and message.native else None
        stale = prefix is not None and prefix != _digest(encoded)
        if own and message.native:
            encoded.container = message.native.get("container", encoded.container)
        blocks = []
        for part in message.parts:
            native = part.native if own else None
            if isinstance(part, Call):
                blocks.append(self._call(part, message, native))
            elif isinstance(part, Text):
                if part.text.strip():
                    blocks.append({"type": "text", "text": part.text, **(native or {})})
            elif native and isinstance(part, Native):
                blocks.append(native)
            elif native and isinstance(part, Thinking) and not stale:
                blocks.append(native | {"thinking": part.text} if native["type"] == "thinking" else native)
        if not blocks or blocks[-1].get("type") in ("thinking", "redacted_thinking"):
            blocks.append({"type": "text", "text": EMPTY_REPLY})
        return [{"role": "assistant", "content": blocks}]

    def _call(self, call: Call, message: Assistant, native: Json | None) -> Json:
        arguments: Any = Raw(replayable(call).encode())
        rest = dict(native or ())
        if rest.pop("renamed", False):
            arguments = {schemas.legal_key(key): value for key, value in msgspec.json.decode(arguments).items()}
        id = self.call_id(call.id, message)
        return {"type": "tool_use", "id": id, "name": legal_name(call.name), "input": arguments, **rest}


def _reasoning(model: str, settings: ModelSettings) -> tuple[str | None, Json | None, int]:
    """The effort, the thinking, and the cap on tokens, without which the API takes no request."""
    version, effort = capabilities.claude(model)[1], settings.reasoning_effort
    cap = settings.max_tokens or _default_cap(version, effort)
    if effort is None:
        return None, None, cap
    if effort == "none":
        off = capabilities.claude_thinking_off(model)
        return (None, {"type": off}, cap) if off else ("low", {"type": "adaptive"}, cap)
    if version >= (4, 6) or version == (0, 0):
        if effort == "xhigh" and version == (4, 6):  # it has no such level
            effort = "max"
        return "low" if effort == "minimal" else effort, {"type": "adaptive"}, cap
    budget = _BUDGETS[effort]
    if not settings.max_tokens:
        return None, {"type": "enabled", "budget_tokens": budget}, max(cap, budget + 8192)
    if cap <= _LEAST_BUDGET:
        log.warning("%s will not think, as that needs a max_tokens of over %d.", model, _LEAST_BUDGET)
        return None, None, cap
    return None, {"type": "enabled", "budget_tokens": max(min(budget, cap // 2), _LEAST_BUDGET)}, cap


def _default_cap(version: capabilities.Version, effort: str | None) -> int:
    if effort in ("xhigh", "max") and (version >= (4, 5) or version == (0, 0)):
        return 64_000
    if version >= (3, 7):
        return 20_000
    return 4096 if version == (3, 0) else 8192


def _with_display(model: str, thinking: Json | None) -> Json | None:
    """From 4.7 on, thinking has no text unless it is asked for."""
    if thinking is None and capabilities.claude_thinks_unasked(model):
        thinking = {"type": "adaptive"}
    if thinking and thinking["type"] == "adaptive" and capabilities.claude(model)[1] >= (4, 7):
        return thinking | {"display": "summarized"}
    return thinking


def _with_mark(items: bytearray, mark: Json, end: int) -> bytearray:
    """A copy with a cache mark on the last block of the message that ends there."""
    at = end - _BLOCK_END
    return items[:at] + b',"cache_control":%b' % encode(mark) + items[at:]


def _live_id(container: Any) -> Any:
    """A request that names a container which has expired is refused."""
    if not container:
        return None
    try:
        return container["id"] if datetime.fromisoformat(container["expires_at"]) > datetime.now(UTC) else None
    except (KeyError, TypeError, ValueError):
        return None


def _digest(encoded: EncodedRequest) -> int:
    """Of the instructions, the tools and every item so far."""
    return crc32(encoded.items[encoded.final_size :], encoded.digest)


def _result(id: str, result: ToolResult) -> Json:
    content = _blocks((Text(result.text), *result.media)) if result.media else result.text
    block: Json = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block if result.status == "ok" else block | {"is_error": True}


def _blocks(parts: tuple[Text | Media, ...]) -> list[Json]:
    return [_block(part) for part in parts if isinstance(part, Media) or part.text.strip()]


def _block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    if part.url:
        source = {"type": "url", "url": part.url}
    return {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}


def _rename_parameters(parameters: Schema) -> None:
    pointers = {f"#/properties/{key}/": f"#/properties/{schemas.legal_key(key)}/" for key in parameters["properties"]}
    for node in walk(parameters):
        if "$ref" not in node:
            continue
        for old, new in pointers.items():
            if f"{node['$ref']}/".startswith(old):
                node["$ref"] = f"{node['$ref']}/".replace(old, new, 1)[:-1]
    parameters["properties"] = {schemas.legal_key(key): value for key, value in parameters["properties"].items()}
    if "required" in parameters:
        parameters["required"] = [schemas.legal_key(key) for key in parameters["required"]]
