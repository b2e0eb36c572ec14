from typing import get_args

import pytest

from ferrule.core.fold import fold, replay
from ferrule.entries import Called, Compacted, Entry, InDoubt, Reopened
from ferrule.errors import IllegalEntry
from ferrule.messages import Call
from tests.core.journals import (
    DONE,
    NOTE,
    USER,
    approved,
    asked,
    calls,
    child,
    denied,
    result,
    says,
    started,
    under,
)

ILLEGAL = {
    "a prompt in a batch": ([calls("a"), USER], "User entry cannot come between the call 'a'"),
    "a note in a batch": ([calls("a", "b"), result("a"), NOTE], "User entry cannot come between the call 'b'"),
    "a message in a batch": ([calls("a"), says()], "Assistant entry cannot come between"),
    "an answer in a batch": ([calls("a"), DONE], "Finished entry cannot come between"),
    "a compaction in a batch": ([calls("a"), Compacted(1)], "Compacted entry cannot come between"),
    "a summary that splits a step": ([calls("a"), result("a"), Compacted(2, "Short.")], "keep its result"),
    "a result of no call": ([result("a")], "ToolResult entry names the call 'a', which was never made"),
    "a second result": ([calls("a", "b"), result("a"), result("a")], "has a result already"),
    "one id twice": ([calls("a", "a")], "an id of its own, not 'a'"),
    "an id of an earlier step": ([calls("a"), result("a"), calls("a")], "an id of its own"),
    "no id": ([calls("")], "an id of its own"),
    "a decision nobody asked for": ([calls("a"), approved("a")], "does not wait"),
    "a second decision": ([calls("a"), asked("a"), denied("a"), approved("a")], "does not wait"),
    "a second question at once": ([calls("a"), asked("a"), asked("a")], "waits for a decision already"),
    "reopening nothing": ([calls("a"), asked("a"), Reopened("a")], "has no decision"),
    "a start with no decision": ([calls("a"), asked("a"), started("a")], "not been approved"),
    "a start after a denial": ([calls("a"), asked("a"), denied("a"), started("a")], "not been approved"),
    "a write in doubt starting again": (
        [calls("a"), started("a"), InDoubt("a"), started("a")],
        "may have taken effect",
    ),
    "doubt about what never began": ([calls("a"), InDoubt("a")], "has not started"),
    "work under a plain call": ([calls("a"), started("a"), *under("a", USER)], "not a composite"),
    "work under a call that ended": (
        [calls("a", "b"), *child("a"), result("a"), *under("a", says())],
        "a result already",
    ),
    "an illegal entry under a call": ([calls("a"), *child("a", calls("x"), USER)], "between the call 'x'"),
    "a call by code in a conversation": ([Called(Call("a", "pay", "{}"))], "Called entry"),
}


@pytest.mark.parametrize(("entries", "words"), ILLEGAL.values(), ids=ILLEGAL)
def test_an_illegal_entry_is_refused_by_name_and_changes_nothing(entries, words):
    *legal, illegal = [USER, *entries]
    state = replay(legal)
    with pytest.raises(IllegalEntry, match=words):
        fold(state, illegal)
    assert state == replay(legal)


def test_the_stored_tags_are_pinned():
    assert {kind.__struct_config__.tag for kind in get_args(Entry)} >= {
        *("User", "Assistant", "ToolResult", "ToolsLoaded", "Started", "Asked", "Decided", "Offered", "Compacted"),
        *("Finished", "Nested", "Called", "Resolved", "Reopened", "InDoubt", "Hidden", "Discarded", "Assigned"),
    }
