"""An agent with three tools, for `ferrule eval assistant.py cases.yaml`."""

from ferrule import Agent

agent = Agent("assistant")


@agent.tool
def get_weather(city: str) -> str:
    """Tell the current weather in a city."""
    return f"It is raining in {city}."


@agent.tool
def get_time(city: str) -> str:
    """Tell the local time in a city."""
    return f"It is noon in {city}."


@agent.tool
def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right
