"""Run `pytest` in this folder. Then reword the docstring of get_weather, and run it again."""

from weather import agent


def test_it_looks_up_the_weather(replay):
    reply = agent.ask_sync("What is the weather in Paris?")
    assert "18 degrees" in reply.text
