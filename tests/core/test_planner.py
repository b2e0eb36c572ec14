"""The planner's transitions, as tables: a journal, and what must follow it."""

import pytest

from ferrule import Limits, ToolError
from ferrule.core import planner
from ferrule.core.fold import replay
from ferrule.core.planner import Correct, Execute, Fail, Order, Scope, Stop
from ferrule.core.state import CallState
from ferrule.entries import Compacted, Discarded, InDoubt, Reopened
from ferrule.messages import Call, Usage
from tests.core.journals import (
    DONE,
    FAILED,
    LIMIT,
    NOTE,
    PAUSED,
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

LIMITS = Limits(steps=4, tokens=100, cost=1.0, corrections=1)
STEP_A, STEP_B, STEP_C, STEP_D = ([calls(id), result(id)] for id in "abcd")
FOUR_STEPS = [*STEP_A, *STEP_B, *STEP_C, *STEP_D]


def read_output(text):
    if text == "wrong":
        raise ToolError("It is wrong.")


def in_words(step):
    match step:
        case Execute(open_calls):
            return "execute " + " ".join(call.call.id for call in open_calls)
        case Stop(status, detail):
            return f"{status} {detail}".strip()
        case Fail(error):
            return f"fail {type(error).__name__}"
    return "correct" if isinstance(step, Correct) else "generate"


STEPS = {
    "a prompt": ([], "generate"),
    "an answer": ([says()], "done"),
    "an answer that was accepted": ([says(), DONE], "done"),
    "a new prompt": ([says(), DONE, USER], "generate"),
    "a message to be continued": ([says(stop="pause")], "generate"),
    "a failed request": ([FAILED], "generate"),
    "calls": ([calls("a", "b")], "execute a b"),
    "one result of two": ([calls("a", "b"), result("b")], "execute a"),
    "all results": ([calls("a", "b"), result("b"), result("a")], "generate"),
    "a crash during a call": ([calls("a"), started("a")], "execute a"),
    "a crash before the pause was saved": ([calls("a"), asked("a")], "execute a"),
    "a pause": ([calls("a"), asked("a"), PAUSED], "paused"),
    "a decision": ([calls("a"), asked("a"), PAUSED, approved("a")], "execute a"),
    "a decision taken back": ([calls("a"), asked("a"), approved("a"), Reopened("a"), PAUSED], "paused"),
    "a child's pause": ([calls("a"), *child("a", calls("x"), asked("x"), PAUSED), PAUSED], "paused"),
    "a decision for a child": (
        [calls("a"), *child("a", calls("x"), asked("x"), PAUSED), PAUSED, *under("a", denied("x"))],
        "execute a",
    ),
    "a cut-off answer": ([says(stop="cut")], "fail CutOff"),
    "resuming after it": ([says(stop="cut"), FAILED], "correct"),
    "a refusal with calls": ([calls("a", stop="refused"), result("a", "error")], "fail Refusal"),
    "a wrong answer": ([says("wrong")], "correct"),
    "its correction": ([says("wrong"), NOTE], "generate"),
    "too many wrong answers": ([says("wrong"), NOTE, says("wrong")], "fail InvalidOutput"),
    "a wrong answer in a new turn": ([says("wrong"), NOTE, says(), DONE, USER, says("wrong")], "correct"),
    "a malformed message": ([says(stop="invalid")], "correct"),
    "two in a row": ([says(stop="invalid"), NOTE, says(stop="invalid")], "fail InvalidOutput"),
    "two apart": ([says(stop="invalid"), NOTE, *STEP_A, says(stop="invalid")], "correct"),
    "the last step": (FOUR_STEPS, "limit the limit of 4 steps"),
    "an answer on the last step": ([*STEP_A, *STEP_B, *STEP_C, says()], "done"),
    "resuming after a limit": ([*FOUR_STEPS, LIMIT], "generate"),
    "resuming after a failure": ([*FOUR_STEPS, FAILED], "limit the limit of 4 steps"),
    "tokens": ([calls("a", tokens=100), result("a")], "limit the limit of 100 tokens"),
    "cost": ([calls("a", cost=1.0), result("a")], "limit the cost limit of $1"),
    "an earlier turn's spending": ([says(tokens=500, cost=9.0), DONE, USER], "generate"),
    "an earlier turn with no price": ([says(cost=None), DONE, USER], "generate"),
    "discarded requests": ([Discarded(Usage(cost=0))] * 3 + STEP_A, "limit the limit of 4 steps"),
    "a summary's tokens": ([Compacted(0, "", (Usage(100, cost=0),))], "limit the limit of 100 tokens"),
    "summaries are no steps": ([Compacted(0, "", (Usage(cost=0),))] * 4, "generate"),
    "a child's steps": (
        [calls("p"), *child("p", *STEP_A, *STEP_B, says(), DONE), result("p")],
        "limit the limit of 4 steps",
    ),
    "a child's steps before a limit": (
        [calls("p"), *child("p", *STEP_A, *STEP_B, *STEP_C, LIMIT), LIMIT, *under("p", says(), DONE), result("p")],
        "generate",
    ),
}


@pytest.mark.parametrize(("entries", "expected"), STEPS.values(), ids=STEPS)
def test_the_next_step(entries, expected):
    assert in_words(planner.plan([Scope(replay([USER, *entries]), LIMITS)], read_output)) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([calls("a", "b"), asked("a")], "paused"),
        ([calls("a"), *child("a", calls("x"), asked("x"), PAUSED)], "paused"),
        ([calls("a"), *child("a", *STEP_A, *STEP_B, *STEP_C, LIMIT)], "limit the limit of 4 steps"),
        (STEP_A, "generate"),
    ],
)
def test_the_step_after_executing(entries, expected):
    assert in_words(planner.plan([Scope(replay([USER, *entries]), LIMITS)], executed=True)) == expected


@pytest.mark.parametrize(("in_flight", "expected"), [(2, "generate"), (3, "limit the limit of 4 steps")])
def test_a_child_is_bound_by_the_requests_of_its_siblings(in_flight, expected):
    state = replay([USER, calls("a"), *child("a")])
    scopes = [Scope(state, LIMITS, in_flight), Scope(state.under(("a",)), Limits())]
    assert in_words(planner.plan(scopes)) == expected


CALLS = {
    "new": ([], "write", None),
    "approved": ([asked("a"), approved("a")], "write", None),
    "denied": ([asked("a"), denied("a")], "read", "denied"),
    "a write that was running": ([started("a"), InDoubt("a")], "write", "unknown"),
    "which is now a read": ([started("a"), InDoubt("a")], "read", "unknown"),
    "a read that was running": ([started("a", "read")], "read", None),
    "which is now a write": ([started("a", "read")], "write", "unknown"),
    "an idempotent call that was running": ([started("a", "idempotent"), InDoubt("a")], "idempotent", None),
    "which is now a write too": ([started("a", "idempotent"), InDoubt("a")], "write", "unknown"),
    "a child": (child("a"), "composite", None),
    "which is now a function": (child("a"), "idempotent", "unknown"),
    "a write that middleware changed, and that never began": ([started("a"), asked("a"), approved("a")], "write", None),
}


@pytest.mark.parametrize(("entries", "effect", "status"), CALLS.values(), ids=CALLS)
def test_whether_a_call_may_go_on(entries, effect, status):
    state = replay([USER, calls("a"), *entries])
    call = state.batch["a"]
    outcome = planner.plan_call(state, call) or planner.plan_rerun(call, effect)
    assert (outcome and outcome.status) == status


def test_recovery_finds_every_interrupted_effect_in_the_tree():
    inner = [calls("x", "y", "z"), started("x"), started("y", "read"), started("z", "idempotent")]
    state = replay([USER, calls("a", "b", "c", "d"), *child("a", *inner), started("b"), started("c"), result("c")])
    found = [(*path, call.call.id) for path, call in planner.plan_recovery(state)]
    assert found == [("a", "x"), ("a", "z"), ("b",)]


LOST = [calls("a"), started("a"), result("a", "unknown")]
LOST_KEYED = [calls("a"), started("a", "idempotent"), result("a", "unknown")]
ANSWERED = [says(), DONE]
WROTE = [calls("x"), started("x"), result("x")]
REPEATS = {
    "in the same turn": (LOST, "write", "denied"),
    "after an answer": ([*LOST, *ANSWERED], "write", "denied"),
    "after a cancel and a new prompt": ([*LOST, FAILED, USER], "write", "denied"),
    "after a limit and a new prompt": ([*LOST, LIMIT, USER], "write", "denied"),
    "after a prompt, and only then an answer": ([*LOST, FAILED, USER, *ANSWERED], "write", "denied"),
    "after an answer and a new prompt": ([*LOST, *ANSWERED, USER], "write", None),
    "after an answer and a note": ([*LOST, says(), NOTE], "write", "denied"),
    "after a child's answer and another's task": (
        [*LOST, calls("b", "c"), *child("b", *ANSWERED), *child("c")],
        "write",
        "denied",
    ),
    "of a sibling's": ([calls("p", "q"), *child("p", *LOST), *child("q")], "write", "denied"),
    "of one whose doubt middleware hid": ([calls("a"), started("a"), InDoubt("a"), result("a")], "write", "denied"),
    "of an error": ([calls("a"), started("a"), result("a", "error")], "write", None),
    "of a success": (WROTE, "write", None),
    "of a success in a child that answered": ([calls("p"), *child("p", *WROTE, *ANSWERED), result("p")], "write", None),
    "of a success in a child that failed": ([calls("p"), *child("p", *WROTE), result("p", "error")], "write", "denied"),
    "that is now idempotent": (LOST, "idempotent", "denied"),
    "of an idempotent call": (LOST_KEYED, "idempotent", "key-a"),
    "of one in a later turn": ([*LOST_KEYED, *ANSWERED, USER], "idempotent", "key-a"),
    "of one that is now a write": (LOST_KEYED, "write", "denied"),
    "of one whose repeat failed": (
        [*LOST_KEYED, calls("b"), started("b", "idempotent", "key-a"), result("b", "error")],
        "idempotent",
        "key-a",
    ),
    "of one whose repeat succeeded": (
        [*LOST_KEYED, calls("b"), started("b", "idempotent", "key-a"), result("b")],
        "idempotent",
        None,
    ),
}


@pytest.mark.parametrize(("entries", "effect", "expected"), REPEATS.values(), ids=REPEATS)
def test_a_repeat(entries, effect, expected):
    state = replay([USER, *entries])
    same, repeat = state.doubts.attempts.get("pay", []), CallState(Call("new", "pay", "{}"), made_at=1)
    denial = planner.plan_repeat(effect, same, state.doubts)
    key = planner.plan_key(state, state, repeat, same) if effect == "idempotent" else None
    assert (denial.status if denial else key) == expected


@pytest.mark.parametrize(
    ("entries", "status"),
    [
        ([], "cancelled"),
        ([asked("a"), approved("a")], "cancelled"),
        ([started("a", "read")], "cancelled"),
        ([started("a", "idempotent")], "unknown"),
        ([started("a")], "unknown"),
        ([started("a"), asked("a")], "cancelled"),
        (child("a", calls("x"), started("x", "read")), "cancelled"),
        (child("a", calls("x"), started("x")), "unknown"),
        (child("a", calls("b"), *child("b", *WROTE)), "unknown"),
    ],
)
def test_a_call_that_is_open_when_its_run_is_given_up(entries, status):
    assert planner.plan_close(replay([USER, calls("a"), *entries]).batch["a"], "why").status == status


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([asked("a", "1"), approved("a")], ("1", None)),
        ([asked("a", "1"), approved("a", "2")], ("2", None)),
        ([started("a"), asked("a", "3"), approved("a")], (None, "3")),
        ([asked("a", "1"), approved("a", "2"), started("a"), asked("a", "3"), approved("a")], ("2", "3")),
        ([started("a"), asked("a", "3"), approved("a", "4")], ("4", None)),
    ],
)
def test_what_was_approved(entries, expected):
    assert planner.approved_arguments(replay([USER, calls("a"), *entries]).batch["a"]) == expected


ORDERS = {".": Order(), "!": Order(True), "A": Order(False, "a"), "a": Order(False, "a", True), "B": Order(False, "b")}


@pytest.mark.parametrize(
    ("batch", "stages"),
    [
        ("..", [[[[0]], [[1]]]]),
        (".!.", [[[[0]]], [[[1]]], [[[2]]]]),
        ("AA", [[[[0], [1]]]]),
        ("A.BA", [[[[0], [3]], [[1]], [[2]]]]),
        ("aaAaa", [[[[0, 1], [2], [3, 4]]]]),
        ("a!a", [[[[0]]], [[[1]]], [[[2]]]]),
    ],
)
def test_the_order_of_a_batch(batch, stages):
    assert planner.plan_stages([ORDERS[letter] for letter in batch]) == stages
