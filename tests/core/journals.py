"""Short ways to write a journal."""

from ferrule.entries import Asked, Decided, Finished, Nested, Started
from ferrule.messages import Assistant, Call, Text, ToolResult, Usage, User

USER = User((Text("Go."),))
NOTE = User((Text("Mend it."),), note=True)
DONE, PAUSED, LIMIT, FAILED = (Finished(status) for status in ("done", "paused", "limit", "failed"))


def says(text="Hello.", stop="end", tokens=0, cost=0.0):
    return Assistant((Text(text),), stop, usage=Usage(tokens, cost=cost))


def calls(*ids, stop="end", tokens=0, cost=0.0):
    return Assistant(tuple(Call(id, "pay", "{}") for id in ids), stop, usage=Usage(tokens, cost=cost))


def started(id, effect="write", key=None):
    return Started(id, "pay", "{}", effect, key=key or f"key-{id}")


def asked(id, arguments="{}"):
    return Asked(id, "pay", arguments)


def approved(id, arguments=None):
    return Decided(id, True, arguments)


def denied(id):
    return Decided(id, False)


def result(id, status="ok"):
    return ToolResult(id, "pay", status, "Text.")


def under(id, *entries):
    return [Nested((id, *e.path), e.entry) if isinstance(e, Nested) else Nested((id,), e) for e in entries]


def child(id, *entries):
    """A child agent that has been given its task."""
    return [started(id, "composite"), *under(id, USER, *entries)]
