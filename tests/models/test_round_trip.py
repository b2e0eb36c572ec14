"""The same agent on every API, over real sockets."""

import json
from dataclasses import dataclass
from itertools import pairwise, permutations

import pytest

from ferrule import Agent, Limits, Media
from ferrule.core.protocols import Request
from ferrule.errors import ConfigError, CutOff, InvalidOutput, Refusal
from ferrule.events import TextDelta, ThinkingDelta
from tests.models.helpers import add, ask, user
from tests.models.rules import history
from tests.models.servers import APIS, Say, Server

PNG = Media(b"\x89PNG picture", "image/png")
PDF = Media(b"%PDF-1.7 paper", "application/pdf", "paper.pdf")
CALL = Say("Adding.", [("add", {"left": 1, "right": 2}), ("add", {"left": 3, "right": 4})], thinking="Two sums.")


@dataclass
class City:
    name: str
    people: int


async def test_calls_results_and_answer(api, stream):
    events = []
    with Server(CALL, "3 and 7 — café") as server:
        reply = await ask(Agent("a", "Be brief.", config=server.config(api), tools=[add]), "Go.", stream, events)
    assert reply.text == "3 and 7 — café"
    assert [message.text for message in reply.messages[2:4]] == ["3", "7"]
    assert b"Two sums." in server.requests[1].raw
    assert reply.usage.output_tokens == 10
    assert reply.usage.input_tokens == sum(len(request.raw) // 4 for request in server.requests)
    if stream:
        assert "".join(event.text for event in events if type(event) is TextDelta) == "Adding.3 and 7 — café"
        assert "".join(event.text for event in events if type(event) is ThinkingDelta) == "Two sums."


async def test_each_request_begins_with_the_bytes_of_the_last(api, stream):
    with Server(CALL, CALL, Say("Done.", thinking="Enough."), CALL, "Again done.") as server:
        reply = await ask(Agent("a", "Be brief.", config=server.config(api), tools=[add]), "Go.", stream)
        await ask(reply, "More.", stream)
    assert len(server.requests) == 5
    for earlier, later in pairwise(server.requests):
        assert later.raw.startswith(earlier.raw[:-2])


@pytest.mark.parametrize(("first", "second"), list(permutations(APIS, 2)))
async def test_a_conversation_switches_provider_and_comes_back(first, second):
    odd = Say(
        calls=[("add", {"left": 1, "right": 1}, "call:odd.id" if first == "chat" else "x" * 39)], thinking="Mine."
    )
    with Server(odd, "Two.", Say("Yes.", thinking="Theirs."), "Back.") as server:
        agent = Agent("a", config=server.config(first), tools=[add])
        reply, specs = await agent.ask("Go."), (await agent.registry.open()).specs
        home, away = (server.config(api).build() for api in (first, second))
        messages = [*reply.messages, user("Sure?")]
        messages += [await away.generate(Request("", messages), None), user("Really?")]
        assert (await home.generate(Request("", messages, specs), None)).text == "Back."
    assert b"Mine." not in server.requests[2].raw
    assert b"Mine." in server.requests[3].raw
    assert b"Theirs." not in server.requests[3].raw


async def test_calls_with_missing_or_repeated_ids(api, stream):
    same = Say(calls=[("add", {"left": 1, "right": n}, "call_0") for n in (1, 2)])
    missing = Say(calls=[("add", {"left": 2, "right": n}, "") for n in (2, 3)])
    with Server(same, same, missing, "Done.") as server:
        reply = await ask(Agent("a", config=server.config(api), tools=[add]), stream=stream)
    assert [message.text for message in reply.messages if hasattr(message, "call_id")] == list("232345")


async def test_a_bad_name_and_bad_arguments_leave_a_history_that_is_taken(api, stream):
    bad = Say(calls=[("no such.tool!", {}), ("add", '{"left": 1, "ri'), ("add", [1, 2])])
    with Server(bad, "Sorry.") as server:
        reply = await ask(Agent("a", config=server.config(api), tools=[add]), stream=stream)
    assert [message.status for message in reply.messages[2:5]] == ["error"] * 3
    assert reply.text == "Sorry."
    flag = {"anthropic": b'"is_error":true', "gemini": b'"response":{"error":'}.get(api, b"Error: ")
    assert server.requests[1].raw.count(flag) == 3


async def test_calls_of_a_cut_off_reply_do_not_run(api, stream):
    with Server(Say(calls=[("add", {"left": 1, "right": 2})], stop="cut"), "Shorter.") as server:
        reply = await ask(Agent("a", config=server.config(api), tools=[add]), stream=stream)
    assert reply.messages[2].status == "error"
    assert reply.text == "Shorter."


@pytest.mark.parametrize(("stop", "error"), [("cut", CutOff), ("refused", Refusal)])
@pytest.mark.parametrize("say", [{"text": "Half"}, {"thinking": "Only thought"}, {}])
async def test_an_unfinished_answer_raises_and_the_run_can_go_on(api, stream, stop, error, say):
    with Server(Say(stop=stop, **say), "Whole.") as server:
        with pytest.raises(error) as raised:
            await ask(Agent("a", config=server.config(api)), stream=stream)
        assert raised.value.text == say.get("text", "")
        assert (await raised.value.reply.resume()).text == "Whole."


async def test_a_typed_answer_is_asked_for_natively_beside_tools_and_corrected(api, stream):
    with Server(CALL, '{"name": "Oslo"}', '{"name": "Oslo", "people": 7}') as server:
        reply = await ask(Agent("a", config=server.config(api), tools=[add], output=City), stream=stream)
    assert reply.output == City("Oslo", 7)
    field = {"chat": "response_format", "responses": "text", "anthropic": "output_config"}.get(api, "generationConfig")
    assert "people" in json.dumps(server.bodies[0][field])
    assert b"final answer as JSON" not in server.requests[0].raw
    assert "people" in json.dumps(history(server.bodies[2])[-1])


async def test_correcting_a_typed_answer_is_bounded(api):
    with Server(then="No JSON.") as server, pytest.raises(InvalidOutput):
        await Agent("a", config=server.config(api), output=City).ask("Go.")
    assert len(server.requests) == 3


async def test_images_and_pdfs_in_prompts_and_results(api):
    def fetch() -> list:
        return ["Two files.", PNG, PDF]

    with Server(Say(calls=[("fetch", {})]), "Seen.") as server:
        await Agent("a", config=server.config(api), tools=[fetch]).ask(["Look.", PNG, PDF])
    for request, times in zip(server.requests, (1, 2), strict=True):
        assert request.raw.count(b"iVBORyBwaWN0dXJl") == request.raw.count(b"JVBERi0xLjcgcGFwZXI=") == times


async def test_a_result_of_a_type_that_the_api_refuses_becomes_words(api):
    def fetch() -> list:
        return [Media(b"\x1f\x8b", "application/gzip", "a.gz"), Media(b"a,b", "text/csv")]

    with Server(Say(calls=[("fetch", {})]), "Fine.") as server:
        await Agent("a", config=server.config(api), tools=[fetch]).ask("Go.")
    sent = server.requests[1].raw
    assert b"cannot read its type: a.gz (application/gzip)" in sent
    assert b"a,b" not in sent  # as text, it would have escaped the size limit and the removal of keys
    assert b"H4s=" not in sent


async def test_a_prompt_of_a_type_that_the_api_refuses_is_an_error_and_the_thread_goes_on(api):
    with Server("Fine.") as server:
        with pytest.raises(ConfigError, match="cannot be sent image/bmp") as raised:
            await Agent("a", config=server.config(api)).ask(["Look.", Media(b"BM", "image/bmp")])
        assert (await raised.value.reply.ask("Never mind.")).text == "Fine."
    assert len(server.requests) == 1


async def test_a_text_file_in_a_prompt_is_sent_as_text_or_refused_if_it_is_not_utf8(api):
    with Server(then="Fine.") as server:
        agent = Agent("a", config=server.config(api))
        for encoding in ("utf-8", "utf-8-sig"):
            await agent.ask(["Read.", Media("a,café".encode(encoding), "text/csv")])
        for encoding in ("utf-16", "latin-1"):
            with pytest.raises(ConfigError, match="text in UTF-8"):
                await agent.ask(["Read.", Media("a,café".encode(encoding), "text/csv")])
    assert server.requests[0].raw == server.requests[1].raw
    assert "a,café".encode() in server.requests[0].raw


async def test_a_call_is_forced_only_until_the_model_has_made_one(api):
    model = "claude-sonnet-4-6" if api == "anthropic" else None
    with Server(CALL, "Done.", CALL, "Done.") as server:
        reply = await Agent("a", config=server.config(api, model, tool_choice="add"), tools=[add]).ask("Go.")
        await reply.ask("Again.")
    assert [bool({"tool_choice", "toolConfig"} & body.keys()) for body in server.bodies] == [True, False, True, False]


async def test_token_and_cost_limits(api):
    with Server(then=CALL) as server:
        reply = await Agent("a", config=server.config(api), tools=[add], limits=Limits(tokens=500)).ask("Go.")
        assert reply.status == "limit"
        reply = await Agent("a", config=server.config(api), tools=[add], limits=Limits(cost=0.002)).ask("Go.")
        assert reply.status == "limit"
        assert 0.002 <= reply.usage.cost < 0.01


async def test_a_cost_limit_with_no_known_price_fails_before_any_request(api):
    with Server() as server, pytest.raises(ConfigError, match="No price is known"):
        await Agent("a", config=server.config(api, "home-made"), limits=Limits(cost=1)).ask("Go.")
    assert not server.requests


async def test_a_child_takes_neither_the_forced_call_nor_the_hosted_tools_of_its_parents_model(api):
    model = "claude-sonnet-4-6" if api == "anthropic" else None
    with Server(Say("", [("clerk", {"task": "Go."})]), "Fine.", "Done.") as server:
        config = server.config(
            api, model, tool_choice="clerk", extra_body={"tools": [{"type": "web_search"}], "seed": 7}
        )
        await Agent("a", config=config, tools=[Agent("clerk", tools=[add])]).ask("Go.")
    parents, childs = server.bodies[:2]
    assert "web_search" in str(parents) and {"tool_choice", "toolConfig"} & parents.keys()
    assert "web_search" not in str(childs) and not {"tool_choice", "toolConfig"} & childs.keys() and childs["seed"] == 7
