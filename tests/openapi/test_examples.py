"""Public example specs: all their operations load, and openapi-core accepts the requests that they make."""

import json
from random import Random
from urllib.parse import unquote

import jsonschema_rs
import pytest
from jsonschema_path import SchemaPath
from openapi_core import V30RequestValidator, V31RequestValidator
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from werkzeug.test import EnvironBuilder

from ferrule.openapi import OpenAPI
from ferrule.tools.toolset import matches
from tests.openapi.samples import FORMATS, sample
from tests.openapi.support import use
from tests.support import shared

FOLDER = shared("tool-sources/openapi")
FILES = sorted(path.name for path in FOLDER.glob("*.json"))
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
REQUESTS, TRIES = 3, 40  # for each operation
# openapi-core does not read Swagger, so these are judged by the same API's later spec.
TWINS = {"2.0-petstore.json": "3.0-petstore.json", "2.0-petstore-expanded.json": "3.0-petstore-expanded.json"}
# openapi-core checks the defaults that it fills in, and some specs have wrong ones.
IGNORED = ("servers", "security", "default")
NOT_JUDGED = [  # as patterns of a file and a route
    # openapi-core leaves these bodies' values as bytes or text, and then refuses their type. See test_requests.py.
    *("*-parameters-style.json * /anything/form-data/*", "*-schema-encoding-style.json PUT /form/primitive"),
    *("3.0-file-uploads.json POST */multipart-formdata", "3.1-petstore.json POST */uploadImage"),
    # It does not know these two forms of discriminator, or the dialect that one schema names.
    *("* PATCH /embedded-discriminator", "* PATCH /mapping-of-schema-names", "3.1-* GET /anything/numbers"),
    "3.0-circular-paths.json PUT /anything",  # an object inside an object in a header, which no style defines
    *("* POST /anything/one-of-object*", "* POST /one-of-complex"),  # what fits one branch of the oneOf fits another
]


def read(name):
    return json.loads((FOLDER / name).read_bytes())


@pytest.mark.parametrize("name", FILES)
def test_every_operation_loads(name, server):
    paths = read(name).get("paths", {})
    api = OpenAPI(FOLDER / name, base_url=server.url)
    routes = [f"{method.upper()} {path}" for path, item in paths.items() for method in item if method in METHODS]
    assert [tool.route for tool in api.tools] == routes
    for tool in api.tools:
        for schema in tool.parameters, tool.returns or {}:
            jsonschema_rs.Draft202012Validator(schema, offline=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning:openapi_core")
@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("3") or name in TWINS])
async def test_openapi_core_accepts_the_requests(name, server):
    api = OpenAPI(FOLDER / name, base_url=server.url, headers={"Authorization": "Bearer x", "api_key": "x"})
    spec = without(read(TWINS.get(name, name)), *IGNORED, *(["readOnly"] if name in TWINS else []))
    for tool in api.tools:
        is_judged = not matches(f"{name} {tool.route}", NOT_JUDGED)
        validator, random = jsonschema_rs.Draft202012Validator(tool.parameters), Random(0)
        samples = (sample(tool.parameters, tool.parameters, random) for _ in range(TRIES))
        fitting = list(filter(validator.is_valid, samples))[:REQUESTS]
        assert fitting or not is_judged, tool.route
        for arguments in fitting:
            result = await use(api, tool.name, **arguments)
            assert result.status == "ok", result.text
            if is_judged:
                assert judge(spec, tool.route, server.url, server.requests[-1]) == "", tool.route


def without(node, *keys):
    if isinstance(node, list):
        return [without(each, *keys) for each in node]
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("format"), str) and node["format"] not in (*FORMATS, "binary"):  # no sample has it
        node = node | {"format": "other"}
    return {key: without(value, *keys) for key, value in node.items() if key not in keys}


def judge(spec, route, base_url, received):
    """Why openapi-core refuses the request as one of this operation, if it does."""
    method, path = route.split()
    item, template = spec["paths"][path], path.partition("#")[0]
    spec = spec | {"servers": [{"url": base_url}], "paths": spec["paths"] | {template: item}}
    validator = V30RequestValidator if spec["openapi"].startswith("3.0") else V31RequestValidator
    target, _, query = received.target.partition("?")
    builder = EnvironBuilder(target, base_url, query, method, data=received.body, headers=received.headers.items())
    request = WerkzeugOpenAPIRequest(builder.get_request())
    segments = dict(zip(template.split("/"), unquote(target).split("/"), strict=True))
    for each in item[method.lower()].get("parameters", ()):  # it finds these two styles only under a marked name
        if mark := {"matrix": ";", "label": "."}.get(each.get("style")):
            request.parameters.path[mark + each["name"] + "*" * each["explode"]] = segments[f"{{{each['name']}}}"]
    faults = validator(SchemaPath.from_dict(spec)).iter_errors(request)
    return "; ".join(f"{fault!r} {fault.__cause__!r}" for fault in faults)
