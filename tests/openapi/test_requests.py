"""What goes on the wire for each kind of parameter and body."""

import base64
import json
from email import policy
from email.parser import BytesParser
from urllib.parse import parse_qsl, unquote

import pytest

from ferrule.openapi import OpenAPI
from tests.openapi.support import (
    FORM,
    INTEGER,
    JSON,
    MULTIPART,
    STRING,
    api_of,
    body,
    fields,
    parameter,
    ref,
    sent,
    spec_of,
    use,
)

VALUES = ("blue", ["blue", "black"], {"R": 100, "G": 200})
FILE = {"type": "string", "format": "binary"}
PNG = b"\x89PNG\r\n\x00\xff"
PNG_URL = f"data:image/png;name=a.png;base64,{base64.b64encode(PNG).decode()}"


def parts(request):
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in BytesParser(policy=policy.HTTP).parsebytes(head + request.body).iter_parts()
    ]


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected"),
    [
        ("path", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
        ("path", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("path", "label", False, [".blue", ".blue,black", ".R,100,G,200"]),
        ("path", "label", True, [".blue", ".blue.black", ".R=100.G=200"]),
        ("path", "matrix", False, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("path", "matrix", True, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
        ("query", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("query", "form", True, ["c=blue", "c=blue&c=black", "R=100&G=200"]),
        ("query", "spaceDelimited", False, ["c=blue", "c=blue%20black", "c=R%20100%20G%20200"]),
        ("query", "pipeDelimited", False, ["c=blue", "c=blue%7Cblack", "c=R%7C100%7CG%7C200"]),
        ("query", "deepObject", True, ["c=blue", "c%5B0%5D=blue&c%5B1%5D=black", "c%5BR%5D=100&c%5BG%5D=200"]),
        ("header", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
        ("header", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("cookie", "form", False, ["c=blue", "c=blue,black", "c=R,100,G,200"]),
        ("cookie", "form", True, ["c=blue", "c=blue; c=black", "R=100; G=200"]),
    ],
)
async def test_styles(server, location, style, explode, expected):
    operation = {"parameters": [parameter("c", location, {}, style=style, explode=explode)]}
    api = api_of(server, "GET /a/{c}" if location == "path" else "GET /a", operation)
    requests = [await sent(server, api, c=value) for value in VALUES]
    header = {"header": "c", "cookie": "Cookie"}.get(location)
    assert [request.headers[header] if header else request.target[3:] for request in requests] == expected


@pytest.mark.parametrize(
    ("form", "expected"),
    [(None, "c=a,b"), ("ssv", "c=a%20b"), ("tsv", "c=a%09b"), ("pipes", "c=a%7Cb"), ("multi", "c=a&c=b")],
)
async def test_swagger_lists(server, form, expected):
    listed = {"name": "c", "in": "query", "type": "array", "items": STRING, "collectionFormat": form}
    api = api_of(server, "GET /a", {"parameters": [listed]}, "2.0")
    assert (await sent(server, api, c=["a", "b"])).target == f"/a?{expected}"


async def test_values_are_written_as_servers_read_them(server):
    parameters = [
        parameter("on", "query", {"type": "boolean"}),
        parameter("n", "query", INTEGER),
        parameter("none", "query", {"type": "string", "nullable": True}),
        parameter("unsent", "query", {"default": 3}),
        parameter("raw", "query", allowReserved=True),
        {"name": "where", "in": "query", "content": {JSON: {"schema": {"type": "object"}}}},
    ]
    api = api_of(server, "GET /a", {"parameters": parameters})
    request = await sent(server, api, on=False, n=5.0, none=None, raw="a/b&c#d", where={"x": [1]})
    assert request.target == "/a?on=false&n=5&raw=a/b%26c%23d&where=%7B%22x%22%3A%5B1%5D%7D"


@pytest.mark.parametrize("value", ["a/b", "a?b=c", "a#b", "a b", "%2F", "é", "//other.test", "a..b", "{x}"])
async def test_a_value_stays_in_its_segment(server, value):
    request = await sent(server, api_of(server, "GET /a/{id}/b", {}), id=value)
    assert [unquote(segment) for segment in request.target.split("/")] == ["", "a", value, "b"]
    assert "?" not in request.target


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "x/../../admin", "..\\admin", "/"])
async def test_a_value_cannot_climb_the_path(server, value):
    result = await use(api_of(server, "DELETE /a/{id}", {}), id=value)
    assert (result.status, server.requests) == ("error", [])


@pytest.mark.parametrize("value", ["all", "7/keys"])
async def test_a_value_cannot_reach_an_excluded_operation(server, value):
    spec = spec_of({"DELETE /users/{id}": {}, "DELETE /users/all": {}, "DELETE /users/{id}/keys": {}})
    result = await use(OpenAPI(spec, base_url=server.url, include="DELETE /users/{id}"), id=value)
    assert "belongs to DELETE /users/" in result.text and not server.requests


async def test_a_value_stays_in_its_header_or_cookie(server):
    api = api_of(server, "GET /a", {"parameters": [parameter("note", "header"), parameter("c", "cookie")]})
    assert "line break" in (await use(api, note="a\r\nX-Admin: 1")).text and not server.requests
    assert (await sent(server, api, c="a; admin=1\n")).headers["Cookie"] == "c=a%3B%20admin=1%0A"


async def test_names_that_clash_get_their_place_in_front(server):
    parameters = [parameter("id", "query"), parameter("id", "path"), parameter("id", "header")]
    api = api_of(server, "PUT /a/{id}", {"parameters": parameters, "requestBody": body(fields(id=STRING, n=INTEGER))})
    request = await sent(server, api, id="p", query_id="q", header_id="h", body_id="b", n=1)
    assert (request.target, request.headers["id"], request.body) == ("/a/p?id=q", "h", b'{"id":"b","n":1}')


async def test_a_body_that_is_no_object_is_one_argument(server):
    api = api_of(server, "POST /a", {"requestBody": body({"type": "array", "items": INTEGER})})
    assert (await sent(server, api, body=[1, 2])).body == b"[1,2]"
    api = api_of(server, "POST /a", {"requestBody": body(fields(name=STRING), "application/xml")})
    request = await sent(server, api, body="<pet/>")
    assert (request.headers["Content-Type"], request.body) == ("application/xml", b"<pet/>")


async def test_an_optional_body_is_left_out_or_whole(server):
    api = api_of(server, "POST /a", {"requestBody": body(fields("a", a=STRING, b=STRING), required=False)})
    request = await sent(server, api)
    assert (request.body, request.headers["Content-Type"]) == (b"", None)
    assert (await use(api, b="x")).status == "error"


@pytest.mark.parametrize("inherited", [False, True])
async def test_a_union_body_is_checked_by_its_discriminator(server, inherited):
    tag = {"discriminator": {"propertyName": "kind"}}
    schemas = {
        "Pet": fields("kind", kind=STRING) | (tag if inherited else {}),
        "Cat": {"allOf": [ref("Pet"), fields("lives", lives=INTEGER)]},
        "Dog": {"allOf": [ref("Pet"), fields("breed", breed=STRING)]},
    }
    union = {"oneOf": [ref("Cat"), ref("Dog")]} | ({} if inherited else tag)
    api = api_of(server, "POST /a", {"requestBody": body(union)}, schemas=schemas)
    assert json.loads((await sent(server, api, kind="Cat", lives=9)).body) == {"kind": "Cat", "lives": 9}
    assert "breed: required" in (await use(api, kind="Dog", lives=9)).text


async def test_a_circular_schema_is_checked_at_any_depth(server):
    node = fields("name", "id", id={"readOnly": True}, name=STRING, children={"type": "array", "items": ref("Node")})
    api = api_of(server, "POST /a", {"requestBody": body(ref("Node"))}, schemas={"Node": node})
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}
    assert json.loads((await sent(server, api, **tree)).body) == tree
    assert "children[0].name: required" in (await use(api, name="a", children=[{}])).text
    assert "id" not in api.tools[0].parameters["properties"]


async def test_a_form_nests_as_stripe_wants(server):
    deep = {"style": "deepObject", "explode": True}
    form = body(fields(name=STRING, tags={}, metadata={}, items={}), FORM, encoding={"metadata": deep, "items": deep})
    api = api_of(server, "POST /a", {"requestBody": form})
    request = await sent(server, api, name="A & é", tags=["x", "y"], metadata={"a": 1}, items=[{"price": {"id": "p"}}])
    assert request.headers["Content-Type"] == FORM
    expected = [("name", "A & é"), ("tags", "x"), ("tags", "y"), ("metadata[a]", "1"), ("items[0][price][id]", "p")]
    assert parse_qsl(request.body.decode()) == expected


async def test_a_multipart_form(server):
    schema = fields(n=INTEGER, tags={}, info={}, ids={}, deep={}, files={"type": "array", "items": FILE})
    encoding = {"ids": {"style": "pipeDelimited"}, "deep": {"style": "deepObject"}}
    api = api_of(server, "POST /a", {"requestBody": body(schema, MULTIPART, encoding=encoding)})
    values = {"n": 1, "tags": ["a", "é"], "info": {"a": 1}, "ids": [1, 2], "deep": {"k": "v"}}
    assert parts(await sent(server, api, **values, files=[PNG_URL, "/etc/passwd"])) == [
        ("n", None, "text/plain", b"1"),
        ("tags", None, "text/plain", b"a"),
        ("tags", None, "text/plain", "é".encode()),
        ("info", None, JSON, b'{"a":1}'),
        ("ids", None, "text/plain", b"1|2"),
        ("deep[k]", None, "text/plain", b"v"),
        ("files", "a.png", "image/png", PNG),
        ("files", "files", "application/octet-stream", b"/etc/passwd"),  # text, never a path
    ]


@pytest.mark.parametrize(("version", "schema"), [("3.0.3", FILE), ("3.1.0", FILE), ("3.1.0", None)])
async def test_a_body_that_is_a_file(server, version, schema):
    api = api_of(server, "PUT /a", {"requestBody": body(schema, "application/octet-stream")}, version)
    request = await sent(server, api, body=PNG_URL)
    assert (request.headers["Content-Type"], request.body) == ("application/octet-stream", PNG)


async def test_a_file_brings_its_own_type_where_the_spec_leaves_it_open(server):
    api = api_of(server, "PUT /a", {"requestBody": body(FILE, "image/*")})
    assert (await sent(server, api, body=PNG_URL)).headers["Content-Type"] == "image/png"


async def test_swagger_bodies(server):
    name = {"name": "name", "in": "formData", "type": "string", "required": True}
    photo = {"name": "photo", "in": "formData", "type": "file"}
    api = api_of(server, "POST /a", {"parameters": [name]}, "2.0")
    assert (await sent(server, api, name="a b")).body == b"name=a%20b"
    api = api_of(server, "POST /a", {"parameters": [name, photo]}, "2.0")
    assert parts(await sent(server, api, name="a", photo=PNG_URL))[1] == ("photo", "a.png", "image/png", PNG)
    api = api_of(server, "POST /a", {"parameters": [parameter("pet", "body", fields(name=STRING))]}, "2.0")
    assert (await sent(server, api, name="a")).body == b'{"name":"a"}'


async def test_a_huge_schema_is_shown_within_the_budget_and_checked_whole(server):
    schemas = {f"S{n}": fields(**{f"f{k}": ref(f"S{n + 1}") for k in range(10)}) for n in range(60)} | {"S60": INTEGER}
    schemas["S3"]["properties"]["count"] = INTEGER
    api = api_of(server, "POST /a", {"requestBody": body(ref("S0"))}, schemas=schemas, max_schema_bytes=2000)
    assert len(json.dumps(api.tools[0].parameters, separators=(",", ":"))) <= 2000
    assert len(api.tools[0].parameters["properties"]) == 10
    assert "f1.f2.f3.count: expected integer" in (await use(api, f1={"f2": {"f3": {"count": "x"}}})).text
    assert (await use(api, f1={"f2": {"f3": {"count": 1}}})).status == "ok"
