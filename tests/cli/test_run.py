import json
import signal
import subprocess
import sys
import time

import pytest

from examples.iced_tea.server import call
from tests.cli.support import COMMAND, assert_one_line, ferrule, last_said

WITH_SIGINT = "import os, signal as s, sys; s.signal(s.SIGINT, s.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
HOSTILE = "\x1b]52;c;aGk=\x07 \x1b[2J \x9b1m \r \u202e [bold]x[/bold] :smile:"
SPELLED = r"\x1b]52;c;aGk=\x07 \x1b[2J \x9b1m \r \u202e [bold]x[/bold] :smile:"


def is_inert(text):
    return all(character.isprintable() or character == "\n" for character in text)


def test_stdout_is_the_answer_alone(cli, model):
    answer = "**Three**, " + "long " * 50
    model.replies += [["Let me look.", call("echo", text="3")], answer]
    result = cli("run", "what", "is it?", "-t", "shop.py")
    assert (result.returncode, result.stdout) == (0, f"{answer}\n")
    for part in "Let me look.\n", '● echo text="3"', "echoing 3", "✓ 3", "2 requests", "tokens in":
        assert part in result.stderr
    assert "Three" not in result.stderr
    assert model.requests[0]["messages"][-1]["content"] == "what is it?"


@pytest.mark.parametrize("flags", [["--verbose"], ["--max-cost", 1]])
def test_a_known_model_has_a_cost(cli, model, flags):
    model.replies.append("Hello.")
    assert "· $0.00" in cli("run", "hi", "-m", "openai:gpt-4o", *flags).stderr


def test_a_piped_run_loads_nothing_that_it_does_not_use(project, model, env):
    model.replies.append("Hello.")
    result = ferrule("run", "hi", cwd=project, env=env | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout == "Hello.\n" and "aiohttp" in loaded
    assert not loaded & {"genai_prices", "pydantic", "markdown_it", "pygments", "prompt_toolkit", "yaml", "mcp"}


@pytest.mark.parametrize(
    ("task", "data", "expected"),
    [(["sum up"], b"a\nb", "sum up\n\na\nb"), ([], "\ufeffé\r\nb".encode(), "é\nb"), (["hi"], b"\n", "hi")],
)
def test_piped_input_joins_the_task(cli, model, task, data, expected):
    model.replies.append("Done.")
    cli("run", *task, input=data)
    assert last_said(model) == expected


@pytest.mark.parametrize(("size", "cause"), [(1, "not UTF-8"), (5_000_000, "larger than")])
def test_piped_input_that_will_not_do(cli, size, cause):
    assert_one_line(cli("run", "hi", input=b"\xff" * size), 2, cause)


def test_an_image_is_attached(cli, model, project):
    (project / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    model.replies.append("A picture.")
    cli("run", "what is this?", "-a", "shot.png")
    assert last_said(model)[1]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")


def test_agents_md_joins_the_instructions_of_the_files_agent(cli, model, project):
    (project / "AGENTS.md").write_text("Use tabs.")
    (project / "mine.py").write_text("import ferrule\nagent = ferrule.Agent('a', 'Be brief.', config='openai:own')")
    model.replies += ["Done."] * 2
    cli("run", "hi", "-t", "mine.py", "-w", ".")
    cli("run", "hi", "-t", "mine.py", "-m", "openai:other")
    assert [request["model"] for request in model.requests] == ["own", "other"]
    with_workspace, without = (request["messages"][0]["content"] for request in model.requests)
    assert with_workspace.startswith("Be brief.") and with_workspace.endswith("Use tabs.") and without == "Be brief."


def test_json_events(cli, model):
    model.replies += [call("write_file", path="a.txt", content="new\n"), call("echo", text=HOSTILE), HOSTILE]
    result = cli("run", "go", "--json", "-t", "shop.py", "-w", ".")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert [event["type"] for event in events] == [
        *("CallDelta", "StepFinished", "ToolCall", "ToolResult", "Diff"),
        *("CallDelta", "StepFinished", "ToolCall", "ToolResult"),
        *("TextDelta", "StepFinished", "Reply"),
    ]
    assert (events[-1]["status"], events[-1]["text"], events[-1]["usage"]["requests"]) == ("done", HOSTILE, 3)
    assert is_inert(result.stdout + result.stderr)


def test_no_text_reaches_the_terminal_as_codes(project, model, env):
    def run(*arguments):
        return ferrule(*arguments, cwd=project, env=env)

    calls = [call("echo", text=HOSTILE), call("crash", why=HOSTILE), call(HOSTILE, **{HOSTILE: 1})]
    model.replies += [[HOSTILE, *calls, call("write_file", path="a\x1b[2J", content=HOSTILE)], HOSTILE]
    result = run("run", HOSTILE, "-v", "-t", "shop.py", "-w", ".", "--thread", "t")
    assert result.stdout == f"{SPELLED}\n" and "Traceback" in result.stderr
    for each in result, run("threads", "show", "t"), run("threads", "list"), run("undo", "--dry-run"):
        assert "[bold]" in each.stdout or r"\x1b" in each.stdout
        assert is_inert(each.stdout + each.stderr)


def test_a_childs_calls_are_shown_and_its_words_are_not_the_answer(cli, model, project):
    source = "from ferrule import Agent\ndef one(): return 1\nagent = Agent('a', tools=[Agent('b', tools=[one])])"
    (project / "mine.py").write_text(source)
    model.replies += [call("b", task="count"), call("one"), "It is one.", "One."]
    result = cli("run", "go", "-t", "mine.py")
    assert result.stdout == "One.\n" and "\n    ● one" in result.stderr


def test_a_limit_and_a_failure_have_their_codes_and_can_be_resumed(cli, model):
    model.replies.append(call("add", left=1, right=2))
    result = cli("run", "go", "-t", "shop.py", "--max-steps", 1, "--thread", "t")
    assert (result.returncode, result.stdout) == (4, "") and "ferrule threads resume t" in result.stderr
    result = cli("threads", "resume", "t", "--json")
    assert result.returncode == 1 and "400" in result.stderr and json.loads(result.stdout)["status"] == "failed"
    model.replies.append("Three.")
    assert cli("threads", "resume", "t").stdout == "Three.\n"


def test_with_no_model_and_no_terminal_nothing_is_downloaded(cli, env, monkeypatch):
    monkeypatch.setattr("ferrule.models.local.files.is_downloaded", lambda: False)
    del env["FERRULE_MODEL"]
    assert_one_line(cli("run", "hi"), 2, "No model is set", "--model local")


@pytest.mark.parametrize("answer", ["y", "n"])
def test_the_local_model_is_offered(cli, env, monkeypatch, answer):
    def locate(name):
        raise OSError(28, "No space left on device", name)

    monkeypatch.setattr("ferrule.models.local.files.is_downloaded", lambda: False)
    monkeypatch.setattr("ferrule.models.local.files.locate", locate)
    monkeypatch.setattr("ferrule.cli.startup.can_ask", lambda: True)
    del env["FERRULE_MODEL"]
    result = cli("chat", input=f"{answer}\n".encode())
    assert "Download one" in result.stderr and ("No space left" in result.stderr) == (answer == "y")


def test_a_piped_chat_takes_a_message_a_line(cli, model):
    model.replies += ["One.", "Two.", "Three."]
    result = cli("chat", input=b"first\r\n\nsecond\n/new\nthird")
    assert (result.returncode, result.stdout) == (0, "One.\nTwo.\nThree.\n")
    assert [len(request["messages"]) for request in model.requests] == [2, 4, 2]


def test_a_piped_chat_takes_no_line_for_an_approval(cli, model, project):
    model.replies.append(call("refund", order="A1"))
    assert cli("chat", "-t", "shop.py", input=b"refund\ny\n").returncode == 3
    assert len(model.requests) == 1 and not (project / "paid").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_winds_the_run_up(cli, project, model, env, number):
    (project / "mine.py").write_text("import asyncio\nasync def wait():\n open('begun', 'w')\n await asyncio.sleep(99)")
    model.replies.append(call("wait"))
    command = [COMMAND, "run", "go", "-t", "mine.py", "--thread", "t"]
    # A test run that a shell has put in the background ignores SIGINT, and so would its children.
    command = [sys.executable, "-c", WITH_SIGINT, *command]
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while not (project / "begun").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        progress = process.stderr.read()
    assert process.returncode == 128 + number and "Unknown: wait was cancelled" in progress
    assert "Traceback" not in progress and "Stopped: cancelled" in cli("threads", "show", "t").stdout


@pytest.mark.slow
def test_a_killed_run_goes_on_only_when_asked_and_repeats_no_write(cli, project, model, env):
    (project / "mine.py").write_text("import os\ndef pay():\n open('paid', 'a').close()\n os.kill(os.getpid(), 9)")
    model.replies += [call("pay"), "I will check."]
    assert ferrule("run", "go", "-t", "mine.py", "--thread", "t", cwd=project, env=env).returncode == -9
    assert "interrupted" in cli("threads", "show", "t").stdout and len(model.requests) == 1
    resumed = ferrule("threads", "resume", "t", cwd=project, env=env)
    assert resumed.stdout == "I will check.\n" and last_said(model).startswith("Unknown")


def test_a_reader_that_leaves_gets_no_traceback(project, model, env):
    model.replies.append(["word\n"] * 20_000)
    result = subprocess.run(
        f"{COMMAND} run go --json </dev/null | head -1", shell=True, cwd=project, env=env, capture_output=True
    )
    assert result.stdout.count(b"\n") == 1 and result.stderr == b""


@pytest.mark.parametrize("flags", [[], ["--verbose"]])
def test_advice_for_a_tools_programmer_comes_only_when_asked_for(project, model, env, flags):
    (project / "mine.py").write_text("def pay():\n raise TimeoutError")
    model.replies += [call("pay"), call("pay"), "I cannot tell."]
    result = ferrule("run", "go", "-t", "mine.py", *flags, cwd=project, env=env)
    assert "Not run: an earlier call" in result.stderr and ('effect="read"' in result.stderr) == bool(flags)
