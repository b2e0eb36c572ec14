"""A model that writes when a test lets it, and an agent on it that another process can run."""

import asyncio
import sys
from pathlib import Path

from ferrule import Agent, events, tool
from ferrule.messages import Assistant, Call, Model, Text, Thinking, ToolResult
from ferrule.stores import open_store


class Typist(Model):
    """`say` gives it deltas to stream, and a message or an exception to end with."""

    live = False

    def __init__(self, *steps):
        self.steps, self.requests = asyncio.Queue(), []
        self.say(*steps)

    def say(self, *steps):
        for step in steps:
            self.steps.put_nowait(step)

    async def generate(self, request, sink):
        self.requests.append(request.replace(messages=tuple(request.messages)))
        while True:
            step = await self.steps.get()
            if isinstance(step, Assistant):
                return step
            if isinstance(step, Exception):
                raise step
            if sink:
                sink.emit(events.TextDelta(step) if isinstance(step, str) else step)


def answer(text, thinking=""):
    return Assistant((Thinking(thinking), Text(text)) if thinking else (Text(text),))


def calling(name, arguments="{}", id="c1"):
    return Assistant((Call(id, name, arguments),))


def shown(numbered):
    """The text on a reader's screen."""
    done, draft = "", ""
    for _, event in numbered:
        if isinstance(event, events.TextDelta):
            draft += event.text
        elif isinstance(event, events.Reset):
            draft = ""
        elif isinstance(event, events.StepFinished):
            done, draft = done + draft, ""
    return done + draft


async def read_until(chat, text, after=0, seen=()):
    """Watch until the screen shows the text, then leave."""
    seen = list(seen)
    async for numbered in chat.watch(after):
        seen.append(numbered)
        if shown(seen) == text:
            return seen
    raise AssertionError(f"The run ended with {shown(seen)!r} on the screen.")


async def read_all(chat, after=0, **options):
    return [numbered async for numbered in chat.watch(after, **options)]


class Teller(Model):
    """Pays, and then writes an answer. The doomed one never finishes it."""

    live = False

    def __init__(self, doomed):
        self.doomed = doomed

    async def generate(self, request, sink):
        if not any(isinstance(message, ToolResult) for message in request.messages):
            return calling("pay")
        text = "I have pa" if self.doomed else "It is paid."
        sink.emit(events.TextDelta(text))
        if self.doomed:
            await asyncio.Event().wait()
        return answer(text)


def teller(location, ledger, doomed=False, hang=False):
    @tool
    async def pay() -> str:
        with Path(ledger).open("a") as file:
            file.write("paid\n")
        if hang:
            print("paying", flush=True)
            await asyncio.Event().wait()
        return "ok"

    return Agent("teller", config=Teller(doomed), tools=[pay], store=open_store(location))


async def main(location, ledger, where):
    chat = teller(location, ledger, doomed=True, hang=where == "tool").conversation("t", owner="ann")
    await chat.start("Pay.", deps="ann's account")
    if where != "tool":
        print("started", flush=True)
    await chat.wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
