"""The benchmark's processes: the scripted server, and a worker for each driver."""

import ast
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from peers import CACHE, ENV

HERE = Path(__file__).resolve().parent
TIMEOUT = 90  # seconds for one figure


@contextmanager
def serving(python: Path, port: int, tls: bool):
    """Yield the server's base URL."""
    command = [python, "server.py", str(port)]
    if tls:
        import trustme

        authority = trustme.CA()
        authority.cert_pem.write_to_path(CACHE / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(CACHE / "server.pem")
        ENV["SSL_CERT_FILE"] = str(CACHE / "ca.pem")
        command.append(CACHE / "server.pem")
    with subprocess.Popen(command, cwd=HERE, env=ENV, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                sys.exit("The server did not start.")
            yield f"https://127.0.0.1:{port + 1}/v1" if tls else f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


class Worker:
    """A worker.py process, started on demand. Importing a peer takes seconds, so warm workloads share one."""

    def __init__(self, python: Path, driver: str, url: str, port: int):
        self.command, self.port, self.child = [python, "worker.py", driver, url], port, None

    def measure(self, workload: str) -> dict:
        if own_process := workload in ("cold", "concurrent"):
            self.stop()
        self._server_counts()
        start = time.perf_counter()
        result = self._ask(workload)
        if "error" in result:
            self.stop()
            return result
        if own_process:
            self.child.stdin.close()
            self.child.stdout.read()
            _, self.child.returncode, usage = os.wait4(self.child.pid, 0)
            self.child, result["rss_mb"] = None, usage.ru_maxrss / 1024
        if workload == "cold":
            result["wall_ms"] = (time.perf_counter() - start) * 1000
        counts = self._server_counts()
        if counts.get("rejected") or counts.get("requests") != result["expected_requests"]:
            return {"error": f"the server counted {counts}"}
        return result

    def stop(self) -> None:
        if self.child:
            self.child.kill()
            self.child.wait()
        self.child = None

    def _ask(self, workload: str) -> dict:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        child = self.child = self.child or subprocess.Popen(self.command, cwd=HERE, env=ENV, text=True, **pipes)
        killer, output = threading.Timer(TIMEOUT, child.kill), ""
        killer.start()
        try:
            print(workload, file=child.stdin, flush=True)
            for line in child.stdout:
                if line.startswith("RESULT "):
                    return ast.literal_eval(line[7:])
                output += line
        finally:
            killer.cancel()
        return {"error": output[-1500:] or "timed out"}

    def _server_counts(self) -> dict:
        """Since the last time that they were read."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=10)
        connection.request("GET", "/stats")
        return json.load(connection.getresponse())
