"""Which exceptions leave a write in doubt, with real clients on a real socket."""

import asyncio
import http.client
import multiprocessing
import socket
import struct
import subprocess
import sys
import threading
import urllib.request
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx2
import pytest
import requests
import urllib3

from ferrule import Agent, Tool, ToolError
from ferrule.testing import ScriptedModel, call
from tests.stores.services import postgres
from tests.support import result_of, results


def timeouts(url):
    """To connect and to read. Only the one that is meant to run out is short."""
    return 0.05 if url.endswith("unanswered") else 30, 0.05 if url.endswith("silent") else 30


def httpx_timeout(url):
    connect, read = timeouts(url)
    return httpx2.Timeout(30, connect=connect, read=read)


def socket_timeout(url):
    """For a blocking client that takes only one. On loopback, the kernel connects it without a wait."""
    return min(timeouts(url))


class Bank(BaseHTTPRequestHandler):
    """It takes the request, and then fails as the path says."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = self.path.split("/")[1]
        if fault == "silent":
            self.server.over.wait(30)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault == "moved":
            self.send_response(303)
            self.send_header("location", self.server.receipt)
            self.send_header("content-length", "0")
            self.end_headers()
        elif fault != "closed":
            self.send_response(200 if fault == "half" else int(fault))
            self.send_header("content-length", "99" if fault == "half" else "2")
            self.end_headers()
            self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="module")
def urls():
    with Server(("127.0.0.1", 0), Bank) as server, ExitStack() as stack:
        server.over = threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        # A listener whose queue is full leaves a new connection unanswered.
        full = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(3):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(full.getsockname())
        ports = {"refused": closed.getsockname()[1], "unanswered": full.getsockname()[1]}
        server.receipt = f"http://127.0.0.1:{ports['refused']}/receipt"
        yield lambda fault: f"http://127.0.0.1:{ports.get(fault, server.server_port)}/{fault}"
        server.over.set()
        server.shutdown()


def with_urllib(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"x", socket_timeout(url)).read()


def with_requests(url):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, b"x", timeout=timeouts(url)).raise_for_status()


def with_httpx(url):
    # There is no TLS here, and loading the certificates would take longer than the request.
    httpx2.post(url, content=b"x", timeout=httpx_timeout(url), trust_env=False, verify=False).raise_for_status()


async def with_async_httpx(url):
    async with httpx2.AsyncClient(timeout=httpx_timeout(url), trust_env=False, verify=False) as client:
        (await client.post(url, content=b"x")).raise_for_status()


async def with_aiohttp(url):
    connect, read = timeouts(url)
    timeout = aiohttp.ClientTimeout(sock_connect=connect, sock_read=read)
    async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as session, session.post(url) as response:
        await response.read()


def with_an_sdk(url):
    import openai  # slow, and each worker imports this module

    client, timeout = httpx2.Client(trust_env=False, verify=False), httpx_timeout(url)
    with openai.OpenAI(base_url=url, api_key="none", timeout=timeout, max_retries=0, http_client=client) as sdk:
        sdk.embeddings.create(input="x", model="m")


def with_an_error_of_its_own(url):
    try:
        with_requests(url)
    except requests.RequestException:
        raise ToolError("The bank failed.") from None


async def with_a_task_group(url):
    async with asyncio.TaskGroup() as group:
        group.create_task(with_aiohttp(url))


CLIENTS = [
    *(with_urllib, with_requests, with_httpx, with_async_httpx, with_aiohttp),
    *(with_an_sdk, with_an_error_of_its_own, with_a_task_group),
]
IN_DOUBT, FAILED = ["silent", "reset", "closed", "half", "502", "504"], ["refused", "unanswered", "400", "500", "503"]


@pytest.mark.parametrize("client", CLIENTS)
async def test_only_a_request_that_may_have_been_carried_out_is_unknown(urls, client):
    faults = IN_DOUBT + FAILED
    model = ScriptedModel([call(client.__name__, url=urls(fault)) for fault in faults], "Done.")
    reply = await Agent("a", config=model, tools=[client]).ask("Pay.")
    found = {fault: result.status for fault, result in zip(faults, results(reply), strict=True)}
    assert found == dict.fromkeys(IN_DOUBT, "unknown") | dict.fromkeys(FAILED, "error")


@pytest.mark.parametrize("client", [with_urllib, with_requests, with_httpx])
@pytest.mark.parametrize("faults", [("silent", "refused"), ("refused", "silent"), ("unanswered", "502")])
async def test_one_doubtful_attempt_among_a_tools_own_retries_is_enough(urls, client, faults):
    def pay():
        try:
            client(urls(faults[0]))
        except Exception:
            client(urls(faults[1]))

    assert (await result_of(pay)).status == "unknown"


@pytest.mark.parametrize(("fault", "status"), [("silent", "unknown"), ("closed", "unknown"), ("unanswered", "error")])
async def test_lower_level_clients(urls, fault, status):
    def with_urllib3():
        urllib3.request("POST", urls(fault), timeout=socket_timeout(fault), retries=1)

    def with_http_client():
        connection = http.client.HTTPConnection(urls(fault).split("/")[2], timeout=socket_timeout(fault))
        connection.request("POST", f"/{fault}")
        connection.getresponse()

    assert [(await result_of(tool)).status for tool in (with_urllib3, with_http_client)] == [status] * 2


@pytest.mark.parametrize(
    ("effect", "statuses"), [("write", "unknown denied"), ("idempotent", "unknown unknown"), ("read", "error error")]
)
async def test_the_repeat_of_a_call_whose_subprocess_timed_out(effect, statuses, caplog):
    def deploy():
        subprocess.run([sys.executable, "-c", "import time; time.sleep(9)"], timeout=0.05)

    model = ScriptedModel(call("deploy"), call("deploy"), "Done.")
    reply = await Agent("a", config=model, tools=[Tool(deploy, effect=effect)]).ask("Go.")
    assert [result.status for result in results(reply)] == statuses.split()
    assert ('effect="read"' in caplog.text) == (effect == "write")


async def test_a_timeout_that_the_tool_has_dealt_with_is_no_doubt(urls):
    def pay():
        with suppress(TimeoutError):
            with_urllib(urls("silent"))
        raise ValueError("No such card.")

    assert (await result_of(pay)).status == "error"


@pytest.mark.slow
async def test_a_database(urls):
    import psycopg

    with postgres() as dsn:

        def execute(statement: str, location: str = dsn):
            with psycopg.connect(location, autocommit=True) as connection:
                if statement == "break":
                    with socket.socket(fileno=socket.dup(connection.fileno())) as same:
                        same.shutdown(socket.SHUT_RD)
                connection.execute("SELECT pg_sleep(1)" if statement == "break" else statement)

        nowhere = urls("refused").replace("http", "postgresql")
        batch = [call("execute", statement=each) for each in ("break", "SELECT 1 / 0")]
        model = ScriptedModel([*batch, call("execute", statement="SELECT 1", location=nowhere)], "Done.")
        reply = await Agent("a", config=model, tools=[execute]).ask("Go.")
    assert [result.status for result in results(reply)] == ["unknown", "error", "error"]


@pytest.mark.parametrize(("fault", "status"), [("504", "unknown"), ("503", "error")])
async def test_a_client_that_has_run_out_of_retries(urls, fault, status):
    def pay():
        urllib3.request(
            "POST", urls(fault), retries=urllib3.Retry(1, status_forcelist=[503, 504], allowed_methods=None)
        )

    assert (await result_of(pay)).status == status


async def test_a_write_whose_other_end_goes_without_an_answer_is_unknown():
    def order():
        ours, theirs = multiprocessing.Pipe()
        with ours:
            with theirs:
                ours.send("tea")
                theirs.recv()
            return ours.recv()

    assert (await result_of(order)).status == "unknown"


def with_httpx_following(url):
    httpx2.post(url, content=b"x", trust_env=False, follow_redirects=True)


def with_urllib3_following(url):
    with urllib3.PoolManager() as pool:
        pool.request("POST", url, body=b"x")


@pytest.mark.parametrize(
    "client", [with_urllib, with_requests, with_aiohttp, with_httpx_following, with_urllib3_following]
)
async def test_a_write_that_was_answered_with_a_redirect_to_a_dead_address_is_unknown(urls, client):
    model = ScriptedModel([call(client.__name__, url=urls(fault)) for fault in ("moved", "refused")], "Done.")
    reply = await Agent("a", config=model, tools=[client]).ask("Pay.")
    assert [result.status for result in results(reply)] == ["unknown", "error"]
