"""Stand-ins for the commands that go through an agent's loop and ask no model."""

from collections.abc import Awaitable, Callable
from typing import Any

from ferrule.agent import Agent
from ferrule.core.errors import ConfigError
from ferrule.core.messages import Assistant, Call, Text
from ferrule.core.protocols import Model, Request
from ferrule.loop.middleware import Middleware
from ferrule.loop.run import NoModel
from ferrule.models.credentials import environment_keys


def model_of(agent: Agent[Any]) -> Model:
    """Its model if it has one, whose window and keys still count."""
    try:
        return agent.model
    except ConfigError as error:
        return NoModel(environment_keys(), error)


class OneCall(Middleware):
    """Answers in the model's place: with the call, and after that with nothing. A child agent keeps its model."""

    id = "call_1"

    def __init__(self, name: str, arguments: str) -> None:
        self._calls = iter([Call(self.id, name, arguments)])

    async def on_request(self, request: Request, proceed: Callable[[Request], Awaitable[Assistant]]) -> Assistant:
        return Assistant((next(self._calls, Text("")),))
