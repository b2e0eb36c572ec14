"""A warning that the user must see reaches a program that has not set up logging, and reaches any other once."""

import logging

import pytest

from ferrule import Agent, Tool, Workspace
from ferrule.core.errors import ConfigError
from ferrule.messages import ToolSpec
from ferrule.models.codecs.chat import ChatCodec
from ferrule.models.providers import Provider
from ferrule.models.settings import ModelSettings
from ferrule.testing import ScriptedModel, call


@pytest.fixture
def stderr_without_logging(monkeypatch, capsys):
    def run(action):
        with monkeypatch.context() as patch:  # pytest adds its own handlers once the test has begun
            patch.setattr(logging.root, "handlers", [])
            action()
        return capsys.readouterr().err

    return run


def search_twice_with_no_model():
    def embed(texts):
        raise ConfigError("The model could not be downloaded.")

    tools = [Tool.define({"name": f"tool_{number}", "description": "Plays jazz. " * 20}, dict) for number in range(30)]
    model = ScriptedModel(call("search_tools", query="jazz"), "Found.", context_window=4000)
    reply = Agent("dj", config=model, tools=tools, tool_search=embed).ask_sync("Play jazz.")
    assert "tool_0" in reply.messages[2].text


def test_a_failed_embedder_is_reported_once(stderr_without_logging):
    [line] = stderr_without_logging(search_twice_with_no_model).splitlines()
    assert line.startswith("ferrule: Searching for tools by words alone") and "could not be downloaded" in line


def test_a_program_that_logs_gets_the_warning_only_there(capsys, caplog):
    search_twice_with_no_model()
    assert "by words alone" in caplog.text and not capsys.readouterr().err


def test_unreadable_instructions_are_reported(stderr_without_logging, tmp_path):
    (tmp_path / "AGENTS.md").write_bytes(b"\0")
    assert "AGENTS.md cannot be read" in stderr_without_logging(Workspace(tmp_path, sandbox=False).instructions)


def test_a_tool_that_no_api_would_take_is_reported(stderr_without_logging):
    codec = ChatCodec("model", Provider(), ModelSettings())
    broken = ToolSpec("lost", "", {"properties": {"a": {"$ref": "#/nowhere"}}})
    assert "The tool lost is left out" in stderr_without_logging(lambda: codec.tools([broken]))
