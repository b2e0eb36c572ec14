"""`!command`: the user's own command, with all of their access."""

import os
import subprocess
from collections import deque
from contextlib import suppress
from pathlib import Path

from ferrule.cli.ui.terminal import note, say
from ferrule.core.text import head_and_tail

_KEPT_LINES = 2000
_LINE_SIZE = 10_000  # characters
_SHOWN_TO_MODEL = 30_000


def run_own_command(command: str, folder: Path) -> str:
    """Show its output as it comes, and return what the model is to be told. Ctrl-C stops it."""
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    process = subprocess.Popen(
        [os.environ.get("SHELL") or "sh", "-c", command],
        cwd=folder,
        stdin=subprocess.DEVNULL,  # a question would not be seen, since output is shown by whole lines
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert process.stdout
    with process.stdout, suppress(KeyboardInterrupt):  # the terminal has sent it to the command too
        while line := process.stdout.readline(_LINE_SIZE):
            lines.append(line)
            say(f"  {line}")
        process.wait()
    if process.poll() is None:
        process.kill()
    ending = "It was stopped." if process.wait() < 0 else f"Exit code {process.returncode}."
    if process.returncode:
        note(ending, "red")
    cut = f"(its last {_KEPT_LINES:,} lines)\n" if len(lines) == _KEPT_LINES else ""
    return f"$ {command}\n{cut}{head_and_tail(''.join(lines), _SHOWN_TO_MODEL)}\n{ending}"
