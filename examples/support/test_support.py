"""All but the model is real. Each `visit` is a newly started server, on the same files."""

import json

import pytest
from fastapi.testclient import TestClient
from support import Shop, create_app

from ferrule.testing import ScriptedModel, call


@pytest.fixture
def shop(tmp_path):
    shop = Shop(tmp_path / "shop.db")
    for name in ("ann", "bo", "staff"):
        shop.add_user(name, f"{name}'s password", is_staff=name == "staff")
    shop.query("INSERT INTO orders VALUES ('A-17', 'ann', 'Teapot', 2400, 0)")
    return shop


def visit(shop, name, model):
    client = TestClient(create_app(shop.path.parent, model))
    client.post("/sign-in", json={"name": name, "password": f"{name}'s password"})
    return client


def run(client, text, **fields):
    body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": text}], **fields}
    lines = client.post("/chat/ag-ui", json=body).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


def approval_of(events):
    [interrupt] = events[-1]["outcome"]["interrupts"]
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]


def refunded(shop):
    return [order["id"] for order in shop.query("SELECT id FROM orders WHERE refunded")]


def test_a_stranger_cannot_chat(shop):
    with visit(shop, "nobody", ScriptedModel()) as client:
        assert client.post("/sign-in", json={"name": "ann", "password": "guess"}).status_code == 401
        assert client.get("/chat/threads").status_code == 401


def test_a_refund_is_approved_after_a_restart_and_only_by_its_owner(shop):
    with visit(shop, "ann", ScriptedModel(call("my_orders"), call("refund", order="A-17"))) as ann:
        approval = approval_of(run(ann, "My teapot is broken."))
    with visit(shop, "bo", ScriptedModel()) as bo:
        assert run(bo, "", messages=[], resume=approval)[-1]["type"] == "RUN_ERROR"
    assert refunded(shop) == []

    model = ScriptedModel("You get $24.00 back.")
    with visit(shop, "ann", model) as ann:
        for _ in range(2):
            assert run(ann, "My teapot is broken.", resume=approval)[-1]["outcome"] == {"type": "success"}
    assert refunded(shop) == ["A-17"]
    assert [request.messages[-1].text for request in model.requests] == ["Refunded $24.00."]


def test_nobody_refunds_another_customers_order(shop):
    with visit(shop, "bo", ScriptedModel(call("refund", order="A-17"), "I cannot find it.")) as bo:
        events = run(bo, "Refund A-17.", resume=approval_of(run(bo, "Refund A-17.")))
    assert "There is no order A-17 to refund." in str(events)
    assert refunded(shop) == []


@pytest.mark.parametrize("name", ["ann", "staff"])
def test_only_staff_see_all_refunds(shop, name):
    model = ScriptedModel("Hello.")
    with visit(shop, name, model) as client:
        run(client, "Hello.")
    assert ("all_refunds" in [tool.name for tool in model.requests[0].tools]) == (name == "staff")
