import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from ferrule import Agent
from ferrule.errors import AuthenticationError, MissingKey, ProviderError
from ferrule.search import OpenAIEmbedder, ToolIndex
from ferrule.testing import ScriptedModel
from tests.search.support import TOOLS, Topics, define, names
from tests.support import need

KEY = "sk-test-0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        data = [{"index": index, "embedding": [*map(float, v)]} for index, v in enumerate(Topics()(body["input"]))]
        status, answer = self.server.script.pop(0) if self.server.script else (200, {"data": data[::-1]})
        self.send_response(status)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def embedder(server, tmp_path):
    return OpenAIEmbedder("small", base_url=server.url, cache=tmp_path / "vectors")


def test_vectors_are_put_in_order_and_cached(server, embedder):
    ToolIndex(TOOLS, embedder)
    assert server.requests[1][0] == "/v1/embeddings" and server.requests[1][2]["model"] == "small"
    server.requests.clear()
    assert names(ToolIndex(TOOLS, embedder).search("umbrella", 1)) == ["forecast"]
    assert [len(body["input"]) for *_, body in server.requests] == [1, 1]  # the probe and the query


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder follows XDG on Linux")
def test_the_cache_is_on_by_default(server, tmp_path):
    ToolIndex(TOOLS, OpenAIEmbedder("small", base_url=server.url))
    assert (tmp_path / "ferrule" / "vectors.sqlite").is_file()


def test_the_environments_key_goes_only_to_its_own_address(server, monkeypatch):
    OpenAIEmbedder("small", base_url=server.url)(["a"])
    OpenAIEmbedder("small", base_url=server.url, api_key="mine")(["a"])
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    OpenAIEmbedder("small")(["a"])
    assert [key for _, key, _ in server.requests] == [None, "Bearer mine", f"Bearer {KEY}"]


def test_openai_itself_needs_a_key(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(MissingKey):
        OpenAIEmbedder("small")


def test_failures(server, embedder):
    server.script += [(503, {}), (429, {})]
    assert len(embedder(["a"])) == 1
    server.script += [(401, {"error": {"message": f"Bad key {KEY}"}}), (200, {"data": "none"})]
    with pytest.raises(AuthenticationError) as refused:
        embedder(["a"])
    assert KEY not in str(refused.value)
    with pytest.raises(ProviderError, match="sent no embeddings"):
        embedder(["a"])


async def test_it_works_inside_an_event_loop(embedder):
    assert names(ToolIndex(TOOLS, embedder).search("jazz", 1)) == ["play"]


@pytest.mark.parametrize(("script", "offered"), [([], True), ([(400, {})], False)])
async def test_an_agent_searches_with_it_and_outlives_its_failure(server, embedder, script, offered):
    server.script += script
    many = [define(f"tool_{number}", "Unrelated work. " * 20) for number in range(600)]
    model = ScriptedModel("Yes.")
    reply = await Agent("a", config=model, tools=[*many, *TOOLS], tool_search=embedder).ask("An umbrella today?")
    assert reply.text == "Yes."
    assert ("Tell the weather." in repr((model.requests[0].tools, model.requests[0].messages))) == offered


@pytest.mark.slow
def test_a_real_llama_cpp_server(tmp_path):
    need(find_spec("xllamacpp"), "xllamacpp")
    from ferrule.models.local.files import locate

    command = [sys.executable, Path(__file__).with_name("llama_child.py"), locate("tiny"), KEY]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        url = f"{child.stdout.readline().strip()}/v1"
        embedder = OpenAIEmbedder("any", base_url=url, api_key=KEY, cache=tmp_path / "vectors")
        tools = [*TOOLS, define("long", "天气预报" * 500)]  # whole, it would be refused
        index = ToolIndex(tools, embedder)
        assert names(index.search("Play some music.", 4))[0] == "play"
        assert len(index.search("1 2 " * 1000, 4)) == 4
        before = (tmp_path / "vectors").read_bytes()
        ToolIndex(tools, embedder)
        assert (tmp_path / "vectors").read_bytes() == before  # the model was recognised
        with pytest.raises(AuthenticationError):
            OpenAIEmbedder("any", base_url=url, api_key="wrong")(["a"])
