"""Streams as gateways and open models' servers really send them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import pytest

from ferrule import Agent, Tool
from ferrule.core.events import CallDelta
from ferrule.errors import AnswerError
from ferrule.events import Reset, TextDelta, ThinkingDelta
from ferrule.messages import Thinking, ToolResult
from tests.models import wire
from tests.models.helpers import ask, body_of, codec_of, decode, decode_stream, split, user
from tests.models.servers import Say, Server

RED, BLUE = '{"colour": "red", "coats": 2}', '{"colour": "blue", "coats": 3}'
HEAD, TAIL = RED[:13], RED[13:]
ONE, TWO = [("red", 2)], [("red", 2), ("blue", 3)]


def piece(arguments=None, index=0, id=None, name=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def begin(arguments="", index=0, id="a"):
    return piece(arguments, index, id, "paint_wall")


def chunks(deltas):
    return [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [{"finish_reason": "stop"}]}]


async def painted(api, events):
    """What ran, and the text of the calls' deltas."""
    ran, seen = [], []

    def paint_wall(colour: str = "white", coats: int = 1) -> None:
        ran.append((colour, coats))

    with Server(Say(body=events), "Done.") as server:
        await ask(Agent("a", config=server.config(api), tools=[paint_wall]), "Go.", True, seen)
    return ran, "".join(event.text for event in seen if type(event) is CallDelta)


ONE_CALL = {
    "name in pieces": [piece("", 0, "a", "paint"), piece("", name="_wall"), piece(RED)],
    "name in pieces with the id": [piece("", 0, "a", part) for part in ("pa", "int_", "wall")] + [piece(RED)],
    "name grows": [piece("", 0, "a", "paint"), begin(), piece(RED)],
    "name after arguments": [piece(HEAD, 0, "a"), piece(TAIL, name="paint_wall")],
    "cumulative": [begin(), piece(RED[:4]), piece(HEAD), piece(RED)],
    "cumulative with the name": [begin(RED[:4]), begin(HEAD), begin(RED)],
    "placeholder first": [begin("{}"), piece(HEAD), piece(TAIL)],
    "placeholder first, name in each": [begin("{}"), begin(HEAD), begin(TAIL)],
    "placeholder last": [begin(), piece(RED), piece("{}")],
    "placeholder last with the name": [begin(RED), begin("{}")],
    "summed up": [begin(), piece(HEAD), piece(TAIL), piece(RED)],
    "sent twice in pieces": [begin(), piece(HEAD), piece(TAIL), piece(HEAD), piece(TAIL)],
    "each piece twice": [begin(), begin(), piece(HEAD), piece(HEAD), piece(TAIL), piece(TAIL)],
    "name alone at the end": [begin(), piece(RED), piece("", name="paint_wall")],
    "name alone at the end, no ids": [begin(id=None), piece(RED), piece("", name="paint_wall")],
    "index grows": [begin(), piece(HEAD, 1), piece(TAIL, 2)],
    "index grows with id and name": [begin(), begin(HEAD, 1), begin(TAIL, 2)],
    "index grows after a placeholder": [begin("{}"), piece(HEAD, 1), piece(TAIL, 2)],
    "index only at first": [begin(), piece(HEAD, None), piece(TAIL, None)],
    "new id with the name in each": [begin(), begin(HEAD, id="b"), begin(TAIL, id="c")],
    "empty piece at a new index": [begin(RED), piece("", 1)],
}


@pytest.mark.parametrize("pieces", ONE_CALL.values(), ids=ONE_CALL)
async def test_pieces_give_the_one_call_that_was_meant(pieces):
    assert await painted("chat", chunks({"tool_calls": [each]} for each in pieces)) == (ONE, RED)


OTHERS = {
    "sent again": ([begin(), piece(HEAD), piece(TAIL), begin(RED)], ONE),
    "sent again with no id": ([begin(RED), begin(RED, id=None)], ONE),
    "sent again at a new index": ([begin(RED), begin(RED, 1)], ONE),
    "sent again with no id or index": ([begin(RED), begin(RED, None, None)], ONE),
    "closed in every piece": ([begin('{"colour": "r"}'), begin('{"colour": "red"}'), begin(RED)], ONE),
    "interleaved": ([begin(), begin("", 1, "b"), piece(HEAD), piece(BLUE, 1), piece(TAIL)], TWO),
    "interleaved by id": ([begin(HEAD, None), begin(BLUE, None, "b"), piece(TAIL, None, "a")], TWO),
    "one id and index": ([begin(RED), begin(BLUE)], TWO),
    "indexes grow in both": ([begin(), piece(RED, 1), begin("", 2, "b"), piece(BLUE, 3)], TWO),
    "twins with no ids": ([begin(RED, id=None), begin(RED, id=None)], ONE * 2),
    "no arguments, twice": ([begin("{}"), begin("{}", id="b")], [("white", 1)] * 2),
    "two objects in one call": ([begin(RED), piece(BLUE)], []),
    "cut off": ([begin("{}"), piece(HEAD)], []),
}


@pytest.mark.parametrize(("pieces", "expected"), OTHERS.values(), ids=OTHERS)
async def test_calls_are_neither_doubled_nor_merged(pieces, expected):
    ran, _ = await painted("chat", chunks({"tool_calls": [each]} for each in pieces))
    assert sorted(ran) == sorted(expected)


def test_well_formed_arguments_are_never_mistaken_for_a_repeat():
    codec, random = codec_of("chat"), Random(1)
    values = {"a": {"a": {"a": {}}}}, {"a": "{}{}", "b": [{}, {}]}, {"a": '{"a": "null'}, {"a": 1111, "b": None}, {}
    for _ in range(2000):
        text, repeat_name, events = json.dumps(random.choice(values)), random.random() < 0.5, []
        pieces = [begin(), *((begin if repeat_name else piece)(part) for part in split(text, random, 6))]
        stream = wire.framed(chunks({"tool_calls": [each]} for each in pieces))
        assert [call.arguments for call in decode_stream(codec, [stream], events.append).calls] == [text]
        assert "".join(event.text for event in events) == text


@pytest.mark.parametrize("fault", ["", "plain"])
async def test_arguments_stream_under_their_calls_id_and_name(api, fault):
    events, calls = [], [("first", {"n": 1}, "a"), ("second", {}, "b")]
    with Server(Say(calls=calls, fault=fault), "Done.") as server:
        await ask(Agent("a", config=server.config(api)), "Go.", True, events)
    deltas = [event for event in events if type(event) is CallDelta]
    for name, arguments, id in calls:
        assert json.loads("".join(delta.text for delta in deltas if (delta.id, delta.name) == (id, name))) == arguments


async def test_a_call_that_a_messages_gateway_announces_twice_runs_once():
    events = wire.events("anthropic", Say(calls=[("paint_wall", {"colour": "red", "coats": 2}, "a")]), {}, 1)
    events.insert(2, events[2])
    assert await painted("anthropic", events) == (ONE, RED)


async def test_arguments_that_a_responses_gateway_gives_only_in_deltas_are_used():
    events = wire.events("responses", Say(calls=[("paint_wall", RED, "a")]), {}, 1)
    events[-1]["response"]["output"][0]["arguments"] = ""
    assert await painted("responses", events) == (ONE, RED)


def left_with(events):
    """The reasoning and the text that a listener holds at the end."""
    resets = [position for position, event in enumerate(events) if type(event) is Reset]
    events = events[resets[-1] + 1 :] if resets else events
    return tuple("".join(event.text for event in events if type(event) is kind) for kind in (ThinkingDelta, TextDelta))


@pytest.mark.parametrize(
    ("content", "thinking", "text"),
    [
        ("<think>Is 1 < 2?</think>\n\nYes.", "Is 1 < 2?", "Yes."),
        ("\n<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("Let me see.\n</think>\n\nYes.", "Let me see.\n", "Yes."),
        ("Let me see.</think>Yes.", "Let me see.", "Yes."),
        ("<think>Never closed</thi", "Never closed</thi", ""),
        *((text, "", text) for text in ("<th", "<thin>", "End it with </think>.", "Use `</think>`.")),
        *((text, "", text) for text in ('{"tag": "a</think>"}', "```\n</think>\n```", "As in <think>a</think>.")),
    ],
)
def test_reasoning_between_think_tags_is_no_part_of_the_answer(content, thinking, text):
    codec, random = codec_of("chat", "open-model", host="vllm"), Random(1)
    for cuts in range(12):
        events, stream = [], wire.framed(chunks({"content": part} for part in split(content, random, cuts)))
        message = decode_stream(codec, [stream], events.append)
        assert "".join(part.text for part in message.parts if type(part) is Thinking) == thinking
        assert (message.text, left_with(events)) == (text, (thinking, text))
    assert decode(codec, wire.whole("chat", Say(content), {}, 1)).text == text


def test_reasoning_in_tags_goes_back_with_calls_and_not_with_an_answer():
    codec = codec_of("chat", "open-model", host="vllm")
    calling = decode(codec, wire.whole("chat", Say("<think>Hm.</think>", [("f", {}, "a")]), {}, 1))
    answer = decode(codec, wire.whole("chat", Say("<think>So.</think>Yes."), {}, 1))
    sent = body_of(codec, [user("Go."), calling, ToolResult("a", "f", "ok", "1"), answer, user("And?")])["messages"]
    assert [sent[1]["content"], sent[3]["content"]] == ["<think>Hm.</think>", "Yes."]


def phased(stream, **texts):
    output = [
        {"type": "message", "id": phase, "role": "assistant", "phase": phase}
        | {"content": [{"type": "output_text", "text": text}]}
        for phase, text in texts.items()
    ]
    response = {"status": "completed", "output": output}
    return Say(body=list(wire.responses_events(response)) if stream else response)


@dataclass
class Count:
    n: int


async def test_only_the_final_answer_is_the_answer_and_commentary_goes_back(stream):
    events = []
    with Server(phased(stream, commentary='{"n": 1}', final_answer='{"n": 2}'), '{"n": 3}') as server:
        reply = await ask(Agent("a", config=server.config("responses"), output=Count), "Go.", stream, events)
        await reply.ask("Again.")
    assert reply.output == Count(2)
    assert not stream or left_with(events) == ('{"n": 1}', '{"n": 2}')
    assert [item["phase"] for item in server.bodies[1]["input"] if "phase" in item] == ["commentary", "final_answer"]


async def test_commentary_alone_does_not_end_the_run(stream):
    with Server(phased(stream, commentary="I will check."), "Checked.") as server:
        assert (await ask(Agent("a", config=server.config("responses")), stream=stream)).text == "Checked."


@pytest.mark.parametrize(
    ("host", "usage", "expected"),
    [
        (None, {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}, (74, None)),
        ("openrouter", {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, (0, 0.5)),
        ("openrouter", {"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, (0, 0.5)),
    ],
)
def test_usage_that_chat_servers_report_apart_is_counted(host, usage, expected):
    codec = codec_of("chat", base_url="http://127.0.0.1:1", host=host)
    counted = decode(codec, wire.whole("chat", Say("Hi."), {}, 1) | {"usage": usage}).usage
    assert (counted.output_tokens, counted.cost) == expected


def test_every_pass_that_anthropic_made_is_counted():
    passes = [{"type": "compaction", "input_tokens": 55_000, "output_tokens": 90}]
    passes += [{"type": "message", "input_tokens": 220, "output_tokens": 10}]
    response = {"id": "msg_1", "model": "claude-x", "content": [], "usage": passes[1] | {"iterations": passes}}
    message = decode(codec_of("anthropic"), response)
    assert (message.usage.input_tokens, message.usage.output_tokens) == (55_220, 100)
    assert message.usage.hosted_tokens == 55_000
    assert (message.response_id, message.response_model) == ("msg_1", "claude-x")


def choice(finish=None, **fields):
    return {"choices": [{"finish_reason": finish, **fields}]}


WORDS, WHOLE = choice(delta={"content": "I will paint."}), {"tool_calls": [begin(RED)]}
OLD_FORM = [{"function_call": {"name": "paint_wall", "arguments": HEAD}}, {"function_call": {"arguments": TAIL}}]
ELSEWHERE = {
    "in the older form": chunks(OLD_FORM),
    "in both forms": chunks([*OLD_FORM, WHOLE]),
    "only in the closing message": [WORDS, choice("stop", message=WHOLE)],
    "in a second choice": [
        {"choices": [{"finish_reason": "stop", "message": {"content": "Yes."}}, {"message": WHOLE}]}
    ],
}


@pytest.mark.parametrize("events", ELSEWHERE.values(), ids=ELSEWHERE)
async def test_a_call_in_an_odd_place_runs_once(events):
    assert (await painted("chat", events))[0] == ONE


async def test_a_call_whose_stream_ends_after_its_name_does_not_run_with_its_defaults():
    assert (await painted("chat", [choice(delta={"tool_calls": [begin()]}), "[DONE]"]))[0] == []


UNFINISHED = {
    **{reason: [choice(reason)] for reason in ("SAFETY", "guardrail_intervened", "timeout", "cancelled")},
    **{reason: [choice(reason)] for reason in ("max_output_tokens", "token_limit", "repetition", "tool_calls")},
    "stop after length": [choice("length"), choice("stop")],
    "upstream's reason": [choice("stop", native_finish_reason="MALFORMED_FUNCTION_CALL")],
}


async def answer_after(api, events):
    with Server(Say(body=events), "Done.") as server, suppress(AnswerError):
        agent = Agent("a", config=server.config(api), tools=[Tool(lambda: None, name="paint_wall")])
        return (await ask(agent, "Go.", True, [])).text


@pytest.mark.parametrize("endings", UNFINISHED.values(), ids=UNFINISHED)
async def test_a_message_that_did_not_end_well_is_no_answer(endings):
    assert await answer_after("chat", [WORDS, *endings]) in ("Done.", None)


@pytest.mark.parametrize("reason", ["eos", "eos_token", "stop_sequence", "COMPLETE", "end_turn"])
async def test_any_word_for_an_ordinary_ending_is_taken(reason):
    assert await answer_after("chat", [WORDS, choice(reason)]) == "I will paint."


@pytest.mark.parametrize("reason", ["tool_use", "error", "content_filtered", "length"])
async def test_a_messages_gateway_may_use_any_reason_too(reason):
    events = wire.events("anthropic", Say("I will paint."), {}, 1)
    events[-2]["delta"]["stop_reason"] = reason
    assert await answer_after("anthropic", events) in ("Done.", None)


@pytest.mark.parametrize("text", ["<thinking>Hm.</thinking>", "<seed:think>Hm.", "◁think▷Hm.◁/think▷"])
async def test_reasoning_alone_is_no_answer_in_any_familys_tags(text):
    assert await answer_after("chat", chunks([{"content": text}])) == "Done."
