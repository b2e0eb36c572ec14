"""Starting llama.cpp's server. In a process of its own, a crash is an error here and not the program's end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from msgspec.structs import replace

from ferrule.core.errors import ConfigError
from ferrule.models.credentials import resolve_endpoint
from ferrule.models.http.endpoint import ProviderEndpoint
from ferrule.models.local.files import locate
from ferrule.models.settings import ModelSettings

_running: weakref.WeakValueDictionary[tuple[object, ...], "Server"] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Server:
    """It stops when the last reference to it goes, or with this process, however that ends."""

    def __init__(self, path: Path, window: int, threads: int | None, embedding: bool) -> None:
        self.key = os.urandom(16).hex()
        settings = {"path": str(path), "window": window, "threads": threads, "embedding": embedding, "key": self.key}
        command = [sys.executable, "-P", str(Path(__file__).with_name("server_process.py"))]
        with tempfile.TemporaryFile() as log:
            # In its own session, so that Ctrl-C stops a turn and not the model.
            self._process = child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
            )
            weakref.finalize(self, _stop, child, os.getpid())
            assert child.stdin and child.stdout
            print(json.dumps(settings), file=child.stdin, flush=True)
            self.url: str = child.stdout.readline().strip()
            if not self.url:
                status = child.wait()
                log.seek(0)
                raise ConfigError(explain(path, status, log.read().decode(errors="replace")))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def endpoint(self, settings: ModelSettings) -> ProviderEndpoint:
        endpoint = resolve_endpoint(replace(settings, base_url=self.url, api_key=self.key, host="llamacpp"))
        endpoint.direct = True
        return endpoint


def start(model: str, window: int, threads: int | None, *, embedding: bool = False) -> Server:
    """Blocks until the model is fetched and loaded. Agents that name the same one share a server."""
    with _lock:
        server = _running.get((model, window, threads, embedding))
        if not (server and server.alive):
            server = _running[model, window, threads, embedding] = Server(locate(model), window, threads, embedding)
        return server


def explain(path: Path, status: int, log: str) -> str:
    if "libgomp" in log:
        return "The local model needs the system's OpenMP library. On Debian or Ubuntu: apt-get install libgomp1"
    if status == -signal.SIGILL:
        return "The local model needs a processor with AVX2. Use a model server, such as Ollama, or a hosted model."
    last_lines = "\n".join(line for line in log.splitlines()[-12:] if not line.startswith((" ", "Traceback")))
    return f"llama.cpp could not load {path} (exit status {status}). Is it a whole GGUF file?\n{last_lines}"


def _stop(child: "subprocess.Popen[str]", owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of this process must leave it running
        with child:
            child.kill()
