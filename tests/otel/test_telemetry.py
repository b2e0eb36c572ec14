"""Spans and metrics, as the real SDK receives them."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from ferrule import Agent, Media, Middleware, tool
from ferrule.core.errors import RateLimited
from ferrule.core.messages import Assistant, Text, Usage
from ferrule.otel import Telemetry
from ferrule.testing import ScriptedModel, call
from tests.models.servers import APIS, KEY, Say, Server


class Collector:
    def __init__(self):
        self.exporter, self.reader, self.provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader])
        self.tracer = self.provider.get_tracer("test")

    def middleware(self, **options):
        return [Telemetry(tracer_provider=self.provider, meter_provider=self.meters, **options)]

    def spans(self, start=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]

    def paths(self):
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.spans()))

    def metrics(self):
        found = self.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        return {metric.name.removeprefix("gen_ai."): metric.data.data_points for metric in found}

    def everything(self):
        return "".join(span.to_json() for span in self.spans()) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def seen(caplog):
    yield Collector()
    assert [record.message for record in caplog.get_records("call") if record.name.startswith("opentel")] == []


def then_answer(*calls):
    return ScriptedModel(then=lambda request: "Done." if len(request.messages) > 1 else list(calls))


def family(seen, child_middleware=()):
    def query() -> str:
        with seen.tracer.start_as_current_span("sql"):  # on a worker thread
            return "3 rows"

    child = Agent("clerk", config=then_answer(call("query")), tools=[query], middleware=child_middleware)
    model = then_answer(call("query"), call("clerk", task="Count."))
    return Agent("boss", config=model, tools=[query, child], middleware=seen.middleware())


BOSS, CLERK = "web > invoke_agent boss", "web > invoke_agent boss > execute_tool clerk > invoke_agent clerk"
TREE = ["web", f"{BOSS} > execute_tool clerk"] + [
    agent + rest
    for agent in (BOSS, CLERK)
    for rest in ("", " > chat scripted", " > chat scripted", " > execute_tool query", " > execute_tool query > sql")
]


@pytest.mark.parametrize("child_has_its_own", [False, True])
async def test_spans_nest_through_threads_and_child_agents(seen, child_has_its_own):
    with seen.tracer.start_as_current_span("web"):
        reply = await family(seen, seen.middleware() if child_has_its_own else ()).ask("Go.")
    assert seen.paths() == sorted(TREE)
    ours = [span for span in seen.spans() if span.name not in ("web", "sql")]
    assert {span.attributes["gen_ai.conversation.id"] for span in ours} == {reply.thread}
    assert {span.status.status_code for span in ours} == {StatusCode.UNSET}


def test_sync_callers_on_many_threads_keep_their_own_traces(seen):
    agent = family(seen)

    def handle(number):
        with seen.tracer.start_as_current_span("web"):
            if number % 2:
                return agent.ask_sync("Go.")
            with agent.stream_sync("Go.") as run:
                return run.reply()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(handle, range(8)))
    assert seen.paths() == sorted(TREE * 8)
    traces = [span.context.trace_id for span in seen.spans()]
    assert {traces.count(trace) for trace in traces} == {len(TREE)}


@pytest.mark.parametrize("api", APIS)
async def test_a_request_to_a_server_names_it(seen, api, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(Say("Hi.")) as server:
        await Agent("a", config=server.config(api), middleware=seen.middleware(content=True)).ask("Hi.")
    (span,) = seen.spans("chat")
    assert f"//{span.attributes['server.address']}:{span.attributes['server.port']}" in server.url
    assert KEY not in seen.everything()


async def test_a_request_has_the_conventional_attributes_and_metrics(seen):
    usage = Usage(100, 7, 60, 30, "gemini-x")
    model = ScriptedModel(Assistant((Text("Hi."),), usage=usage, response_id="r1", response_model="gemini-x-001"))
    model.name, model.provider, model.base_url = "gemini-x", "google", "https://user:word@models.test/v1"
    reply = await Agent("a", config=model, middleware=seen.middleware()).ask("Hi.")
    labels = {
        "gen_ai.operation.name": "generate_content",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "gemini-x",
        "gen_ai.response.model": "gemini-x-001",
        "server.address": "models.test",
        "server.port": 443,
    }
    (span,) = seen.spans("generate_content gemini-x")
    assert span.kind is SpanKind.CLIENT
    assert dict(span.attributes) == labels | {
        "gen_ai.conversation.id": reply.thread,
        "gen_ai.response.id": "r1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 30,
    }
    metrics = {name: points[0] for name, points in seen.metrics().items()}
    counters = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens")
    assert [metrics[f"client.inference.usage.{name}"].value for name in counters] == [100, 7, 60, 30]
    assert metrics["client.inference.operation.input_tokens"].sum == 100
    assert metrics["client.inference.duration"].attributes == labels
    assert metrics["client.inference.duration"].explicit_bounds[::13] == (0.01, 81.92)
    assert (metrics["invoke_agent.inference_calls"].sum, metrics["invoke_agent.tool_calls"].sum) == (1, 0)


def private_agent(seen, **options):
    def look(name: str, number: int = 0) -> dict:
        """PRIVATE description."""
        if name == "PRIVATE bad":
            raise KeyError("PRIVATE error with sk-0123456789abcdef")
        return {"found": "PRIVATE result with sk-0123456789abcdef"}

    model = ScriptedModel(
        [call("look", name="PRIVATE", number=10**19), call("look", name="PRIVATE bad"), call("PRIVATE_name")],
        "PRIVATE answer",
    )
    model.secrets = ("sk-0123456789abcdef",)
    return Agent("a", "PRIVATE instructions", config=model, tools=[look], middleware=seen.middleware(**options))


async def test_content_is_left_out_by_default(seen):
    await private_agent(seen).ask("PRIVATE prompt")
    assert len(seen.spans()) == 6
    assert "PRIVATE" not in seen.everything()


async def test_content_when_asked_for_has_no_keys(seen):
    await private_agent(seen, content=True).ask(["PRIVATE sk-0123456789abcdef", Media(b"PIXELS", "image/png")])
    assert "sk-0123" not in seen.everything()
    last = seen.spans("chat")[-1].attributes
    assert last["gen_ai.system_instructions"] == ({"type": "text", "content": "PRIVATE instructions"},)
    assert [each["role"] for each in last["gen_ai.input.messages"]] == ["user", "assistant", "tool", "tool", "tool"]
    assert last["gen_ai.input.messages"][0]["parts"][1] == {
        "type": "blob",
        "mime_type": "image/png",
        "modality": "image",
    }
    assert last["gen_ai.output.messages"][0]["parts"] == ({"type": "text", "content": "PRIVATE answer"},)
    assert last["gen_ai.tool.definitions"][0]["name"] == "look"
    good, bad = sorted(seen.spans("execute_tool look"), key=lambda span: "error.type" in span.attributes)
    assert good.attributes["gen_ai.tool.call.arguments"] == {"name": "PRIVATE", "number": str(10**19)}
    assert good.attributes["gen_ai.tool.call.result"] == {"found": "PRIVATE result with [key removed]"}
    assert "PRIVATE error" in bad.status.description


async def test_every_way_that_a_call_fails_has_an_error_type(seen):
    @tool(timeout=0.01)
    async def slow():
        await asyncio.sleep(60)

    def divide(by: int):
        return 1 / by

    model = then_answer(call("slow"), call("divide", by=0), call("divide"), call("divide", by=13), call("made_up"))
    rules = {"policy": lambda call: "deny" if call.arguments == {"by": 13} else "allow"}
    await Agent("a", config=model, tools=[slow, divide], middleware=seen.middleware(), **rules).ask("Go.")
    spans = seen.spans("execute_tool")
    assert sorted((span.attributes["gen_ai.tool.name"], span.attributes["error.type"]) for span in spans) == [
        ("divide", "ZeroDivisionError"),
        ("divide", "denied"),
        ("divide", "invalid_call"),
        ("slow", "timeout"),
        ("unknown", "invalid_call"),
    ]
    assert {span.status.status_code for span in spans} == {StatusCode.ERROR}
    assert {span.parent.span_id for span in spans} == {seen.spans("invoke_agent")[0].context.span_id}
    assert len(seen.metrics()["execute_tool.duration"]) == 5


async def test_a_call_that_is_cancelled_has_not_timed_out(seen):
    @tool(grace=0.01)
    async def stop():
        asking.cancel()
        await asyncio.sleep(60)

    agent = Agent("a", config=then_answer(call("stop")), tools=[stop], middleware=seen.middleware())
    asking = asyncio.create_task(agent.ask("Go."))
    await asyncio.wait([asking])
    assert [span.attributes.get("error.type") for span in seen.spans()] == [None, "cancelled", "cancelled"]


async def test_a_call_that_an_outer_middleware_answers_is_no_error(seen):
    class Cache(Middleware):
        async def on_call(self, call, proceed):
            return 1 / call.arguments["by"]

    model = then_answer(call("divide", by=1), call("divide", by=0))
    agent = Agent("a", config=model, middleware=[Cache(), *seen.middleware()])
    agent.tool(lambda by: 0, name="divide")
    await agent.ask("Go.")
    outcomes = [(span.status.status_code, span.attributes.get("error.type")) for span in seen.spans("execute_tool")]
    assert outcomes == [(StatusCode.UNSET, None), (StatusCode.ERROR, "_OTHER")]


async def test_two_of_them_each_see_the_whole_run(seen):
    other = Collector()
    agent = Agent("a", config=then_answer(call("one")), middleware=seen.middleware() + other.middleware())
    agent.tool(lambda: 1, name="one")
    await agent.ask("Go.")
    for each in (seen, other):
        assert (len(each.spans()), each.metrics()["invoke_agent.inference_calls"][0].sum) == (4, 2)


async def test_a_failed_request_marks_its_span_and_the_run(seen):
    with pytest.raises(RateLimited):
        await Agent("a", config=ScriptedModel(RateLimited("Slow down.")), middleware=seen.middleware()).ask("Hi.")
    assert [span.attributes["error.type"] for span in seen.spans()] == ["RateLimited"] * 2
    assert seen.metrics()["client.inference.duration"][0].attributes["error.type"] == "RateLimited"


async def test_a_pause_is_no_error(seen):
    agent = Agent("a", config=then_answer(call("pay")), middleware=seen.middleware())
    agent.tool(lambda: "Paid.", name="pay", approval=True)
    paused = await agent.ask("Pay.")
    await paused.resume(approve=paused.pending)
    assert [span.attributes["ferrule.status"] for span in seen.spans("invoke_agent")] == ["paused", "done"]
    assert [span.status.status_code for span in seen.spans("execute_tool")] == [StatusCode.UNSET]


def test_without_the_middleware_nothing_is_imported_and_without_the_extra_it_says_so():
    program = """
import sys
from ferrule import Agent
from ferrule.testing import ScriptedModel
Agent("a", config=ScriptedModel("Hi.")).ask_sync("Hi.")
print([name for name in sys.modules if "opentelemetry" in name or "otel" in name])
sys.modules["opentelemetry"] = None
import ferrule.otel
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n"
    assert 'needs the extra "otel"' in done.stderr
