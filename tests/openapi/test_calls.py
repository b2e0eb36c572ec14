"""Results, failures, credentials and options, through an agent."""

import gzip
import socket

import pytest

from ferrule.code import Code
from ferrule.errors import ConfigError, DefinitionError
from ferrule.openapi import OpenAPI
from ferrule.stores import SQLiteStore
from ferrule.testing import call
from tests.openapi.support import JSON, agent_of, api_of, parameter, sent, spec_of, use
from tests.support import results, statuses

TOKEN = "token-0123456789abcdef"
SHOP = spec_of(
    {
        "GET /pets": {"operationId": "listPets", "tags": ["pets"]},
        "POST /pets": {"operationId": "pets/add", "tags": ["pets"]},
        "DELETE /orders/{id}": {"operationId": "cancel", "tags": ["orders"]},
    }
)


@pytest.mark.parametrize(
    ("answer", "status", "text"),
    [
        ((200, {"a": "é"}), "ok", '{"a": "é"}'),
        ((200, b"caf\xe9", {"Content-Type": "text/plain; charset=latin-1"}), "ok", "café"),
        ((200, b"{broken", {"Content-Type": JSON}), "ok", "{broken"),
        ((204,), "ok", "HTTP 204 No Content"),
        ((201, b"", {"Location": "/a/1"}), "ok", "Location: /a/1"),
        ((404, {"detail": "no such pet"}), "error", 'HTTP 404 Not Found\n{"detail": "no such pet"}'),
        ((429, b"", {"Retry-After": "7"}), "error", "Retry-After: 7"),
        ((202, {"job": 1}, {"Location": "/jobs/1"}), "ok", '{"job": 1}\n\nLocation: /jobs/1'),
        ((303, b"", {"Location": "/a/1"}), "ok", "Location: /a/1"),
        ((302, b"", {"Location": "/login"}), "unknown", "Location: /login"),
        ((500, b"oops"), "error", "oops"),
        ((504, b"late"), "unknown", "late"),
    ],
)
async def test_responses(server, answer, status, text):
    server.answers(*answer)
    result = await use(api_of(server, "POST /a", {}))
    assert result.status == status and text in result.text


async def test_a_picture_is_media(server):
    server.answers(200, b"\x89PNG\r\n\x1a\n", {"Content-Type": "image/png"})
    assert [media.media_type for media in (await use(api_of(server, "GET /a", {}))).media] == ["image/png"]


@pytest.mark.parametrize(("method", "status"), [("GET", "error"), ("POST", "ok")])
async def test_a_response_has_a_limit_after_decompression(server, method, status):
    server.answers(200, gzip.compress(b"x" * 1_000_000), {"Content-Encoding": "gzip"})
    result = await use(api_of(server, f"{method} /a", {}, max_response_bytes=5000))
    assert result.status == status and "larger than 5,000 bytes" in result.text


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_that_breaks_is_unknown_and_sent_once(server, method):
    server.answer = lambda request: None
    api = api_of(server, f"{method} /a", {"operationId": "a"})
    reply = await agent_of(api, call("a"), call("a")).ask("go")
    assert statuses(reply)[0] == "unknown" and len(server.requests) == 1


@pytest.mark.parametrize(("method", "status"), [("GET", "error"), ("HEAD", "error"), ("POST", "unknown")])
async def test_only_a_write_is_in_doubt(server, method, status):
    for answer in (lambda request: None), (lambda request: (502, {}, b"")):
        server.answer = answer
        assert (await use(api_of(server, f"{method} /a", {}))).status == status


async def test_a_write_that_times_out_is_unknown(server):
    server.answer = lambda request: server.closing.wait() and None
    assert (await use(api_of(server, "POST /a", {}, timeout=0.1))).status == "unknown"


async def test_a_write_that_never_connected_is_an_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = await use(OpenAPI(spec_of({"POST /a": {}}), base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}"))
    assert result.status == "error" and "nothing was sent" in result.text


@pytest.mark.parametrize(
    ("headers", "shown"),
    [
        ({"Link": f'</a?p=1>; rel="prev", </a?k={TOKEN}>; rel=next'}, 'Link: </a?k=[key removed]>; rel="next"'),
        ({"X-Next-Page": "2", "X-Total-Count": "9"}, "X-Next-Page: 2\nX-Total-Count: 9"),
        ({"Link": '</a?p=1>; rel="prev"', "X-Next-Page": "", "ETag": "1", "Set-Cookie": "next=1"}, ""),
    ],
)
async def test_the_model_hears_of_the_next_page(server, headers, shown):
    server.answers(200, [1], headers)
    api = api_of(server, "GET /a", {}, headers={"X-Key": TOKEN})
    assert (await use(api)).text == f"[1]\n\n{shown}".strip()
    value, _, note = (await use(Code(api), "run_code", code="sum(await get_a())")).text.partition("\n")
    assert (value, note.startswith("The last result of get_a has a next page")) == ("1", bool(shown))


async def test_a_program_follows_a_cursor_in_a_header(server):
    server.answer = lambda request: (200, {} if server.requests[1:] else {"Link": "</a?at=x7>; rel=next"}, [1])
    program = "all = get_a()\nwhile page := next_page_of('get_a'):\n    all += get_a(at=page.split('=')[1])\nall"
    api = api_of(server, "GET /a", {"parameters": [parameter("at", "query")]})
    assert ((await use(Code(api), "run_code", code=program)).text, server.requests[1].target) == ("[1, 1]", "/a?at=x7")


async def test_an_etag_is_shown_if_the_api_takes_one(server):
    server.answers(200, [1], {"ETag": '"v1"'})
    spec = spec_of({"GET /a": {}, "PUT /a": {"parameters": [parameter("If-Match", "header")]}})
    assert (await use(OpenAPI(spec, base_url=server.url))).text.lower() == '[1]\n\netag: "v1"'


async def test_the_model_neither_sees_nor_sets_credentials(server):
    parameters = [parameter("Authorization", "header"), parameter("sig", "query"), parameter("more", "query", {})]
    schemes = {"securitySchemes": {"s": {"type": "apiKey", "in": "query", "name": "sig"}}}
    spec = spec_of({"GET /a": {"parameters": parameters}}, components=schemes)
    api = OpenAPI(spec, base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}\n"}, query={"sig": TOKEN[::-1]})
    assert list(api.tools[0].parameters["properties"]) == ["more"]
    for arguments in {"sig": "mine"}, {"more": {"sig": "mine"}}, {"Authorization": "mine"}:
        assert (await use(api, **arguments)).status == "error" and not server.requests
    for status in 200, 401:
        server.answer = lambda request, status=status: (status, {}, [request.target, request.headers["Authorization"]])
        assert '"/a?sig=[key removed]"' in (text := (await use(api)).text) and TOKEN not in text
    assert server.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize("status", [301, 302, 307])
async def test_no_redirect_is_followed(server, other_server, status):
    server.answers(status, b"", {"Location": other_server.url})
    result = await use(api_of(server, "GET /a", {}, headers={"X-Key": TOKEN}))
    assert result.status == "error" and other_server.url in result.text and not other_server.requests


async def test_credentials_go_only_where_the_user_says(server, other_server):
    spec = spec_of({"GET /a": {"servers": [{"url": other_server.url}]}})
    with pytest.raises(ConfigError, match=f"names the server '{other_server.url}'"):
        OpenAPI(spec, headers={"X-Key": TOKEN})
    await sent(server, OpenAPI(spec, base_url=server.url, headers={"X-Key": TOKEN}))
    assert not other_server.requests


def test_a_host_that_only_serves_the_spec_gets_no_credentials(server, other_server):
    other_server.answers(200, spec_of({"GET /a": {}}, servers=[{"url": server.url}]))
    OpenAPI(f"{other_server.url}/spec", base_url=server.url, headers={"X-Key": TOKEN})
    with pytest.raises(ConfigError, match="Credentials go only where you say"):
        OpenAPI(f"{other_server.url}/spec", headers={"X-Key": TOKEN})
    server.answers(302, b"", {"Location": f"{other_server.url}/spec"})
    OpenAPI(f"{server.url}/spec", base_url=server.url, headers={"X-Key": TOKEN})
    assert [request.headers["X-Key"] for request in (*server.requests, *other_server.requests)] == [TOKEN, *[None] * 3]


async def test_each_user_has_a_token_and_no_cookie_is_kept(server):
    async def headers(context):
        return {"X-Api-Key": context.deps}

    server.answers(200, {}, {"Set-Cookie": "session=first"})
    api = api_of(server, "GET /a", {"parameters": [parameter("X-Api-Key", "header", required=True)]}, headers=headers)
    for user in "ada", "bob":
        await agent_of(api, call("get_a")).ask("go", deps=user)
    assert [(each.headers["X-Api-Key"], each.headers["Cookie"]) for each in server.requests] == [
        ("ada", None),
        ("bob", None),
    ]


async def test_a_token_service_that_times_out_leaves_no_doubt(server):
    def headers(context):
        raise TimeoutError

    assert (await use(api_of(server, "POST /a", {}, headers=headers))).status == "error"


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("list*", ["listPets"]),
        ("pets_add", ["pets/add"]),
        ("DELETE", ["cancel"]),
        ("tag:pets", ["listPets", "pets/add"]),
        ("* /pets", ["listPets", "pets/add"]),
        ("DELETE /orders/{id}", ["cancel"]),
    ],
)
def test_selectors(server, selector, names):
    def tools(**options):
        return OpenAPI(SHOP, base_url=server.url, **options).tools

    assert [tool.name for tool in tools(include=[selector])] == names
    assert {tool.name for tool in tools(exclude=[selector])} == {"listPets", "pets/add", "cancel"} - set(names)
    assert [tool.name for tool in tools(approval=[selector]) if tool.approval] == names
    assert [tool.name for tool in tools(tool_options={selector: {"timeout": 3}}) if tool.timeout == 3] == names


@pytest.mark.parametrize("selector", ["delete", "tag:pet", "GET /orders"])
def test_a_selector_that_matches_nothing_is_refused(server, selector):
    with pytest.raises(DefinitionError, match="No operation of shop matches"):
        OpenAPI(SHOP, base_url=server.url, approval=[selector])


async def test_enabled(server):
    api = OpenAPI(SHOP, base_url=server.url, enabled=lambda context: context.deps == "staff")
    for user, status in ("guest", "error"), ("staff", "ok"):
        assert statuses(await agent_of(api, call("listPets")).ask("go", deps=user)) == [status]
    assert len(server.requests) == 1


async def test_two_apis_may_share_names(server, other_server):
    apis = [OpenAPI(SHOP, base_url=each.url, name=name) for name, each in (("eu", server), ("us", other_server))]
    await agent_of(apis, call("us_listPets")).ask("go")
    assert (len(server.requests), len(other_server.requests)) == (0, 1)


@pytest.mark.parametrize("change", ["key", "address", "tenant", "path"])
async def test_an_approved_call_goes_only_where_it_was_begun(server, other_server, tmp_path, change):
    headers = {"Authorization": TOKEN, "X-Tenant": "staging"}
    before = {"spec": SHOP, "base_url": server.url, "headers": headers, "approval": ["DELETE"]}
    changes = {
        "key": {"headers": headers | {"Authorization": TOKEN[::-1]}},
        "address": {"base_url": other_server.url},
        "tenant": {"headers": headers | {"X-Tenant": "production"}},
        "path": {"spec": spec_of({"DELETE /accounts/{id}": {"operationId": "cancel"}})},
    }
    store = SQLiteStore(tmp_path / "threads.db")
    paused = await agent_of(OpenAPI(**before), call("cancel", id="7"), store=store).ask("go", thread="t")
    later = agent_of(OpenAPI(**before | changes[change]), store=store)
    reply = await later.resume("t", approve=[paused.pending[0].id])
    targets = [request.target for request in (*server.requests, *other_server.requests)]
    assert targets == (["/orders/7"] if change == "key" else []), results(reply)


async def test_a_large_api_is_searched(server):
    routes = {f"GET /shelf{n}": {"summary": f"List shelf {n}. " + "It holds goods. " * 20} for n in range(400)}
    api = OpenAPI(spec_of(routes | {"POST /refunds": {"summary": "Refund an order"}}), base_url=server.url)
    offered = []
    agent = agent_of(api, lambda request: offered.extend(request.tools) or call("post_refunds"))
    assert statuses(await agent.ask("Refund my order")) == ["ok"]
    assert len(offered) < 20 and "post_refunds" in [spec.name for spec in offered]
