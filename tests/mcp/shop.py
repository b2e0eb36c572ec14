"""Tools for the tests to serve."""

import asyncio
import os
import subprocess

from ferrule import Context, Media, OutcomeUnknown, tool
from ferrule.mcp import ask_user

os.write(1, b"noise on import\n")
deps = {"shop": "north"}
done = []


@tool(effect="read")
def add(left: int, right: int = 1) -> int:
    """Add two numbers."""
    print("noise from a tool")
    return left + right


@tool
def history() -> dict:
    return {"done": done}


@tool
def shell() -> str:
    return str(subprocess.run("cat; echo noise from a child", shell=True).returncode)


@tool
def repeat(text: str, times: int) -> str:
    return os.path.expandvars(text) * times


@tool
def fail(unsure: bool = False) -> None:
    raise OutcomeUnknown("The bank hung up.") if unsure else KeyError("price")


@tool
def picture() -> list:
    return ["A dot.", Media(b"\x89PNG", "image/png")]


@tool
def count(context: Context) -> str:
    context.progress("starting")
    context.progress("half", 1, 2)
    context.progress("still half", 1, 2)
    return context.deps["shop"]


@tool(approval=True)
def refund(order: str, context: Context) -> bool:
    done.append(f"refund {order}")
    return context.approved


@tool(timeout=0.05)
async def slow() -> None:
    await asyncio.sleep(60)


@tool
async def wait() -> None:
    try:
        done.append("waiting")
        await asyncio.sleep(60)
    finally:
        done.append("stopped")


@tool
async def book() -> str:
    done.append("reserved")
    answer = await ask_user("Seats?", {"type": "object", "properties": {"seats": {"type": "integer"}}})
    return f"{answer['seats']} seats" if answer else "no seats"


@tool(exclusive=True)
async def alone() -> None:
    done.append("in")
    await asyncio.sleep(0.02)
    done.append("out")
