"""A request reads only the end of a long thread, and yet knows all that came before."""

import re

import pytest

from ferrule import web
from tests.stores.services import sql
from tests.web.support import approving, chat_request, events_in, run_input, said, text_of

SHIP = 'call ship {"order": 1}'


async def add_turns(site, count=8, name="n"):
    chat = await web.conversation(site.agent, "t", owner="ann")
    for number in range(count):
        await chat.ask("call stock {}", request_id=f"{name}{number}", deps="deps")


def has_snapshot(events):
    return any(event["type"] == "MESSAGES_SNAPSHOT" for event in events)


@pytest.mark.slow
async def test_a_chat_reads_no_early_entry(site):
    site.model.context_window = 2000  # so that old turns are summarised, and runs start from a checkpoint
    await add_turns(site, 60)
    held = (await site.thread(format="ag-ui"))["messages"]
    sql(str(site.agent.store.path), "UPDATE ferrule_entries SET body = 'damaged' WHERE position < 10")

    refund = said('call refund {"cents": 5}')
    paused = await site.ag_ui(*held, refund)
    assert not has_snapshot(paused)
    answer = await site.http.post("/ai-sdk", json=chat_request("say Two.", message="m2"))
    again = await site.http.post("/ai-sdk", json=chat_request("say Two.", message="m2"))
    assert text_of(events_in(answer.text)) == text_of(events_in(again.text)) == "Two."
    assert len((await site.thread(turns=3))["messages"]) == 6
    last_id = re.findall(r"^id: (\d+)", answer.text, re.M)[-1]
    assert (await site.http.get("/ai-sdk/t/stream", headers={"last-event-id": last_id})).status_code == 204


async def test_a_client_gets_the_whole_thread_unless_its_last_turn_shows_that_it_has_it(site):
    await add_turns(site)
    for number, first in enumerate((0, -2)):
        held = (await site.thread(format="ag-ui"))["messages"]
        assert not has_snapshot(await site.ag_ui(*held[first:], said("Hi.", f"m{number}")))
    made_up = {"id": "x", "role": "assistant", "content": "Made up."}
    for number, (first, more) in enumerate([(10**6, []), (-1, []), (0, [made_up])]):
        held = (await site.thread(format="ag-ui"))["messages"]
        events = await site.ag_ui(*held[first:], *more, said("Hi.", f"s{number}"))
        snapshot = [event for event in events if event["type"] == "MESSAGES_SNAPSHOT"][-1]
        assert snapshot["messages"][: len(held)] == held


async def test_a_thread_can_be_opened_at_its_last_turns(site):
    await add_turns(site)
    await site.ag_ui(said("say Edited.", "n7"))
    await add_turns(site, 4, name="later")
    whole = await site.thread()
    for turns in (1, 3, 6, 12, 10**30):
        assert await site.thread(turns=turns) == whole | {"messages": whole["messages"][-2 * turns :]}
    assert (await site.http.get("/threads/t?turns=0")).status_code == 400


async def test_taking_words_back_drops_no_early_turn(site):
    await add_turns(site)
    held = (await site.thread(format="ag-ui"))["messages"]
    events = await site.ag_ui(*held, said("retry First"))
    [snapshot] = [event for event in events if event["type"] == "MESSAGES_SNAPSHOT"]
    assert snapshot["messages"][:-1] == held


async def test_an_early_message_or_decision_is_known_when_it_comes_again(site):
    refund = said('call refund {"cents": 5}')
    resume = approving(await site.ag_ui(refund))
    await site.ag_ui(refund, resume=resume)
    await (await web.conversation(site.agent, "t", owner="ann")).ask("From the server.")
    await add_turns(site)
    messages = (await site.thread())["messages"]
    for events in await site.ag_ui(refund), await site.ag_ui(resume=resume):
        assert events[-1]["outcome"] == {"type": "success"}
    again = await site.http.post("/ai-sdk", json=chat_request("From the server.", message=messages[2]["id"]))
    assert events_in(again.text)[0]["messageId"] == messages[3]["id"]
    assert ((await site.thread())["messages"], len(site.effects)) == (messages, 1)

    await site.ag_ui(said("say Edited.", "n0"))
    assert (await site.thread())["messages"][:-2] == messages[:4]


async def test_an_answer_keeps_its_id_across_forks(site):
    ids = []
    for number in range(6):
        await add_turns(site, number % 3 + 1, name=f"n{number}-")
        for fields in {}, {"trigger": "regenerate-message"}:
            answer = await site.http.post("/ai-sdk", json=chat_request("Hi.", message=f"m{number}", **fields))
        ids.append(events_in(answer.text)[0]["messageId"])
        for earlier, id in enumerate(ids):
            again = await site.http.post("/ai-sdk", json=chat_request("Hi.", message=f"m{earlier}"))
            assert events_in(again.text)[0]["messageId"] == id
    assert set(ids) <= {message["id"] for message in (await site.thread())["messages"]}
    assert [each["id"] for each in (await site.http.get("/threads")).json()] == ["t"]


async def test_old_requests_are_remembered_apart_and_deleted_with_the_thread(site, monkeypatch):
    monkeypatch.setattr(web.threads, "_RECENT_MARKS", 2)
    body = run_input(said(SHIP), forwardedProps={"regenerate": True})
    await site.http.post("/ag-ui", json=body)
    for number in range(6):
        await site.ag_ui(said("Hi.", f"n{number}"))
    await site.http.post("/ag-ui", json=body)
    [info] = await site.agent.store.threads()
    assert (len(site.effects), len(info.note["spent"])) == (1, 1)
    await site.http.delete("/threads/t")
    assert sql(str(site.agent.store.path), "SELECT name FROM ferrule_threads") == []
