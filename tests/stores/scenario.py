"""A run with parallel calls, approvals, a child and a grandchild, and models that ask again for whatever is unknown.

The models keep no state and the effects go to a file, so that any process can take the run up at any point.
"""

import asyncio
import json
import os
import random
from collections import Counter
from pathlib import Path

from ferrule import Agent, Context, tool
from ferrule.messages import Assistant, ToolResult
from ferrule.testing import ScriptedModel, call

WRITES = {"rent", "power", "deposit", "wages", "bonus", "tax", "fee"}


def build(store, ledger, name="clerk", delay=0.0):
    async def effect(context, what):
        await asyncio.sleep(random.uniform(0, delay))
        log(ledger, "did", context.thread.partition("~>")[0], what)
        await asyncio.sleep(random.uniform(0, delay))
        return f"{what} done"

    async def pay(what: str, context: Context):
        return await effect(context, what)

    @tool(approval=True)
    async def refund(what: str, context: Context):
        assert context.approved
        return await effect(context, what)

    @tool(effect="read")
    def balance():
        return "plenty"

    class Witness:
        """A result that a model is shown has been committed."""

        inherited = True

        async def on_request(self, request, proceed):
            for result in request.messages[-1:]:
                if isinstance(result, ToolResult):
                    log(ledger, "saw", "", repr(result.at))
            return await proceed(request)

    taxes = Agent("taxes", config=stubborn([call("pay", what="tax")]), tools=[pay])
    first = [call("pay", what="wages"), call("taxes", task="Pay the tax.")]
    payroll = Agent("payroll", config=stubborn(first, [call("refund", what="bonus")]), tools=[pay, refund, taxes])
    first = [call("pay", what="rent"), call("pay", what="power"), call("balance"), call("refund", what="deposit")]
    model = stubborn([*first, call("payroll", task="Pay the staff.")], [call("pay", what="fee")])
    return Agent(name, config=model, tools=[pay, refund, balance, payroll], store=store, middleware=[Witness()])


def stubborn(*batches):
    """Sends each batch in turn, and twice more whatever did not succeed, rewording a task for another agent."""

    def reply(request):
        results = {message.call_id: message for message in request.messages if isinstance(message, ToolResult)}
        made = [each for message in request.messages if isinstance(message, Assistant) for each in message.calls]
        assert [each.id for each in made] == list(results), "the history is not valid"
        for batch in batches:
            again = []
            for wanted in batch:
                arguments = json.loads(wanted.arguments)
                tries = [each for each in made if _same(each, wanted, "task" in arguments)]
                if len(tries) < 3 and not any(results[each.id].status == "ok" for each in tries):
                    reworded = {"task": f"Try number {len(tries)}."} if "task" in arguments else arguments
                    again.append(call(wanted.name, **reworded))
            if again:
                return again
        return "All settled."

    return ScriptedModel(then=reply)


def _same(made, wanted, by_name):
    return made.name == wanted.name and (by_name or made.arguments == wanted.arguments)


async def finish(agent, thread):
    """Take the thread from wherever it is to its answer, approving everything."""
    reply = await (agent.resume(thread) if await agent.store.read(thread) else agent.ask("Settle up.", thread=thread))
    while reply.status == "paused":
        reply = await agent.resume(thread, approve=reply.pending)
    assert reply.text == "All settled."
    return reply


def log(ledger, *words):
    with open(ledger, "ab", buffering=0) as file:
        file.write(json.dumps(words).encode() + b"\n")


def logged(ledger, kind):
    lines = Path(ledger).read_text().splitlines() if os.path.exists(ledger) else []
    return Counter((thread, what) for each, thread, what in map(json.loads, lines) if each == kind)


async def audit(store, ledger, threads):
    """Check the promises, and return how many calls ended as unknown."""
    did, results, unknown = logged(ledger, "did"), set(), 0
    assert [effect for effect, count in did.items() if count > 1] == []
    for thread in threads:
        entries = [entry for own in (await store.read_family(thread)).values() for entry in own]
        own = [entry for entry in entries if isinstance(entry, ToolResult)]
        results |= {repr(result.at) for result in own}
        doubts = sum(result.status == "unknown" for result in own)
        done = {result.text.removesuffix(" done") for result in own if result.text.endswith(" done")}
        assert all((thread, what) in did for what in done), "a result tells of an effect that never happened"
        assert len(WRITES - done) <= doubts, "a write has neither a result nor a doubt"
        unknown += doubts
    assert {at for _, at in logged(ledger, "saw")} <= results, "a committed result was lost"
    return unknown
