"""An agent whose model does what the prompt says, and a server of it that runs as a process of its own."""

import asyncio
import json
import socket
import sys
from pathlib import Path

import uvicorn

from ferrule import Agent, Context, Final, Result, ToolError, events, tool, web
from ferrule.messages import Assistant, Call, Citation, Media, Model, Text, Thinking, ToolResult, User
from ferrule.stores import open_store

STORY = " ".join(f"word{number}" for number in range(40))


class Obedient(Model):
    """`call NAME JSON` makes calls, one a line, and then it reports their results. See `generate` for the rest."""

    live = False

    def __init__(self, pause=0.0):
        self.pause, self.requests = pause, []
        self.gate = asyncio.Event()  # "wait" stops at it in mid-message

    async def generate(self, request, sink):
        self.requests.append(request.replace(messages=tuple(request.messages)))
        start = max(index for index, each in enumerate(request.messages) if isinstance(each, User) and not each.note)
        prompt = request.messages[start]
        results = [each for each in request.messages[start:] if isinstance(each, ToolResult)]
        if results:
            return await self._write(
                sink, f"Got {'; '.join(each.text for each in results)}. {(self.pause and STORY) or ''}"
            )
        if prompt.text.startswith("call "):
            lines = [line.split(" ", 2) for line in prompt.text.splitlines()]
            return Assistant(tuple(Call(f"c{number}", *line[1:]) for number, line in enumerate(lines)))
        if prompt.text == "crash":
            raise RuntimeError("postgres at 10.0.0.7 is down")
        if prompt.text == "cite":
            await self._write(sink, "Cited.")
            sources = (Citation("https://a.example/", "A"), Citation("javascript:alert(1)", "B"))
            return Assistant((Text("Cited.", citations=sources * 2),))
        if prompt.text == "think":
            sink.emit(events.ThinkingDelta("Hmm."))
            await self._write(sink, "Thought.")
            return Assistant((Thinking("Hmm."), Text("Thought.")))
        if prompt.text.startswith("retry "):
            if "false" in prompt.text:
                sink.emit(events.ThinkingDelta("Hmm."))
            sink.emit(events.TextDelta(prompt.text.removeprefix("retry ")))
            await asyncio.sleep(0.3)
            sink.emit(events.Reset("The connection broke."))
            return await self._write(sink, "Second try.")
        if prompt.text == "wait":
            sink.emit(events.TextDelta("First half, "))
            await self.gate.wait()
            sink.emit(events.TextDelta("second half."))
            return Assistant((Text("First half, second half."),))
        if prompt.text.startswith("say "):
            return await self._write(sink, prompt.text.removeprefix("say "))
        files = "".join(f" [{part.name} {len(part.data)}]" for part in prompt.parts if isinstance(part, Media))
        return await self._write(sink, f"Answer {len(self.requests)} to {prompt.text}{files}")

    async def _write(self, sink, text):
        text = text.strip()
        for start in range(0, len(text) if sink else 0, 7):
            sink.emit(events.TextDelta(text[start : start + 7]))
            await asyncio.sleep(self.pause)
        return Assistant((Text(text),))


def shop(store, ledger, pause=0.0):
    def record(*effect):
        with Path(ledger).open("a") as file:
            file.write(json.dumps(effect) + "\n")

    @tool(approval=lambda cents: f"It pays out {cents} cents.")
    async def refund(context: Context, cents: int) -> str:
        record(context.owner, "refund", cents)
        await asyncio.sleep(pause * 5)
        return f"refunded {cents}"

    async def ship(context: Context, order: int) -> str:
        record(context.owner, "ship", order)
        await asyncio.sleep(pause * 5)
        return f"shipped with {context.deps}"

    def wire(context: Context) -> str:
        record(context.owner, "wire")
        raise TimeoutError("bank.internal did not answer")

    @tool(effect="read")
    def stock() -> Result[dict]:
        return Result({"left": 3}, data={"shelf": "B2"})

    @tool(effect="read")
    def broken(on_purpose: bool) -> str:
        raise ToolError("There is no such order.") if on_purpose else KeyError("/srv/secret")

    def close() -> Final[str]:
        return Final("Closed.")

    @tool(external=True, effect="read")
    def locate() -> None: ...

    @tool(external=True)
    def charge() -> None: ...

    model = Obedient(pause)
    clerk = Agent("clerk", tools=[refund])
    tools = [refund, ship, wire, stock, broken, close, locate, charge, clerk]
    return Agent("shop", config=model, tools=tools, store=store)


def user_of(request):
    return request.headers.get("x-user")


def serve(location, ledger):
    agent = shop(open_store(location), ledger, pause=0.03)
    app = web.app(agent, owner=user_of, deps=lambda request: f"{user_of(request)}'s deps")
    listener = socket.create_server(("127.0.0.1", 0), backlog=1000)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=120)).run([listener])


if __name__ == "__main__":
    serve(*sys.argv[1:])
