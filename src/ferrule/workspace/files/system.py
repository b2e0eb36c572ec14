"""Asking the system for a file, a folder or a program's output in ways that nothing in the workspace can steer."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import BinaryIO

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe in a file's place must not block
CLOCK_TICK = 2.0  # seconds, on the coarsest file systems


def open_file(path: str) -> BinaryIO:
    return open(os.open(path, OPEN_FILE), "rb")


def run_program(
    command: Sequence[str], seconds: float, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Outside the workspace and without the user's variables, since a version manager's shim takes orders from both."""
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env=variables or {}, timeout=seconds
    )
