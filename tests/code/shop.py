"""A shop whose tools the tests' programs call."""

import asyncio
from dataclasses import dataclass

from ferrule import Agent, tool
from ferrule.code import Code
from ferrule.testing import ScriptedModel, call
from tests.support import results


@dataclass
class Order:
    id: int
    late: bool


class Shop:
    """Refunds of 100 and more need approval. That of 13 fails, and that of 66 is left in doubt."""

    def __init__(self):
        self.paid, self.sent = [], []

        @tool(effect="read")
        async def list_orders(count: int = 4) -> list[Order]:
            """The latest orders."""
            return [Order(id, bool(id % 2)) for id in range(count)]

        @tool(effect="read")
        async def echo(value: object, delay: float = 0):
            await asyncio.sleep(delay)
            return value

        @tool(approval=lambda id: id >= 100)
        async def refund(id: int, reason: str = "late") -> str:
            """Pay an order back."""
            if id == 13:
                raise ValueError("the card has expired")
            self.paid.append(id)
            if id == 66:
                raise TimeoutError
            return f"R{id}"

        @tool
        async def send(value: object) -> None:
            self.sent.append(value)

        self.tools = [list_orders, echo, refund, send]

    def agent(self, *programs, limits=None, code=None, **settings):
        settings |= {"limits": limits} if limits else {}
        return programmer(Code(self.tools, **code or {}), *programs, **settings)

    async def run(self, program, **code):
        return results(await self.agent(program, code=code).ask("Go."))[0]


def programmer(tools, *programs, **settings):
    """An agent that runs these programs in turn, in whichever process it is."""

    def reply(request):
        done = len(results(request))
        return call("run_code", code=programs[done]) if done < len(programs) else "Done."

    return Agent("shop", config=ScriptedModel(then=reply), tools=[tools], **settings)


async def run(tools, program, **code):
    return results(await programmer(Code(tools, **code), program).ask("Go."))[0]
