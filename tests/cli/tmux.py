"""A real terminal, on a tmux server of its own."""

import shlex
import subprocess
import time
from tempfile import TemporaryDirectory


class Terminal:
    def __init__(self, command, cwd, env, width=100, height=30):
        self._folder = TemporaryDirectory()  # a socket's path must be short
        self._env = {name: value for name, value in env.items() if name != "COLUMNS"} | {"SHELL": "/bin/sh"}
        script = f'trap : INT; {shlex.join(map(str, command))}; echo "[exit $?]"; read line'
        self._tmux("new-session", "-d", "-x", str(width), "-y", str(height), "-c", str(cwd), script)

    def _tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket", *arguments]
        return subprocess.run(command, env=self._env, check=True, capture_output=True, encoding="utf-8").stdout

    def text(self, *flags):
        """The screen, and what has scrolled off it."""
        lines = self._tmux("capture-pane", "-p", "-S", "-", *flags).splitlines()
        return "\n".join(line.rstrip() for line in lines).strip("\n")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line)
        self.press("Enter")

    def wait_for(self, text, at_end=False):
        deadline = time.monotonic() + 60
        while text not in (screen := self.text())[-len(text) if at_end else 0 :]:
            assert time.monotonic() < deadline, f"{text!r} did not come:\n{screen}"
            time.sleep(0.05)
        return screen

    def answer(self, question, line):
        """The line is seen first, so that the next wait cannot take this question for its own."""
        self.wait_for(question, at_end=True)
        self.press("-l", line)
        self.wait_for(f"{question} {line}")
        self.press("Enter")

    def close(self):
        self._tmux("kill-server")
        self._folder.cleanup()
