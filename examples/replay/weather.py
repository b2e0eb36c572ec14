"""An agent whose test needs neither a key nor a model: see test_weather.py."""

from ferrule import Agent

agent = Agent("weather", config="local:tiny")


@agent.tool
def get_weather(city: str) -> str:
    """Tell the current weather in a city."""
    return f"It is 18 degrees and sunny in {city}."
