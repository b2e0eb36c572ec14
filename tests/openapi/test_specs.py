"""Reading specs as people write them, and saying where a bad one is wrong."""

import json

import pytest

from ferrule.errors import ConfigError
from ferrule.openapi import OpenAPI
from tests.openapi.support import INTEGER, STRING, api_of, body, fields, parameter, ref, sent, spec_of, use

YAML = """\
openapi: 3.0.3
info: {title: Café, version: 2027-01-02}
x-shared: &query {in: query, required: yes}
paths:
  /a:
    get:
      parameters:
        - {<<: *query, name: on, schema: {type: string, enum: [NO, 1.10, 12:30, 010, 2027-01-02, true]}}
        - {name: n, in: query, schema: {type: number, minimum: .5, maximum: 1e3}}
      responses:
        200: {description: ok}
"""


@pytest.fixture
def load(tmp_path, server):
    def from_file(content):
        (tmp_path / "spec").write_bytes(content.encode() if isinstance(content, str) else content)
        return OpenAPI(tmp_path / "spec", base_url=server.url)

    return from_file


@pytest.mark.parametrize("text", [YAML, "\ufeff" + YAML.replace("\n", "\r\n"), f"---\n{YAML}...\n"])
def test_yaml_keeps_text_as_text(load, text):
    schema = load(text).tools[0].parameters
    assert schema["required"] == ["on"]
    assert schema["properties"] == {
        "on": {"type": "string", "enum": ["NO", "1.10", "12:30", "010", "2027-01-02", "true"]},
        "n": {"type": "number", "minimum": 0.5, "maximum": 1000},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", 'no field "openapi" or "swagger"'),
        ('{"openapi": "3.0.0",\n"paths": {,}}', "spec, line 2"),
        ("openapi: 3.0.0\npaths:\n\t/a: {}", r"spec, line 3: '\\t/a: {}' is neither"),
        ("```yaml\nopenapi: 3.0.0\n```", "line 1: '```yaml' is neither"),
        ("openapi: [3.0.0\n", "spec, line 2"),
        ("openapi: 3.0.0\npaths: {}\npaths: {/a: {}}", "line 3: 'paths' is given twice"),
        ('{"openapi": "4.0"}', "the version is '4.0'"),
        ('{"openapi": "3.0.0", "paths": []}', "paths: this must be a mapping, not a list"),
        (YAML.encode("utf-16"), "not UTF-8"),
        (YAML.encode("latin-1"), "not UTF-8"),
        ("a: " + "[" * 300, "nested too deeply"),
        ('{"a": ' + "[" * 100_000, "spec: maximum recursion"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "too many values"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_spec_is_refused_with_the_place(load, content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        ({"parameters": [{"in": "query"}]}, 'paths./bad.post.parameters.0: a parameter needs "name"'),
        ({"parameters": [parameter("a", "query", style="odd")]}, "parameters.0: the style must be"),
        ({"parameters": {}}, "parameters: this must be a list"),
        ({"requestBody": body(ref("Missing"))}, "leads nowhere"),
        ({"requestBody": body({"$ref": "other.yaml#/Pet"})}, "Other files are not fetched"),
        ({"requestBody": {"$ref": "#/paths/~1bad/post/requestBody"}}, "round in a circle"),
        ({"requestbody": body(STRING)}, "must be spelled requestBody"),
        ({"parameters": [{"name": "a", "in": "query", "Required": True}]}, "must be spelled required"),
        ("text", "must be a mapping"),
    ],
)
def test_a_bad_operation_is_left_out_with_a_warning(server, caplog, operation, message):
    api = OpenAPI(spec_of({"GET /good": {}, "POST /bad": operation}), base_url=server.url)
    assert [tool.name for tool in api.tools] == ["get_good"]
    assert message in api.left_out["POST /bad"] and "POST /bad is left out" in caplog.text


def test_a_misspelt_method_is_reported(server):
    assert list(OpenAPI(spec_of({"GET /a": {}, "PSOT /a": {}}), base_url=server.url).left_out) == ["PSOT /a"]


def test_an_outside_reference_is_not_fetched(server):
    server.answers(200, spec_of({"POST /a": {"requestBody": body({"$ref": f"{server.url}/pet.json"})}}))
    with pytest.raises(ConfigError, match="not fetched"):
        OpenAPI(f"{server.url}/spec")
    assert [request.target for request in server.requests] == ["/spec"]


def test_a_repeated_name_does_not_depend_on_order(server):
    routes = {"GET /a": {"operationId": "x"}, "GET /b": {"operationId": "x"}, "GET /c-d": {}, "GET /c/d": {}}
    first, second = (
        {tool.name: tool.route for tool in OpenAPI(spec_of(dict(order)), base_url=server.url).tools}
        for order in (routes.items(), reversed(routes.items()))
    )
    assert first == second and len(first) == 4


async def test_servers(server):
    variables = {"port": {"default": server.server_port}, "v": {"default": "v2"}}
    spec = spec_of({"GET /a": {}}, servers=[{"url": "http://127.0.0.1:{port}/{v}/", "variables": variables}])
    assert (await sent(server, OpenAPI(spec))).target == "/v2/a"
    assert (await sent(server, OpenAPI(spec, base_url=f"{server.url}/v3/"))).target == "/v3/a"
    spec = spec_of({"GET /a": {}}, "2.0", host=f"127.0.0.1:{server.server_port}", basePath="/v1", schemes=["http"])
    assert (await sent(server, OpenAPI(spec))).target == "/v1/a"
    server.answers(200, spec_of({"GET /a": {}}, servers=[{"url": "/api"}]))
    assert (await sent(server, OpenAPI(f"{server.url}/docs/spec.json"))).target == "/api/a"
    for servers in [], [{"url": "http://127.0.0.1:port"}], [{"url": "http://{host}"}]:
        assert "no base_url" in (await use(OpenAPI(spec_of({"GET /a": {}}, servers=servers)))).text


def test_a_fault_that_operations_repeat_is_reported_at_each_place(server):
    bad = {"parameters": [parameter("a", "query", ref("Missing"))]}
    api = OpenAPI(spec_of({"GET /a": bad, "GET /b": bad, "GET /c": {}}), base_url=server.url)
    assert [fault.split(".")[1] for fault in api.left_out.values()] == ["/a", "/b"]


@pytest.mark.parametrize(
    ("original", "converted"),
    [
        ({"type": "string", "enum": ["a"], "nullable": True}, {"type": ["string", "null"], "enum": ["a", None]}),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"type": "integer", "enum": ["1"], "xml": {}, "x-a": 1}, {"type": "integer", "enum": [1]}),
        ({"pattern": r"^{\p{L}{2,}}$"}, {"pattern": r"^\{\p{L}{2,}\}$"}),
        ({"minimum": "1.5", "maxLength": 20.0, "maxItems": "3"}, {"minimum": 1.5, "maxLength": 20, "maxItems": 3}),
        ({"properties": {"b": {"type": "Long", "required": True}}}, {"properties": {"b": INTEGER}, "required": ["b"]}),
        ({"pattern": "(", "required": True}, {}),
    ],
)
def test_schemas_become_json_schema(server, original, converted):
    api = api_of(server, "GET /a", {"parameters": [parameter("a", "query", original)]})
    assert api.tools[0].parameters["properties"]["a"] == converted


@pytest.mark.parametrize(
    ("schema", "message"), [({"maximum": "n/a"}, "maximum must be a number"), ({"Enum": [1]}, "must be spelled enum")]
)
def test_a_rule_that_cannot_be_read_is_ignored_with_a_warning(server, caplog, schema, message):
    assert api_of(server, "GET /a", {"parameters": [parameter("a", "query", schema)]}).tools
    assert message in caplog.text and "paths./a.get.parameters.0.schema" in caplog.text


def test_response_schemas(server):
    def output(responses, version="3.0.3"):
        pet = fields("id", "pin", id=INTEGER | {"readOnly": True}, pin=STRING | {"writeOnly": True})
        return api_of(server, "GET /a", {"responses": responses}, version, {"Pet": pet}).tools[0].returns

    pets = {"type": "array", "items": {"$ref": "#/$defs/Pet"}, "$defs": {"Pet": fields("id", id=INTEGER)}}
    assert output({"200": body({"type": "array", "items": ref("Pet")}), "404": body(STRING)}) == pets
    assert output({"200": {"schema": {"type": "array", "items": ref("Pet")}}}, "2.0") == pets
    assert output({"200": body(INTEGER), "204": {}}) == {"anyOf": [INTEGER, STRING]}
    assert output({"204": {}}) is output({"200": body(ref("Missing"))}) is None


def test_json_is_read_whatever_the_file_is_called(load):
    text = json.dumps(spec_of({"GET /é": {}}), indent="\t", ensure_ascii=False)
    assert [tool.route for tool in load(f"\ufeff\r\n{text}").tools] == ["GET /é"]
