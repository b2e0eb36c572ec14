"""Stream and HTTP faults on every API, and the errors that they end in."""

import json
import logging
import time
from email.utils import formatdate

import pytest

from ferrule import Agent
from ferrule.errors import (
    AuthenticationError,
    ContextOverflow,
    ProviderError,
    QuotaExceeded,
    RateLimited,
    Refusal,
    UnknownModel,
)
from ferrule.events import Reset, TextDelta
from ferrule.models import errors
from ferrule.models.http import endpoint, model
from tests.models import wire
from tests.models.helpers import add, ask
from tests.models.servers import Say, Server


@pytest.fixture
def notes():
    return []


@pytest.fixture
def agent_on(notes):
    def save(note: str) -> None:
        notes.append(note)

    return lambda config: Agent("a", config=config, tools=[save])


def save(note, **options):
    return Say("Saving.", [("save", {"note": note})], **options)


def shown(events):
    """The text that a listener is left with."""
    text = ""
    for event in events:
        text = "" if type(event) is Reset else text + event.text if type(event) is TextDelta else text
    return text


@pytest.mark.parametrize("fault", ["cut_eof", "cut_reset", "cut_hang", "error_event"])
async def test_a_broken_stream_is_reset_and_its_call_never_runs(api, fault, agent_on, notes):
    events = []
    with Server(save("broken", fault=fault), save("whole"), "Done.") as server:
        await ask(agent_on(server.config(api, timeout=1 if fault == "cut_hang" else 60)), "Go.", True, events)
    assert notes == ["whole"]
    assert shown(events) == "Saving.Done."
    assert server.requests[0].raw == server.requests[1].raw


@pytest.mark.parametrize("fault", ["comments_crlf", "split_bytes", "plain"])
async def test_odd_framing_changes_nothing(api, fault, agent_on, notes):
    events = []
    with Server(save("né 日", fault=fault), Say("é🙂", fault=fault)) as server:
        await ask(agent_on(server.config(api)), "Go.", True, events)
    assert (notes, shown(events)) == (["né 日"], "Saving.é🙂")


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize("fault", ["end_hang", "end_reset"])
async def test_a_stream_that_has_ended_stands_whatever_its_connection_does(api, fault, monkeypatch):
    monkeypatch.setattr(model, "LINGER", 0.1)
    with Server(Say("Whole.", fault=fault)) as server:
        assert (await ask(Agent("a", config=server.config(api)), stream=True)).text == "Whole."


async def test_passing_failures_are_retried_and_no_tool_runs_again(api, stream, agent_on, notes):
    failing = [Say(status=status) for status in (408, 409, 429, 500, 529)]
    failing += Say(fault="reset"), Say(status=502, body=b"<html>Bad Gateway</html>")
    failing += Say(body=b'{"choices": [{"mess'), Say(body=b"{}"), Say(body=b""), Say(body=b"[1]")
    with Server(save("once"), *failing, "Done.") as server:
        reply = await ask(agent_on(server.config(api, retries=len(failing))), stream=stream)
    assert (reply.text, notes) == ("Done.", ["once"])


async def test_when_retries_run_out_the_error_holds_the_finished_work(api, agent_on, notes):
    with Server(save("once"), *[Say(status=429)] * 3, "Done.") as server:
        with pytest.raises(RateLimited) as raised:
            await agent_on(server.config(api, retries=2)).ask("Go.")
        assert [type(message).__name__ for message in raised.value.messages] == ["User", "Assistant", "ToolResult"]
        assert (await raised.value.reply.resume()).text == "Done."
    assert notes == ["once"]


@pytest.mark.parametrize(
    ("say", "error", "advice"),
    [
        (Say(status=401), AuthenticationError, "check it"),
        (Say(status=400), ProviderError, "scripted 400"),
        (Say("The model `x` does not exist", status=404), UnknownModel, "check its name"),
        (Say(status=404, body=b"Not Found"), ProviderError, "check base_url"),
        (Say(status=429, body={"error": {"code": "insufficient_quota"}}), QuotaExceeded, "billing"),
        (Say(status=429, headers={"Retry-After": "3600"}), RateLimited, "wait"),
        (Say(status=500, headers={"x-should-retry": "false"}), ProviderError, "scripted 500"),
    ],
)
async def test_a_lasting_failure_is_raised_at_once(api, say, error, advice):
    with Server(then=say) as server, pytest.raises(ProviderError, match=advice) as raised:
        await Agent("a", config=server.config(api)).ask("Go.")
    assert (type(raised.value), len(server.requests)) == (error, 1)


@pytest.mark.parametrize(
    "say",
    [
        Say(status=429, headers={"Retry-After": "0.3"}),
        Say(status=503, headers={"retry-after-ms": "300", "Retry-After": "3600"}),
        Say(status=429, body={"error": {"details": [{"retryDelay": "0.3s"}]}}),
    ],
)
async def test_a_retry_comes_no_sooner_than_the_server_asks(say):
    with Server(say, "Done.") as server:
        await Agent("a", config=server.config("chat")).ask("Go.")
    assert server.requests[1].at - server.requests[0].at >= 0.29


def test_retry_after_as_a_date_or_as_nonsense():
    date = formatdate(time.time() + 60, usegmt=True)
    assert 30 < errors.from_response(429, {"retry-after": date}, b"").retry_after <= 60
    assert errors.from_response(429, {"retry-after": "soon"}, b"").retry_after is None


async def test_waits_grow(caplog):
    with Server(*[Say(status=500)] * 4, "Done.") as server, caplog.at_level(logging.INFO, "ferrule"):
        await Agent("a", config=server.config("chat")).ask("Go.")
    waits = [record.args[0] for record in caplog.records if "Trying again" in record.msg]
    assert len(waits) == 4 and waits == sorted(waits)


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens", 8192),
        ("Your input exceeds the context window of this model.", None),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 200_000),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("Please reduce the length of the messages or completion.", None),
        ("request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", 8192),
        ("prompt too long; exceeded max context length by 1234 tokens", None),
    ],
)
def test_an_overflow_carries_the_window_if_it_is_named(message, window):
    body = json.dumps({"error": {"message": message}}).replace(">", "\\u003e").encode()
    for status in (400, None):
        error = errors.classify(status, body)
        assert (type(error), error.window, error.retry) == (ContextOverflow, window, False)


@pytest.mark.parametrize(
    ("status", "error", "kind", "retry"),
    [
        (None, {"type": "overloaded_error"}, ProviderError, True),
        (None, {"type": "invalid_request_error"}, ProviderError, False),
        (None, {"code": "rate_limit_exceeded"}, RateLimited, True),
        (None, {"code": 402}, QuotaExceeded, False),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, QuotaExceeded, False),
        (429, {"message": "You exceeded your current quota", "details": [{"quotaId": "PerMinute"}]}, RateLimited, True),
        (429, {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, QuotaExceeded, False),
        (400, {"message": "API key not valid. Please pass a valid API key."}, AuthenticationError, False),
        (404, {"code": "DeploymentNotFound"}, UnknownModel, False),
        (404, "model 'x' not found", UnknownModel, False),
    ],
)
def test_kinds_of_error(status, error, kind, retry):
    found = errors.classify(status, json.dumps({"error": error}).encode())
    assert (type(found), found.retry) == (kind, retry)


async def test_a_call_that_the_server_rejects_goes_back_to_the_model(stream):
    error = {"error": {"code": "tool_use_failed", "message": "No such field", "failed_generation": "add(one)"}}
    with Server(Say(body=[error]) if stream else Say(status=400, body=error), "Sorry.") as server:
        reply = await ask(Agent("a", config=server.config("chat", host="groq"), tools=[add]), stream=stream)
    assert reply.text == "Sorry."
    assert "No such field\nYou wrote: add(one)" in server.bodies[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("api", "say"),
    [
        ("chat", Say(status=400, body={"error": {"code": "content_filter", "message": "Not that."}})),
        ("chat", Say(body={"choices": [{"message": {"refusal": "Not that."}, "finish_reason": "stop"}]})),
        (
            "responses",
            Say(body={"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "Not that."}]}]}),
        ),
        (
            "anthropic",
            Say(body={"content": [], "stop_reason": "refusal", "stop_details": {"explanation": "Not that."}}),
        ),
        ("gemini", Say(body={"promptFeedback": {"blockReason": "OTHER", "blockReasonMessage": "Not that."}})),
    ],
)
async def test_a_refusal_gives_its_reason(api, say):
    with Server(say) as server, pytest.raises(Refusal, match="Not that"):
        await Agent("a", config=server.config(api)).ask("Go.")


@pytest.mark.parametrize("indexes", [(None, None), (0, 0), (0, 1)])
@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
async def test_streamed_chat_calls_are_told_apart(indexes, ids, agent_on, notes):
    events = [{"choices": []}]
    for index, id, note in zip(indexes, ids, "xy", strict=True):
        for function in {"name": "save", "arguments": '{"no'}, {"name": "", "arguments": f'te": "{note}"}}'}:
            call = {"index": index, "id": function["name"] and id, "function": function}
            events += {"choices": [{"delta": {"tool_calls": [call]}}]}, {"choices": []}
    with Server(Say(body=[*events, {"choices": [{"finish_reason": "stop"}]}]), "Done.") as server:
        await ask(agent_on(server.config("chat")), stream=True)
    assert sorted(notes) == ["x", "y"]


async def test_unknown_events_are_passed_over(api):
    events = wire.events(api, Say("Fine."), {}, 1)
    events.insert(1, {"type": "something.new", "payload": [1]})
    with Server(Say(body=events)) as server:
        assert (await ask(Agent("a", config=server.config(api)), stream=True)).text == "Fine."


async def test_a_response_over_the_limit_is_refused(stream, monkeypatch):
    monkeypatch.setattr(endpoint, "MAX_RESPONSE", 1 << 20)
    with Server("x" * (2 << 20)) as server, pytest.raises(ProviderError, match="larger than 1 MB"):
        await ask(Agent("a", config=server.config("chat")), stream=stream)


async def test_a_fallback_takes_over_for_the_rest_of_the_run(stream, agent_on, notes):
    events = []
    with Server(save("a"), Say(status=401), "Back.") as first, Server(save("b"), "Done.") as second:
        agent = agent_on([first.config("anthropic", context_window=9000), second.config("gemini")])
        reply = await ask(agent, "Go.", stream, events)
        assert (reply.text, notes, len(first.requests)) == ("Done.", ["a", "b"], 2)
        assert [usage.provider for usage in reply.usage.each] == ["anthropic", "", ""]
        assert (await reply.ask("Again.")).text == "Back."
    assert (agent.model.context_window, agent.model.max_tools, agent.model.adds_tools) == (9000, 512, False)
    assert sum(type(event) is Reset for event in events) == stream


async def test_when_every_model_fails_the_error_tells_of_each():
    with Server(Say("Old key.", status=401), Say("No money.", status=402)) as server:
        agent = Agent("a", config=[server.config("chat"), server.config("gemini")])
        with pytest.raises(AuthenticationError, match=r"(?s)gpt-4.1.*Old key.*gemini.*No money"):
            await agent.ask("Go.")
