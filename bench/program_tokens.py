"""The requests and input tokens of five tasks, done with direct calls and with a program.

    python bench/program_tokens.py [TOKENIZER]

Both ways are scripted, and must leave the shop in the same state. The programs were written for this benchmark,
not by a model under test, and are right at the first try. So is the direct way, which makes all the calls that it
can in one message and reads each result whole. Tokens are those of the tools' definitions and of the messages'
content, with no framing. The default tokenizer is Granite 4.0's, from Hugging Face.
"""

import json
import random
import sys
from dataclasses import dataclass

import msgspec
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from ferrule import Agent, Limits, tool
from ferrule.code import Code
from ferrule.messages import Assistant, ToolResult
from ferrule.testing import ScriptedModel, call


@dataclass
class Order:
    id: int
    customer_id: int
    placed: str
    total_cents: int
    days_late: int


@dataclass
class Customer:
    id: int
    email: str
    plan: str


@dataclass
class Stock:
    sku: str
    warehouse: str
    on_hand: int
    reserved: int
    minimum: int


@dataclass
class Ticket:
    id: int
    subject: str
    idle_days: int


@dataclass
class Page:
    tickets: list[Ticket]
    next_cursor: int | None


def shop(done):
    """Tools over the same seeded data each time. Their writes go to `done`."""
    pick = random.Random(0).randrange
    orders = [
        Order(id, pick(300), f"2026-12-{pick(10, 29)}", pick(500, 50_000), max(0, pick(-90, 9))) for id in range(1000)
    ]
    customers = [Customer(id, f"user{id}@example.com", ("free", "team", "gold")[pick(3)]) for id in range(300)]
    stock = {f"SKU-{n}": Stock(f"SKU-{n}", "north", pick(400), pick(20), pick(10, 40)) for n in range(200)}
    tickets = [Ticket(id, f"Where is order {pick(1000)}?", pick(95)) for id in range(1000)]

    @tool(effect="read")
    def list_orders() -> list[Order]:
        """All orders."""
        return orders

    @tool(effect="read")
    def get_order(id: int) -> Order:
        """One order."""
        return orders[id]

    @tool(effect="read")
    def list_customers() -> list[Customer]:
        """All customers."""
        return customers

    @tool(effect="read")
    def list_skus() -> list[str]:
        """The products that are on sale."""
        return list(stock)

    @tool(effect="read")
    def get_stock(sku: str) -> Stock:
        """A product's stock."""
        return stock[sku]

    @tool(effect="read")
    def list_tickets(cursor: int = 0) -> Page:
        """Open tickets, 50 at a time."""
        return Page(tickets[cursor : cursor + 50], cursor + 50 if cursor + 50 < len(tickets) else None)

    def refund(order_id: int) -> str:
        """Pay an order back."""
        done.append(("refund", order_id))
        return "Refunded."

    def send_voucher(email: str) -> str:
        """Send a customer a voucher."""
        done.append(("voucher", email))
        return "Sent."

    def reorder(sku: str) -> str:
        """Order more of a product."""
        done.append(("reorder", sku))
        return "Ordered."

    def close_ticket(id: int) -> str:
        """Close a ticket."""
        done.append(("close", id))
        return "Closed."

    reads = [list_orders, get_order, list_customers, list_skus, get_stock, list_tickets]
    return [*reads, refund, send_voucher, reorder, close_ticket]


# A script yields each message's calls, and gets their values.


def direct_filter():
    [orders] = yield [call("list_orders")]
    yield [call("refund", order_id=order["id"]) for order in orders if order["days_late"] > 3]


FILTER = """late = [order["id"] for order in await list_orders() if order["days_late"] > 3]
await asyncio.gather(*(refund(order_id=id) for id in late))
f"Refunded {len(late)} orders."
"""


def direct_join():
    orders, customers = yield [call("list_orders"), call("list_customers")]
    waited = {order["customer_id"] for order in orders if order["days_late"]}
    emails = [each["email"] for each in customers if each["plan"] == "gold" and each["id"] in waited]
    yield [call("send_voucher", email=email) for email in emails]


JOIN = """orders, customers = await asyncio.gather(list_orders(), list_customers())
waited = {order["customer_id"] for order in orders if order["days_late"]}
emails = [each["email"] for each in customers if each["plan"] == "gold" and each["id"] in waited]
await asyncio.gather(*(send_voucher(email=email) for email in emails))
f"Sent {len(emails)} vouchers."
"""


def direct_fan_out():
    [skus] = yield [call("list_skus")]
    stock = yield [call("get_stock", sku=sku) for sku in skus]
    yield [call("reorder", sku=each["sku"]) for each in stock if each["on_hand"] - each["reserved"] < each["minimum"]]


FAN_OUT = """stock = await asyncio.gather(*(get_stock(sku=sku) for sku in await list_skus()))
low = [each["sku"] for each in stock if each["on_hand"] - each["reserved"] < each["minimum"]]
await asyncio.gather(*(reorder(sku=sku) for sku in low))
f"Reordered {len(low)} products."
"""


def direct_paging():
    stale, cursor = [], 0
    while cursor is not None:
        [page] = yield [call("list_tickets", cursor=cursor)]
        stale += [ticket["id"] for ticket in page["tickets"] if ticket["idle_days"] > 90]
        cursor = page["next_cursor"]
    yield [call("close_ticket", id=id) for id in stale]


PAGING = """stale, cursor = [], 0
while cursor is not None:
    page = await list_tickets(cursor=cursor)
    stale += [ticket["id"] for ticket in page["tickets"] if ticket["idle_days"] > 90]
    cursor = page["next_cursor"]
await asyncio.gather(*(close_ticket(id=id) for id in stale))
f"Closed {len(stale)} tickets."
"""


def direct_single():
    yield [call("refund", order_id=17)]


TASKS = {
    "Filter": ("Refund the orders that are more than three days late.", direct_filter, FILTER),
    "Join": ("Send a voucher to each gold customer who has a late order.", direct_join, JOIN),
    "Fan-out": ("Reorder the products whose free stock is below its minimum.", direct_fan_out, FAN_OUT),
    "Paging": ("Close the tickets that have been idle for more than 90 days.", direct_paging, PAGING),
    "One call": ("Refund order 17.", direct_single, "await refund(order_id=17)"),
}


def following(script):
    def reply(request):
        turns = [index for index, message in enumerate(request.messages) if isinstance(message, Assistant)]
        if not turns:
            return next(script)
        texts = [message.text for message in request.messages[turns[-1] + 1 :]]
        try:
            return script.send([json.loads(text) if text[0] in "[{" else text for text in texts])
        except StopIteration:
            return "Done."

    return ScriptedModel(then=reply, context_window=1_000_000)


def measure(prompt, model, wrap, tokenizer):
    done = []
    reply = Agent("shop", config=model, tools=wrap(shop(done)), limits=Limits(result_size=10**6)).ask_sync(prompt)
    assert all(each.status == "ok" and not each.whole for each in reply.entries if isinstance(each, ToolResult))
    texts = []
    for request in model.requests:
        texts += [request.instructions, *(msgspec.json.encode(spec).decode() for spec in request.tools)]
        for message in request.messages:
            texts += [message.text, *(each.name + each.arguments for each in getattr(message, "calls", ()))]
    tokens = sum(len(tokenizer.encode(text, add_special_tokens=False).ids) for text in texts)
    return sorted(done), len(model.requests), tokens


def main(repository="ibm-granite/granite-4.0-350m"):
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    print("| Task | Writes | Requests, direct | With a program | Input tokens, direct | With a program | Fewer by |")
    print("| --- " * 7 + "|")
    for name, (prompt, script, program) in TASKS.items():
        state, requests, tokens = measure(prompt, following(script()), list, tokenizer)
        model = ScriptedModel(call("run_code", code=program), "Done.")
        same_state, fewer_requests, fewer_tokens = measure(prompt, model, Code, tokenizer)
        assert state and state == same_state
        figures = f"{len(state)} | {requests} | {fewer_requests} | {tokens:,} | {fewer_tokens:,}"
        print(f"| {name} | {figures} | {tokens / fewer_tokens:.2f}x |")


if __name__ == "__main__":
    main(*sys.argv[1:])
