"""What a user's type checker must see. It is checked, not run.

Each `type: ignore` marks a mistake that must be reported: strict mypy fails on one that is not needed.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, assert_type

from ferrule import (
    Agent,
    Context,
    Conversation,
    FerruleError,
    Invocation,
    Limits,
    Middleware,
    Reply,
    RunContext,
    Tool,
    Workspace,
    config,
    events,
    tool,
)
from ferrule.mcp import MCPServer, load
from ferrule.messages import Assistant, Request
from ferrule.stores import SQLiteStore
from ferrule.testing import ScriptedModel, call


@dataclass
class City:
    name: str


@dataclass
class Unknown:
    why: str


plain = Agent("plain")
atlas = Agent("atlas", output=City)


async def answers() -> None:
    assert_type(plain, Agent[str])
    assert_type(plain.ask_sync("?").output, str)
    reply = await atlas.ask("?")
    assert_type(reply, Reply[City])
    assert_type(reply.text, str)
    assert_type((await reply.ask("?")).output, City)
    assert_type(reply.resume_sync(approve=[reply.pending[0].id], deny={"id": "No."}).output, City)
    assert_type(atlas.resume_sync("thread", approve={"id": {"cents": 5}}).output, City)
    assert_type(atlas.conversation(), Conversation[City])
    assert_type(atlas.replace(config="local"), Agent[City])
    assert_type(atlas.replace(output=int), Agent[int])
    assert_type(Agent("a", output=list[City]).ask_sync("?").output, list[City])
    assert_type(Agent("a", output=dict[str, int]).ask_sync("?").output, dict[str, int])
    assert_type(Agent("a", output=City | Unknown).ask_sync("?").output, City | Unknown)
    assert_type(Agent("a", output=City | None).ask_sync("?").output, City | None)
    assert_type(Agent("a", output=Literal["yes", "no"]).ask_sync("?").output, Literal["yes", "no"])
    print(reply.output.people)  # type: ignore[attr-defined]
    print(reply.status == "finished")  # type: ignore[comparison-overlap]
    with atlas as same:
        assert_type(same, Agent[City])
    async with atlas as same:
        assert_type(same, Agent[City])


@plain.tool
def bare(number: int) -> str:
    return str(number)


@plain.tool(effect="read", approval=lambda arguments: arguments["number"] > 5)
async def optioned(number: int) -> City:
    return City(str(number))


@tool
def free(number: int) -> bytes:
    return bytes(number)


@tool(approval=True, timeout=None)
def locate(context: Context[City]) -> str:
    assert_type(context.deps, City)
    assert_type(context.call_key, str)
    context.progress("Looking", 1, 2)
    return context.deps.name


class Shop:
    @tool(effect="read")
    def price(self, item: str) -> int:
        return len(item)


async def tools() -> None:
    assert_type(bare(1), str)
    assert_type(await optioned(1), City)
    assert_type(free(1), bytes)
    assert_type(locate(Context(City("Oslo"))), str)
    assert_type(Shop().price("tea"), int)
    bare("one")  # type: ignore[arg-type]
    tool(effect="reads")  # type: ignore[call-overload]
    plain.tool(aproval=True)  # type: ignore[call-overload]
    Tool(bare, timeout="soon")  # type: ignore[arg-type]


async def streams() -> None:
    async with atlas.stream("?") as run:
        async for event in run:
            assert_type(event, events.Event)
            if isinstance(event, events.TextDelta):
                assert_type(event.text, str)
        assert_type(await run.reply(), Reply[City])
    with atlas.stream_sync("?") as sync_run:
        for event in sync_run:
            assert_type(event, events.Event)
            match event:
                case events.ToolCall(name=name, arguments=arguments):
                    assert_type(name, str)
                    assert_type(arguments, dict[str, Any] | str)
        assert_type(sync_run.reply(), Reply[City])


def policy(call: Invocation) -> Literal["allow"] | tuple[Literal["deny"], str]:
    return "allow" if call.tool.effect == "read" else ("deny", "Only reading.")


class Audit(Middleware):
    async def on_request(self, request: Request, proceed: Any) -> Assistant:
        message: Assistant = await proceed(request.replace(instructions="Be brief."))
        return message


Agent(
    "everything",
    config=[config.OpenAIConfig("m", reasoning_effort="low"), "local", ScriptedModel(call("bare", number=1), "Done.")],
    tools=[
        bare,
        Shop().price,
        atlas,
        atlas.as_tool(),
        Workspace(Path("."), exclude=["run_*"]),
        MCPServer(["x"]),
        load("x"),
    ],
    store=SQLiteStore("threads.db"),
    policy=policy,
    middleware=[Audit()],
    limits=Limits(steps=5),
)


@dataclass
class Customer:
    name: str


def greeting(run: RunContext[Customer]) -> str:
    return f"The customer is {run.deps.name}."


def is_known(city: City, run: RunContext[Customer]) -> None: ...


async def dependencies() -> None:
    desk = Agent[str, Customer]("desk")
    reply = await desk.ask("?", deps=Customer("Ann"), thread="t", owner="ann", request_id="1")
    assert_type(reply, Reply[str, Customer])
    await reply.ask("?")
    await desk.ask("?")  # type: ignore[call-arg]
    await desk.ask("?", deps=City("Oslo"))  # type: ignore[arg-type]
    await desk.resume("t", approve="id")  # type: ignore[call-arg]
    desk.stream_sync("?")  # type: ignore[call-arg]
    await reply.ask("?", deps="Ann")  # type: ignore[arg-type]
    await Agent[str, Customer | None]("desk").ask("?")
    assert_type(await atlas.ask("?", deps=5), Reply[City])

    assert_type(Agent("desk", greeting), Agent[str, Customer])
    assert_type(Agent("desk", output=City, check=is_known), Agent[City, Customer])
    assert_type(Agent("desk", output={"type": "object"}).ask_sync("?").output, Any)
    Agent("desk", tools=["greeting", 5])  # type: ignore[list-item]
    desk.replace(instruction="Be brief.")  # type: ignore[call-overload]
    try:
        await reply.resume()
    except FerruleError as error:
        assert_type(error.reply, Reply[Any])
