import pytest

from ferrule import Agent, Tool
from ferrule.errors import ResumeError
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call


def test_compact_summarises_now_and_leaves_the_turn_as_it_ended(tmp_path):
    model = ScriptedModel("Long. " * 500, "Short.", "They talked.", "Next.")
    agent = Agent("a", config=model, store=SQLiteStore(tmp_path / "t.db"))
    chat = agent.conversation("t")
    assert chat.compact_sync() == 0
    chat.ask_sync("one")
    assert chat.compact_sync() == 0
    chat.ask_sync("two")
    assert chat.compact_sync() > 500

    again = agent.conversation("t")
    assert again.wait_sync().text == "Short." and agent.store.info_sync("t").status == "done"
    again.ask_sync("three")
    sent = [message.text for message in model.requests[-1].messages]
    assert sent[0] == "two" and sent[1].endswith("They talked.") and sent[2:] == ["Short.", "three"]


def test_compact_leaves_a_waiting_call_alone():
    pay = Tool(lambda: "Paid.", name="pay", approval=True)
    chat = Agent("a", config=ScriptedModel("Hello.", call("pay"), "Done."), tools=[pay]).conversation()
    chat.ask_sync("hi")
    reply = chat.ask_sync("pay")
    with pytest.raises(ResumeError, match="calls are open"):
        chat.compact_sync()
    assert chat.resume_sync(approve=reply.pending).text == "Done."
