import os
import signal
import sys
from datetime import date
from pathlib import Path

import pytest

from ferrule import Agent, Tool, errors, events
from ferrule.models.local import LocalConfig, is_downloaded, server
from tests.support import ROOT, results, run_python

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def weekday_agent(day):
    tool = Tool(lambda: day, name="get_weekday", description="Get the current day of the week.")
    return Agent("weekday", config=LocalConfig("tiny"), tools=[tool])


@pytest.mark.parametrize("day", ["Tuesday", pytest.param("Sunday", marks=pytest.mark.slow)])
async def test_the_real_model_answers_with_the_tools_day(llama_server, day):
    reply = await weekday_agent(day).ask("What day is it today?")
    assert [result.text for result in results(reply)] == [day]
    assert [each for each in DAYS if each in reply.text] == [day]
    assert reply.usage.input_tokens > 0 and reply.usage.cost == 0


@pytest.mark.slow
async def test_it_streams_and_ignores_the_environments_proxy(llama_server, monkeypatch):
    monkeypatch.setenv("http_proxy", "socks5://unusable")
    async with weekday_agent("Friday").stream("What day is it today?") as run:
        pieces = [event.text async for event in run if isinstance(event, events.TextDelta)]
    assert len(pieces) > 1 and "".join(pieces) == (await run.reply()).text


@pytest.mark.slow
def test_the_demo():
    done = run_python(f"import runpy; runpy.run_path({str(ROOT / 'examples/weekday.py')!r}, run_name='__main__')", 150)
    call, result, answer = done.stdout.splitlines()[1:]
    today = date.today().strftime("%A")
    assert "get_weekday()" in call and today in result and today in answer and done.stderr == ""


@pytest.mark.slow
def test_a_server_that_died_is_replaced_and_a_dropped_one_ends():
    first = server.start("tiny", 512, 1)
    first._process.kill()
    first._process.wait()
    process = server.start("tiny", 512, 1)._process
    assert process is not first._process and process.poll() is not None


async def test_a_file_that_is_not_a_model(tmp_path):
    (tmp_path / "bad.gguf").write_text("not a model")
    for name, words in [("bad.gguf", "could not load"), ("absent.gguf", "no model file")]:
        with pytest.raises(errors.ConfigError, match=words):
            await Agent("a", config=LocalConfig(tmp_path / name)).ask("Hello")


@pytest.mark.slow
def test_a_failed_download_says_what_to_do_and_never_falls_back(llama_server, tmp_path):
    assert is_downloaded("tiny")
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = run_python("import ferrule; ferrule.Agent('a', config='local').ask_sync('Hello')", env=environment)
    assert "MiniCPM5-2B-Q4_K_M.gguf could not be downloaded" in done.stderr and "local:PATH" in done.stderr


def test_a_missing_piece_of_the_system_is_named():
    log = "ImportError: libgomp.so.1: cannot open shared object file"
    assert "apt-get install libgomp1" in server.explain(Path("m.gguf"), 1, log)
    assert "AVX2" in server.explain(Path("m.gguf"), -signal.SIGILL, "")


async def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(errors.MissingExtra, match=r"pip install \"\.\[local\]\""):
        await Agent("a", config=LocalConfig("tiny", context_window=600)).ask("Hello")
