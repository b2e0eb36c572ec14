"""Spans and metrics by OpenTelemetry's GenAI conventions: `Agent(…, middleware=[Telemetry()])`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.json import decode

from ferrule import Context, Invocation, Middleware, RunContext, __version__
from ferrule.entries import Finished, Started
from ferrule.errors import MissingExtra, Suspended
from ferrule.messages import (
    Assistant,
    Call,
    Media,
    Request,
    Text,
    Thinking,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    Usage,
    User,
)

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise MissingExtra("OpenTelemetry", "otel") from None

Attributes = dict[str, Any]

_MAX_DEPTH = 64
_PROVIDERS = {
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
}
_FINISHES = {"cut": "length", "refused": "content_filter", "invalid": "error"}
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
}
_SECONDS = [0.01 * 2**power for power in range(14)]
_COUNTS = [2**power for power in range(8)]
_HISTOGRAMS: dict[str, tuple[str, list[float]]] = {
    "invoke_agent.duration": ("s", [0.1 * 2**power for power in range(13)]),
    "invoke_agent.inference_calls": ("{inference_call}", _COUNTS),
    "invoke_agent.tool_calls": ("{tool_call}", _COUNTS),
    "execute_tool.duration": ("s", _SECONDS),
    "client.inference.duration": ("s", _SECONDS),
    "client.inference.operation.input_tokens": ("{token}", [4**power for power in range(14)]),
    "client.inference.operation.output_tokens": ("{token}", [4**power for power in range(14)]),
}


class _Tally(Struct):
    run: RunContext[Any]
    requests: int = 0
    tools: tuple[ToolSpec, ...] = ()  # of the latest request
    calls: set[str] = set()  # the ids of those that have a span


class Telemetry(Middleware):
    """A span for each run, model request and tool call, in this agent and its children.

    Instructions, messages, arguments, results and the text of errors are left out unless `content` is set.
    """

    inherited = True
    replaceable = True

    def __init__(
        self,
        *,
        content: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self.content = content
        self._tally: ContextVar[_Tally] = ContextVar("ferrule_tally")
        self._tracer = trace.get_tracer("ferrule", __version__, tracer_provider)
        meter = metrics.get_meter("ferrule", __version__, meter_provider)
        self._histograms = {
            name: meter.create_histogram(f"gen_ai.{name}", unit, explicit_bucket_boundaries_advisory=bounds)
            for name, (unit, bounds) in _HISTOGRAMS.items()
        }
        self._counters = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for field, name in _TOKENS.items()
        }

    async def on_run(self, run: RunContext[Any], proceed: Callable[[RunContext[Any]], Awaitable[Finished]]) -> Finished:
        tally, start = _Tally(run), len(run.entries)
        labels = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": run.agent}
        token = self._tally.set(tally)
        with self._operation(run.agent, "invoke_agent.duration", labels, run) as span:
            try:
                ending = await proceed(run)
                span.set_attribute("ferrule.status", ending.status)
                return ending
            finally:
                self._tally.reset(token)
                self._add_missing_spans(tally, start)
                self._histograms["invoke_agent.inference_calls"].record(tally.requests, labels)
                self._histograms["invoke_agent.tool_calls"].record(len(tally.calls), labels)

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        tally = self._tally.get()
        tally.requests += 1
        tally.tools = request.tools or tally.tools
        run, usage = tally.run, Usage()
        labels = _model_labels(run)
        name = labels["gen_ai.request.model"]
        try:
            with self._operation(name, "client.inference.duration", labels, run, trace.SpanKind.CLIENT) as span:
                self._add_content(span, run, lambda: _request_content(request))
                message = await proceed(request)
                usage = message.usage
                if answering := message.response_model or usage.model:
                    labels["gen_ai.response.model"] = answering
                if message.response_id:
                    span.set_attribute("gen_ai.response.id", message.response_id)
                span.set_attributes(_response_attributes(message))
                self._add_content(span, run, lambda: {"gen_ai.output.messages": [_message(message)]})
                return message
        finally:
            self._count_tokens(usage, labels)

    async def on_call(self, call: Invocation, proceed: Callable[[Invocation], Awaitable[Any]]) -> Any:
        run = call.context
        self._tally.get().calls.add(call.id)
        with self._operation(call.name, "execute_tool.duration", _tool_labels(run, call.name), run) as span:
            span.set_attribute("gen_ai.tool.call.id", call.id)
            asked = {"gen_ai.tool.description": call.tool.description, "gen_ai.tool.call.arguments": call.arguments}
            self._add_content(span, run, lambda: asked)
            earlier = len(run.inner_results)
            try:
                value = await proceed(call)
            finally:
                self._add_missing_inner_spans(run, run.inner_results[earlier:])
            self._add_content(span, run, lambda: {"gen_ai.tool.call.result": _structured(run.text_of(value))})
            return value

    @contextmanager
    def _operation(
        self,
        subject: str,
        histogram: str,
        labels: Attributes,
        run: RunContext[Any],
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> Iterator[trace.Span]:
        """A span, and its duration as a metric. Both get `labels` as they are at the end, `error.type` included."""
        name, began = f"{labels['gen_ai.operation.name']} {subject}".strip(), perf_counter()
        with self._tracer.start_as_current_span(
            name, None, kind, labels | _conversation(run), record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Suspended:
                raise
            except BaseException as error:
                labels["error.type"] = _error_type(error, run)
                span.set_status(trace.StatusCode.ERROR, _describe(error, run) if self.content else None)
                raise
            finally:
                span.set_attributes(labels)
                self._histograms[histogram].record(perf_counter() - began, labels)

    def _add_missing_spans(self, tally: _Tally, start: int) -> None:
        """A call that was refused, or answered by an outer middleware, gets its span from the journal."""
        entries = tally.run.entries[start:]
        unseen = [each for each in entries if isinstance(each, ToolResult) and each.call_id not in tally.calls]
        if not unseen:
            return
        started = {entry.call_id for entry in entries if isinstance(entry, Started)}
        loaded = (tool for each in tally.run.messages if isinstance(each, ToolsLoaded) for tool in each.tools)
        offered = {tool.name for tool in (*tally.tools, *loaded)}
        for result in unseen:
            failure = "_OTHER" if result.call_id in started else "invalid_call"
            error = {"ok": "", "error": failure}.get(result.status, result.status)
            # A name that the model made up is content, and unbounded.
            made_up = result.name not in offered and error in ("invalid_call", "cancelled")
            self._add_call_span(tally.run, result, "unknown" if made_up else result.name, error)

    def _add_missing_inner_spans(self, run: RunContext[Any], inner_results: Sequence[ToolResult]) -> None:
        """The same for the calls that a composite tool made, under its span."""
        seen = self._tally.get().calls
        for result in inner_results:
            if result.call_id not in seen:
                error = {"ok": "", "error": "invalid_call"}.get(result.status, result.status)
                self._add_call_span(run, result, result.name, error)

    def _add_call_span(self, run: RunContext[Any], result: ToolResult, name: str, error: str) -> None:
        labels = _tool_labels(run, name) | ({"error.type": error} if error else {})
        at = int(result.at * 1e9)
        attributes = labels | _conversation(run) | {"gen_ai.tool.call.id": result.call_id}
        span = self._tracer.start_span(f"execute_tool {name}", attributes=attributes, start_time=at)
        if error:
            span.set_status(trace.StatusCode.ERROR, result.text if self.content else None)
        span.end(at)
        self._histograms["execute_tool.duration"].record(0, labels)

    def _add_content(self, span: trace.Span, run: RunContext[Any], content: Callable[[], Attributes]) -> None:
        if self.content and span.is_recording():
            span.set_attributes(_exportable(content(), run))

    def _count_tokens(self, usage: Usage, labels: Attributes) -> None:
        self._histograms["client.inference.operation.input_tokens"].record(usage.input_tokens, labels)
        self._histograms["client.inference.operation.output_tokens"].record(usage.output_tokens, labels)
        for field, counter in self._counters.items():
            if (tokens := getattr(usage, field)) > 0:
                counter.add(tokens, labels | {"gen_ai.token.modality": "unknown"})


def _error_type(error: BaseException, run: RunContext[Any]) -> str:
    if isinstance(run, Context) and run.timed_out:  # whatever the tool raised when it was told to stop
        return "timeout"
    return "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__


def _describe(error: BaseException, run: RunContext[Any]) -> str:
    if isinstance(run, Context):
        return run.text_of(error)
    return run.redact(f"{type(error).__name__}: {error}", error=True)


def _conversation(run: RunContext[Any]) -> Attributes:
    return {"gen_ai.conversation.id": run.root.thread}


def _model_labels(run: RunContext[Any]) -> Attributes:
    model = run.model
    assert model
    provider = _PROVIDERS.get(model.provider, model.provider or "unknown")
    is_gemini = provider.startswith("gcp.") and "claude" not in model.name
    labels: Attributes = {
        "gen_ai.operation.name": "generate_content" if is_gemini else "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model.name,
    }
    if (url := urlsplit(model.base_url)).hostname:
        labels |= {"server.address": url.hostname, "server.port": url.port or (443 if url.scheme == "https" else 80)}
    return labels


def _tool_labels(run: RunContext[Any], name: str) -> Attributes:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.agent.name": run.agent,
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
    }


def _response_attributes(message: Assistant) -> Attributes:
    reason = _FINISHES.get(message.stop) or ("tool_call" if message.calls else "stop")
    tokens = {f"gen_ai.usage.{name}": getattr(message.usage, field) for field, name in _TOKENS.items()}
    return {"gen_ai.response.finish_reasons": [reason]} | {name: count for name, count in tokens.items() if count}


def _request_content(request: Request) -> Attributes:
    added = (tool for message in request.messages if isinstance(message, ToolsLoaded) for tool in message.tools)
    return {
        "gen_ai.system_instructions": [_part(Text(request.instructions))] if request.instructions else [],
        "gen_ai.input.messages": [_message(each) for each in request.messages if not isinstance(each, ToolsLoaded)],
        "gen_ai.tool.definitions": [
            {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in (*request.tools, *added)
        ],
    }


def _message(message: User | Assistant | ToolResult) -> Attributes:
    if isinstance(message, ToolResult):
        part = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [part]}
    parts = [_part(part) for part in message.parts if isinstance(part, Text | Thinking | Call | Media)]
    return {"role": "user" if isinstance(message, User) else "assistant", "parts": parts}


def _part(part: Text | Thinking | Call | Media) -> Attributes:
    if isinstance(part, Media):  # without its bytes, which would be sent again with every step
        modality = "image" if part.media_type.startswith("image/") else "document"
        return {"type": "blob", "mime_type": part.media_type, "modality": modality}
    if isinstance(part, Call):
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": _structured(part.arguments)}
    return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}


def _structured(text: str) -> Any:
    """A JSON object as a value, unless it nests more deeply than an exporter might follow."""
    if not text.lstrip().startswith("{"):
        return text
    try:
        value = decode(text)
    except (ValueError, RecursionError):
        return text
    level = [value]
    for _ in range(_MAX_DEPTH):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in nested for item in items]):
            return value
    return text


def _exportable(value: Any, run: RunContext[Any]) -> Any:
    """Without keys, and without what an exporter cannot encode, for which it would drop a whole batch of spans."""
    if isinstance(value, str):
        return run.redact(value)
    if isinstance(value, dict):
        return {_exportable(key, run): _exportable(item, run) for key, item in value.items()}
    if isinstance(value, list):
        return [_exportable(item, run) for item in value]
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value
