"""A feature that is not used costs nothing at import."""

import subprocess
import sys

FEATURES = "cli code detached evals guard hosted mcp openapi otel report skills stores temporal web workspace"
PARTS = """
core.checkpoint core.format1 core.history core.json_syntax core.partial_json core.signals
loop.builtin_tools loop.call_middleware loop.child_agents loop.compacting loop.handoffs loop.inner_calls
loop.refusals loop.request_middleware loop.retry_guard loop.stored_journal
models.codecs.images prompt.compaction prompt.summary search.finder tools.output
"""
PROGRAM = """
import sys
from ferrule import Agent
from ferrule.testing.scripted import ScriptedModel, call

def add(left: int, right: int) -> int:
    return left + right

assert Agent("a", config=ScriptedModel(call("add", left=1, right=2), "Three."), tools=[add]).ask_sync("Go.").text
print(*sys.modules)
"""


def test_a_plain_run_loads_no_feature():
    loaded = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in (FEATURES + PARTS).split() if f"ferrule.{name}" in loaded] == []
