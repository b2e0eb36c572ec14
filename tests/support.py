"""What tests in several folders need."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from ferrule import Agent, Tool
from ferrule.messages import Assistant, ToolResult
from ferrule.testing import ScriptedModel, call

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"


def shared(relative):
    """A path in the reference data, which users do not have."""
    if not (SHARED / relative).exists():
        pytest.skip(f"../shared/{relative} is absent", allow_module_level=True)
    return SHARED / relative


def need(present, what):
    """Skip on a machine that lacks a program or a service. CI installs them all, and allows no skips."""
    if not present:
        pytest.skip(f"{what} is missing", allow_module_level=True)


def results(reply):
    """The tool results that the model saw, in order."""
    return [message for message in reply.messages if isinstance(message, ToolResult)]


def statuses(reply):
    return [result.status for result in results(reply)]


def assert_valid(messages):
    """Every call is followed by exactly one result, in call order, before anything else."""
    waiting, seen = [], set()
    for message in messages:
        if isinstance(message, ToolResult):
            assert waiting and waiting.pop(0) == message.call_id, f"stray result {message}"
            assert message.text.strip()
            continue
        assert not waiting, f"unanswered calls {waiting}"
        if isinstance(message, Assistant):
            waiting = [call.id for call in message.calls]
            assert len(set(waiting)) == len(waiting) and seen.isdisjoint(waiting) and all(waiting)
            seen.update(waiting)
    assert not waiting, f"unanswered calls {waiting}"


async def result_of(tool, raw="{}", **settings):
    """What a model gets for one call of `tool` with these raw arguments."""
    tool = tool if isinstance(tool, Tool) else Tool(tool)
    agent = Agent("test", config=ScriptedModel(call(tool.name, raw), "done"), tools=[tool], **settings)
    reply = await agent.ask("go")
    assert reply.text == "done"
    return results(reply)[0]


def run_python(source, timeout=60, **options):
    """Run a program in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
