"""Connections: their reuse and their end, timeouts, proxies and certificates."""

import asyncio
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from ferrule import Agent
from ferrule.config import OpenAIConfig
from ferrule.errors import ConfigError, ProviderError
from ferrule.models.http import transport
from tests.models.helpers import add, ask
from tests.models.servers import KEY, Say, Server

CALL = Say(calls=[("add", {"left": 1, "right": 2})])


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, and the file of the authority that signed its certificate."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, str(tmp_path / "ca.pem")


@pytest.fixture
def unheard_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


async def test_one_connection_serves_a_whole_run(api, stream):
    with Server(CALL, CALL, "Done.") as server:
        await ask(Agent("a", config=server.config(api), tools=[add]), stream=stream)
    assert len({request.peer for request in server.requests}) == 1


def test_one_agent_in_successive_event_loops_sends_nothing_twice():
    with Server("One.", "Two.", "Three.") as server:
        agent = Agent("a", config=server.config("chat", retries=0))
        answers = [asyncio.run(agent.ask("Go.")).text, asyncio.run(agent.ask("Go.")).text, agent.ask_sync("Go.").text]
    assert (answers, len(server.requests)) == (["One.", "Two.", "Three."], 3)
    assert not any(loop.is_closed() for loop in transport._pools)


def test_one_agent_in_several_loops_at_once():
    with Server(then=lambda body: body["messages"][0]["content"]) as server, ThreadPoolExecutor(4) as threads:
        agent, prompts = Agent("a", config=server.config("chat")), [f"Prompt {n}." for n in range(12)]
        assert list(threads.map(lambda prompt: asyncio.run(agent.ask(prompt)).text, prompts)) == prompts


def test_nothing_is_printed_at_exit_however_the_loops_ended():
    program = """
import asyncio, gc, sys
from ferrule import Agent, config
agent = Agent("a", config=config.OpenAIConfig("m", base_url=sys.argv[1], context_window=10**7))
asyncio.run(agent.ask("x" * 2_000_000))
closed = asyncio.new_event_loop()
closed.run_until_complete(agent.ask("Go."))
closed.close()
agent.ask_sync("Go.")
gc.collect()
asyncio.new_event_loop().run_until_complete(agent.ask("Go."))
"""
    with Server(then="Done.") as server:
        done = subprocess.run([sys.executable, "-c", program, server.url], capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(server.requests)) == (0, "", 4)


async def test_a_silent_server_times_out_with_advice():
    with Server(then=Say(fault="hang")) as server, pytest.raises(ProviderError, match="raise the config's timeout"):
        await Agent("a", config=server.config("chat", timeout=0.1, retries=1)).ask("Go.")


async def test_cancelling_a_request_leaves_the_pool_usable():
    with Server(Say(fault="hang"), "Done.") as server:
        agent = Agent("a", config=server.config("chat"))
        task = asyncio.create_task(agent.ask("Go."))
        while not server.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert (await agent.ask("Go.")).text == "Done."


async def test_a_server_that_is_down_is_named(unheard_port):
    with pytest.raises(ProviderError, match=f"Cannot reach 127.0.0.1:{unheard_port}"):
        await Agent("a", config=OpenAIConfig("m", base_url=f"http://127.0.0.1:{unheard_port}")).ask("Go.")


async def test_a_redirect_is_not_followed_so_the_key_stays(api):
    with Server("Hi.") as other, Server(Say(status=307, headers={"Location": other.url})) as server:
        with pytest.raises(ProviderError, match="check base_url"):
            await Agent("a", config=server.config(api)).ask("Go.")
        assert not other.requests


async def test_netrc_never_replaces_the_key(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Server("Hi.") as server:
        await Agent("a", config=server.config("chat")).ask("Go.")
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
async def test_a_proxy_from_the_environment_and_its_exceptions(no_proxies, monkeypatch, variable):
    with Server("By proxy.") as proxy, Server("Direct.") as server:
        monkeypatch.setenv(variable, f"me:word@127.0.0.1:{proxy.port}")
        assert (await Agent("a", config=server.config("chat")).ask("Go.")).text == "By proxy."
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6d29yZA=="
        monkeypatch.setenv("NO_PROXY", "other.test, 127.0.0.1")
        assert (await Agent("a", config=server.config("chat")).ask("Go.")).text == "Direct."


async def test_https_tunnels_through_the_proxy_which_never_sees_the_key(no_proxies, monkeypatch, tls):
    seen, tasks = [], []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            seen.append(data)
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        tasks.extend(map(asyncio.create_task, (pipe(reader, far_writer), pipe(far_reader, writer))))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    monkeypatch.setenv("SSL_CERT_FILE", tls[1])
    with Server("Hi.", ssl=tls[0]) as server:
        config = server.config("anthropic", extra_headers={"Connection": "close"})
        assert (await Agent("a", config=config).ask("Go.")).text == "Hi."
    proxy.close()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert seen[0].startswith(b"CONNECT 127.0.0.1:%d " % server.port)
    assert KEY.encode() not in b"".join(seen)


async def test_a_proxys_password_is_in_no_error(no_proxies, monkeypatch, unheard_port):
    with Server() as refusing:
        for port in (refusing.port, unheard_port):
            monkeypatch.setenv("HTTPS_PROXY", f"http://me:hush@127.0.0.1:{port}")
            with pytest.raises(ProviderError) as raised:
                await Agent("a", config=OpenAIConfig("m", base_url=f"https://127.0.0.1:{unheard_port}")).ask("Go.")
            assert "hush" not in str(raised.value) and raised.value.__suppress_context__


async def test_a_socks_proxy_is_refused_rather_than_passed_by(no_proxies, monkeypatch, unheard_port):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{unheard_port}")
    with Server("Hi.") as server, pytest.raises(ConfigError, match="SOCKS"):
        await Agent("a", config=server.config("chat")).ask("Go.")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_only_when_named(monkeypatch, tls, variable):
    with Server("Hi.", ssl=tls[0]) as server:
        with pytest.raises(ProviderError, match="set SSL_CERT_FILE"):
            await Agent("a", config=server.config("chat")).ask("Go.")
        monkeypatch.setenv(variable, f"{tls[1]}.absent")
        with pytest.raises(ConfigError, match="cannot be read"):
            await Agent("a", config=server.config("chat")).ask("Go.")
        monkeypatch.setenv(variable, tls[1])
        assert (await Agent("a", config=server.config("chat")).ask("Go.")).text == "Hi."
