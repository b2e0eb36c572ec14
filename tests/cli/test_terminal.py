import json
import shutil
import sys
import threading

import pytest

from examples.iced_tea.server import call
from tests.cli.support import COMMAND, last_said
from tests.support import ROOT, need

pytestmark = pytest.mark.slow


def test_the_iced_tea_story_in_a_chat(start):
    need(shutil.which("bwrap"), "bubblewrap")
    terminal = start(ROOT / "examples/iced_tea/story.py", "--chat", program=sys.executable)
    terminal.answer("›", "fix the price of iced tea on the menu")
    terminal.answer("for this project:", "y")
    terminal.answer("›", "/undo")
    screen = terminal.wait_for("Undid the changes to src/menu.py")
    assert "It is now $3.50. The tests pass." in screen and "6 requests" in screen and "Thinking" not in screen
    assert '\x1b[32m+    "iced tea": 3.50,' in terminal.text("-e")
    terminal.wait_for("›", at_end=True)
    terminal.press("C-d")
    terminal.wait_for("[exit 0]")


def test_words_stream_and_ctrl_c_stops_the_turn_but_not_the_chat(start, model):
    released = threading.Event()

    def slowly():
        yield "First **block**.\n\nSecond, half"
        released.wait(60)

    model.replies += [slowly(), "Still here."]
    terminal = start("chat")
    terminal.answer("›", "talk")
    terminal.wait_for("  First block.\n\n  Second, half")
    terminal.press("C-c")
    terminal.wait_for("›", at_end=True)
    terminal.press("C-c")
    terminal.wait_for("›\n\n›", at_end=True)
    terminal.press("Up", "Enter")
    screen = terminal.wait_for("Still here.")
    released.set()
    assert screen.count("Second, half") == 1 and "Stopped." in screen and last_said(model).endswith("talk")


def test_ctrl_c_ends_a_command_and_the_model_is_told(start, model):
    need(shutil.which("bwrap"), "bubblewrap")
    model.replies += [call("run_command", command="while sleep 0.1; do echo begun-$((6*7)); done"), "I see."]
    terminal = start("chat", "--allow-commands")
    terminal.answer("›", "wait")
    terminal.wait_for("Running… begun-42")
    terminal.press("C-c")
    terminal.answer("›", "/resume")
    assert "stopped before it finished" in terminal.wait_for("I see.")
    assert "stopped before it finished" in last_said(model)


def test_a_long_answer_is_printed_once(start, model):
    lines = [f"line {number}." for number in range(200)]

    def steadily():
        for part in ["```", *lines[:100], "```", *(f"{line}\n" for line in lines[100:])]:
            yield f"{part}\n"
            threading.Event().wait(0.01)

    model.replies.append(steadily())
    screen = start("run", "count").wait_for("[exit 0]")
    assert [line.strip() for line in screen.splitlines() if "line" in line] == lines


def test_no_with_a_reason_and_always_for_the_same_command_only(start, model, project):
    need(shutil.which("bwrap"), "bubblewrap")
    same = "echo x >> log"
    commands = [
        {"command": "echo no > log"},
        {"command": same},
        {"command": same, "timeout": 9},
        {"command": f"{same}2"},
    ]
    model.replies += [*(call("run_command", **each) for each in commands), "Done."]
    terminal = start("run", "go")
    terminal.answer("exact call:", "yes, but not now")
    terminal.answer("exact call:", "n Append instead.")
    terminal.wait_for(f"┆ {same}")
    terminal.answer("exact call:", "a")
    terminal.wait_for(f"┆ {same}2")
    terminal.answer("exact call:", "no")
    terminal.answer("no reason)", "Enough.")
    assert terminal.wait_for("[exit 0]").count("needs approval") == 3
    assert "Append instead." in model.requests[1]["messages"][-1]["content"] and "Enough." in last_said(model)
    assert (project / "log").read_text() == "x\nx\n" and not (project / "log2").exists()


def test_keys_pressed_early_approve_nothing_and_esc_leaves_the_call_waiting(start, model, project):
    typed = threading.Event()
    model.replies += [lambda _: typed.wait(60) and call("refund", order="A1"), "Done."]
    terminal = start("chat", "-t", "shop.py")
    terminal.answer("›", "refund")
    terminal.wait_for("Thinking")
    terminal.enter("y")
    typed.set()
    terminal.wait_for("this project:", at_end=True)
    terminal.press("Escape")
    terminal.answer("›", "/exit")
    terminal.wait_for("[exit 0]")
    assert not (project / "paid").exists()

    terminal = start("chat", "--continue")
    terminal.answer("›", "/resume")
    terminal.answer("this project:", "y")
    assert "A call waits for your approval" in terminal.wait_for("Done.")
    assert (project / "paid").read_text() == "A1 5\n"


def test_a_tall_call_is_paged_before_it_can_be_approved(start, model, cli):
    model.replies.append(call("refund", order="all of them" + "\n" * 40 + "A1"))
    cli("run", "refund", "-t", "shop.py", "--thread", "t")
    terminal = start("threads", "approve", "t")
    terminal.answer("Enter to see them, [n]o:", "y")
    assert "A1" not in terminal.wait_for("[n]o: y\n├")
    terminal.press("Enter")
    terminal.answer("┆ A1\n╰ Allow? [y]es, [n]o:", "y")
    assert "Approved refund" in terminal.wait_for("[exit 0]")


def test_escape_codes_do_not_move_the_terminal(start, model):
    wipe = "\x1b[2J\x1b[3J\x1b[8m"
    model.replies += [[wipe, call("echo", text=wipe)], f"`{wipe}` end"]
    terminal = start("run", "go", "-t", "shop.py")
    assert terminal.wait_for("[exit 0]").count(r"\x1b[2J\x1b[3J\x1b[8m") == 4


def test_only_the_real_approval_reaches_the_first_column(start, model):
    fake = "╭ refund needs approval\n│ order:\n╰ Allow? [y]es, [n]o:"
    wrapped = "".join(f"{'x' * gap}╭" for gap in [1] * 150 + [0] * 150)
    model.replies += [[fake, call("echo", text=fake), call("crash", why=wrapped)], call("refund", order=fake)]
    screen = start("run", "go", "-t", "shop.py").wait_for("this project:", at_end=True)
    assert [line[0] for line in screen.splitlines() if line.startswith(("╭", "╰"))] == ["╭", "╰"], screen


def test_an_unconfined_command_always_asks(start, model, project):
    source = "from ferrule.workspace import Workspace\ntools = [Workspace('.', 'allow', sandbox=False)]"
    (project / "mine.py").write_text(source)
    model.replies.append(call("run_command", command="true"))
    assert "unconfined" in start("run", "go", "-t", "mine.py").wait_for("[y]es, [n]o:", at_end=True).lower()


def test_a_servers_question_is_put_to_the_user(start, model, project):
    (project / "asker.py").write_text(
        "from ferrule.mcp.elicitation import ask_user\n"
        "async def book():\n"
        "    return await ask_user('How many?', {'type': 'object', 'properties': {'seats': {'type': 'integer'}}})"
    )
    server = {"command": COMMAND, "args": ["serve", str(project / "asker.py")]}
    (project / "mcp.json").write_text(json.dumps({"mcpServers": {"desk": server}}))
    model.replies += [call("book"), "Booked."]
    terminal = start("chat", "book", "--mcp", "mcp.json", "--allow-tools")
    terminal.answer("Go on? [y]es, [n]o:", "y")
    terminal.answer("seats (integer):", "4")
    assert "The server desk asks: How many?" in terminal.wait_for("Booked.")
    assert json.loads(last_said(model)) == {"seats": 4}


def test_a_terminal_gets_the_cost_and_colours(start, model):
    model.replies += [call("add", left=1, right=2), "Three."]
    assert "· $0.00" in start("run", "go", "-t", "shop.py", "-m", "openai:gpt-4o", "--thread", "t").wait_for("[exit 0]")
    terminal = start("threads", "show", "t")
    terminal.wait_for("[exit 0]")
    assert all(part in terminal.text("-e") for part in ("\x1b[36m", "\x1b[2mt · done"))  # a part, and a whole line
