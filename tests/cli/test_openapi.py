import json

import pytest

from examples.iced_tea.server import call
from tests.cli.support import assert_one_line, last_said
from tests.openapi.support import Server, spec_of

KEY = "key-0123456789abcdef"


@pytest.fixture
def shop(project):
    with Server() as server:
        spec = spec_of({"GET /pets/{id}": {"operationId": "getPet"}}, servers=[{"url": f"{server.url}/v1"}])
        (project / "shop.json").write_text(json.dumps(spec))
        yield server


def test_a_spec_is_a_set_of_tools(cli, model, shop):
    model.replies += [call("getPet", id="7"), "Done."]
    assert cli("run", "go", "--openapi", "shop.json").stdout == "Done.\n"
    assert [request.target for request in shop.requests] == ["/v1/pets/7"] and last_said(model) == '{"ok": true}'
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["getPet"]


def test_a_thread_keeps_its_api_but_not_the_credentials(cli, model, shop, project, tmp_path):
    header = "--header", f"X-Key: {KEY}"
    assert_one_line(cli("run", "go", "--openapi", "shop.json", *header), 2, "--base-url")
    model.replies += ["Hello.", call("getPet", id="7"), "Done."]
    cli("run", "hi", "--openapi", "shop.json", "--base-url", f"{shop.url}/v2", *header, "--thread", "t")
    assert_one_line(cli("run", "go", "--thread", "t"), 2, "Pass --header again for X-Key")
    assert cli("run", "go", "--thread", "t", *header).stdout == "Done.\n"
    assert [(request.target, request.headers["X-Key"]) for request in shop.requests] == [("/v2/pets/7", KEY)]
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    (project / "shop.json").write_text("{}")
    assert_one_line(cli("run", "go", "--thread", "t", *header), 2, "shop.json has changed")
