import subprocess
import sys

import pytest

from ferrule.cli import app
from tests.cli.support import assert_one_line, ferrule


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("words", [[], ["run"], ["threads", "resume"], ["tools", "call"]])
def test_help_imports_nothing_heavy(words):
    heavy = {"rich", "prompt_toolkit", "aiohttp", "msgspec", "asyncio"}
    result = python(f"import sys, ferrule.cli.app as a; a.start({[*words, '-h']}); print({heavy} & set(sys.modules))")
    assert result.stdout.startswith("Usage: ferrule") and result.stdout.endswith("set()\n")


@pytest.mark.parametrize(
    "words", [*([name] for name in app.ferrule.commands), *(["tools", n] for n in app.tools.commands)]
)
def test_every_command_in_the_table_exists(cli, words):
    assert cli(*words, "--help").stdout.startswith(f"Usage: ferrule {' '.join(words)} ")


def test_without_the_extra_it_says_what_to_install():
    result = python("import sys; sys.modules['rich'] = None; import ferrule.__main__")
    assert_one_line(result, 1, 'pip install ".[cli]"')


def test_the_installed_command_has_a_version():
    assert ferrule("--version").stdout.startswith("ferrule 0.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rn"], "Did you mean 'run'?"),
        (["run"], "There is no task"),
        (["run", "--nope"], "--nope"),
        (["run", "hi", "-w", "absent"], "'absent' does not exist"),
        (["run", "hi", "-t", "absent.py"], "There is no file"),
        (["run", "hi", "--mcp", "absent.json"], "'absent.json' does not exist"),
        (["run", "hi", "-m", "nobody:model"], "nobody"),
        (["run", "hi", "--max-steps", "0"], "--max-steps"),
        (["run", "hi", "-a", sys.executable], "cannot be attached"),
        (["run", "hi", "-c", "--thread", "t"], "not both"),
        (["run", "hi", "--thread", "a\nb"], "printable"),
        (["run", "hi", "--store", "mysql://user:secret@host"], "not a mysql:// one"),
        (["chat", "--continue"], "No thread was started in"),
        (["threads", "list", "--store", "absent.db"], "There is no store at absent.db"),
        *(
            (["threads", verb, "t"], "no thread 't'")
            for verb in ("show", "resume", "approve", "deny", "delete", "export")
        ),
        (["context", "t"], "no thread 't'"),
    ],
)
def test_a_mistake_gets_one_line(cli, arguments, cause):
    assert_one_line(cli(*arguments), 2, cause)
