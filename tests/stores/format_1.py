"""What format-1.db holds, and the script that made it: `python -m tests.stores.format_1 PATH`.

Never make that file again. It stands for the stores that users already have. A later format gets a file of its own.
"""

import asyncio
import sys

from ferrule import Agent, Media, tool
from ferrule.core.entries import Asked, Compacted, Decided, Finished, Offered, Started
from ferrule.core.messages import (
    Assistant,
    Call,
    Native,
    Text,
    Thinking,
    ToolResult,
    ToolsLoaded,
    ToolSpec,
    Usage,
    User,
)
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call

NOTE = {"workspace": "/srv/shop", "options": [1, True, None]}
_IMAGE = Media(b"\x89PNG\r\n\x1a\n", "image/png", "receipt.png")
_USAGE = Usage(100, 20, 50, 10, "model", "provider", 0.25)
_PARTS = (
    Thinking("Hm.", {"signature": "s"}),
    Text("Paying.", {"id": "m"}),
    Native({"type": "search"}),
    Call("c1", "pay", '{"amount": 5}', {"id": "f"}),
)
# Every kind of entry, and every field somewhere with a value other than its default.
EVERYTHING = [
    User((Text("Pay this: é 😀"), _IMAGE), at=1.0),
    Offered(("pay",), "Also: refund", 120, 30, 2.0),
    Assistant(_PARTS, "end", "", "origin", _USAGE, {"id": "r"}, 3.0, 0.5),
    Asked("c1", "pay", '{"amount":5}', "It costs money.", "version", 4.0),
    Finished("paused", at=5.0),
    Decided("c1", True, '{"amount":4}', "Less.", 6.0),
    Started("c1", "pay", '{"amount":4}', "write", "bank", ("a repair",), 7.0),
    ToolResult("c1", "pay", "unknown", "Cut…", (_IMAGE,), 8.0, "Cut short."),
    ToolsLoaded((ToolSpec("refund", "Give money back.", {"type": "object"}),), 9.0),
    Assistant((Text("I could n"),), "cut", "length", at=10.0),
    User((Text("Give it again."),), note=True, at=11.0),
    Compacted(4, "A payment may have been made.", (_USAGE,), 8000, "model", 12.0),
    Finished("limit", "the limit of 2 steps", 13.0),
]


def shop(store, ran, replies, childs_replies=()):
    def pay(amount: int):
        ran.append(f"pay {amount}")

    @tool(approval=True)
    def refund(amount: int):
        ran.append(f"refund {amount}")

    clerk = Agent("clerk", config=ScriptedModel(*childs_replies), tools=[refund])
    return Agent("shop", config=ScriptedModel(*replies), tools=[pay, clerk], store=store)


async def make(path):
    store = SQLiteStore(path)
    await shop(store, [], [call("clerk", task="Refund.")], [call("refund", amount=7)]).ask("Refund.", thread="paused")
    await shop(store, [], [call("pay", amount=9), "Paid."]).ask("Pay.", thread="done")
    paid = await store.read("done")
    cut = next(index for index, entry in enumerate(paid) if isinstance(entry, ToolResult))
    for thread, entries in {"crashed": paid[:cut], "everything": EVERYTHING}.items():
        claim = await store.claim(thread)
        await claim.append(0, entries, durable=True)
        await claim.release()
    await store.set_note("everything", NOTE)


if __name__ == "__main__":
    asyncio.run(make(sys.argv[1]))
