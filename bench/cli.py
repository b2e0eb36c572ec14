"""How long the command takes to start, and what it costs to show a long answer: python bench/cli.py"""

import os
import pty
import resource
import statistics
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from examples.iced_tea.server import ScriptedServer

FERRULE = str(Path(sysconfig.get_path("scripts"), "ferrule"))
LIBRARY = "import ferrule; print(ferrule.Agent('a', tools=[ferrule.Tool(lambda n: n, name='f')]).ask_sync('hi'))"
PARAGRAPH = "Some **words** of a `model`, as it would write them in an answer of its own. " * 3 + "\n\n"


def piped(command, **where):
    subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, **where)


def in_terminal(command, **where):
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, **where) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while os.read(ours, 65536):
                pass
    os.close(ours)
    assert process.returncode == 0


def measure(run, command, repeats, **where):
    """The medians of the wall time and of the command's CPU time, in milliseconds."""
    samples = []
    for _ in range(repeats + 1):
        began, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run(command, **where)
        samples.append((time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
    return [1000 * statistics.median(column) for column in zip(*samples[1:], strict=True)]


def answer(size):
    text = (PARAGRAPH * (size // len(PARAGRAPH) + 1))[:size]
    return [text[start : start + 8] for start in range(0, size, 8)]


def main():
    cases = [
        ("`python -c pass`, the floor", piped, [sys.executable, "-c", "pass"], 20, 0),
        ("`ferrule --help`", piped, [FERRULE, "--help"], 20, 0),
        ("`ferrule run --help`", piped, [FERRULE, "run", "--help"], 20, 0),
        ("`ferrule tools list`", piped, [FERRULE, "tools", "list"], 5, 0),
        ("The library, one tool and a short answer", piped, [sys.executable, "-c", LIBRARY], 9, 100),
        ("`ferrule run`, a short answer", piped, [FERRULE, "run", "hi"], 9, 100),
        ("`ferrule run`, a short answer, in a terminal", in_terminal, [FERRULE, "run", "hi"], 9, 100),
        ("`ferrule run`, 200 KB, piped", piped, [FERRULE, "run", "hi"], 3, 200_000),
        ("`ferrule run`, 20 KB, in a terminal", in_terminal, [FERRULE, "run", "hi"], 3, 20_000),
        ("`ferrule run`, 200 KB, in a terminal", in_terminal, [FERRULE, "run", "hi"], 3, 200_000),
    ]
    print("| Command | Wall, ms | CPU, ms |\n|---|---|---|")
    for label, run, command, repeats, size in cases:
        with TemporaryDirectory() as home, ScriptedServer(*[answer(size)] * (repeats + 1)) as server:
            env = {"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm", **server.variables}
            wall, cpu = measure(run, command, repeats, cwd=home, env=env)
        print(f"| {label} | {wall:,.0f} | {cpu:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
