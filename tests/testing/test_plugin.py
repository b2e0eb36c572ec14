"""The plugin, in pytest runs of their own."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.cli.support import environment
from tests.support import ROOT

SUITE = """
import os
import pytest
from ferrule import Agent
from ferrule.testing import ScriptedModel

class Live(ScriptedModel):
    live = True

agent = Agent("a", config=Live(then=os.environ["SAYS"]))

@pytest.mark.parametrize("prompt", ["a b", "a/b"])
def test_talk(replay, prompt):
    assert agent.ask_sync(prompt).text == os.environ["EXPECTS"]

class TestGroup:
    @pytest.mark.asyncio
    async def test_talk(self, replay):
        assert (await agent.ask("Hi")).text == os.environ["EXPECTS"]

def test_live():
    agent.ask_sync("Hi")

def test_scripted():
    Agent("b", config=ScriptedModel("Hi")).ask_sync("Hi")
"""


def run(folder, *arguments, env=None, **more):
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:langsmith_plugin"]
    command += arguments
    done = subprocess.run(command, cwd=folder, env=env or environment(**more), capture_output=True, text=True)
    return done.stdout or done.stderr


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples/replay", tmp_path / "replay")


@pytest.mark.slow
def test_the_example_passes_offline_and_a_reworded_description_fails_it(example):
    assert "1 passed" in run(example, "--ferrule-offline")
    source = example / "weather.py"
    source.write_text(source.read_text().replace("Tell the current weather", "Give the forecast"))
    output = run(example)
    assert "1 failed" in output
    assert (
        "The description of get_weather changed:\n- Tell the current weather in a city.\n+ Give the forecast in a city."
    ) in output
    assert len(output.splitlines()) < 16


@pytest.mark.slow
def test_recording_once_again_and_never(tmp_path):
    (tmp_path / "test_it.py").write_text(SUITE)
    assert "4 failed, 1 passed" in run(tmp_path, "--ferrule-offline", SAYS="one", EXPECTS="one")
    assert not (tmp_path / "recordings").exists()
    assert "5 passed" in run(tmp_path, SAYS="one", EXPECTS="one")
    names = sorted(file.name for file in (tmp_path / "recordings/test_it").iterdir())
    assert len(names) == 3 and names[0] == "TestGroup-test_talk.json"
    assert "3 failed" in run(tmp_path, "--ferrule-record", SAYS="two", EXPECTS="one")
    output = run(tmp_path, "--ferrule-offline", "-n2", SAYS="two", EXPECTS="one")
    assert "1 failed, 4 passed" in output and "'a' made a live request" in output
    assert "5 passed" in run(tmp_path, "--ferrule-record", SAYS="two", EXPECTS="two")
    assert "5 passed" in run(tmp_path, SAYS="three", EXPECTS="two")
    assert "needs the live requests" in run(tmp_path, "--ferrule-record", "--ferrule-offline")


QUIET_FAILURES = """
import unittest
import pytest
from ferrule import Agent
from ferrule.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("replay")
agent = Agent("a", config=ScriptedModel(then="Hi"))

class Case(unittest.TestCase):
    def test_wrong(self):
        self.assertEqual(agent.ask_sync("Hi").text, "Bye")

def test_a_part_is_wrong(subtests):
    for expected in ("Hi", "Bye", "Hi"):
        with subtests.test():
            assert agent.ask_sync("Hi").text == expected

def test_right():
    agent.ask_sync("Hi")

def test_no_request():
    pass
"""


@pytest.mark.slow
def test_only_a_test_that_asks_and_passes_is_recorded(tmp_path):
    (tmp_path / "test_it.py").write_text(QUIET_FAILURES)
    run(tmp_path)
    assert [file.name for file in tmp_path.rglob("*.json")] == ["test_right.json"]


def test_a_run_that_does_not_use_it_imports_next_to_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    loaded = sorted(name for name in sys.modules if name.startswith(('ferrule', 'msgspec')))\n"
        "    assert loaded == ['ferrule', 'ferrule.testing', 'ferrule.testing.plugin']\n"
    )
    assert "1 passed" in run(tmp_path)


@pytest.mark.slow
def test_the_example_records_from_the_real_local_model(example):
    shutil.rmtree(example / "recordings")
    assert "1 passed" in run(example, env=dict(os.environ))
    assert "1 passed" in run(example, "--ferrule-offline")
