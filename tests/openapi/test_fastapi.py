"""A real FastAPI service, driven from the spec that it serves."""

import json
import socket
import threading
from typing import Annotated, Literal

import pytest
import uvicorn
from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

from ferrule.openapi import OpenAPI
from ferrule.testing import call
from tests.openapi.support import agent_of
from tests.support import results

pytestmark = pytest.mark.slow


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Cash(BaseModel):
    kind: Literal["cash"]


class Item(BaseModel):
    name: str
    price: float | None = Field(None, gt=0)
    parts: list["Item"] = []


app = FastAPI(title="Shop", generate_unique_id_function=lambda route: route.name)
items = {}


@app.put("/items/{name}")
def put_item(name: str, item: Item, user: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]) -> Item:
    items[user, name] = item
    return item


@app.get("/items/{name}")
def get_item(name: str, user: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]) -> Item:
    if (user, name) not in items:
        raise HTTPException(404, "No such item")
    return items[user, name]


@app.get("/search")
def search(
    tags: Annotated[list[str] | None, Query()] = None,
    cheap: bool = True,
    x_trace: Annotated[int, Header()] = 0,
    theme: Annotated[str, Cookie()] = "",
):
    return [tags, cheap, x_trace, theme]


@app.post("/pay")
def pay(payment: Annotated[Card | Cash, Field(discriminator="kind")]):
    return type(payment).__name__


@app.post("/rename")
def rename(item: Item | None = None):
    return item.name if item else "unnamed"


@app.post("/notes")
def note(text: Annotated[str, Form()], stars: Annotated[list[int], Form()]):
    return [text, stars]


@app.post("/photos")
def upload(title: Annotated[str, Form()], photos: list[UploadFile], cover: UploadFile | None = None):
    return [title, *([each.filename, each.file.read().hex()] for each in (*photos, cover))]


@pytest.fixture(scope="module")
def api():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/openapi.json"
            yield OpenAPI(url, headers=lambda context: {"X-Key": context.deps})
        finally:
            server.should_exit = True
            thread.join()


async def answers(api, user, *calls):
    return [result.text for result in results(await agent_of(api, *calls).ask("go", deps=user))]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (call("search"), [None, True, 0, ""]),
        (
            call("search", tags=["a,b", "é"], cheap=False, theme="dark", **{"x-trace": 7}),
            [["a,b", "é"], False, 7, "dark"],
        ),
        (call("pay", kind="card", number="4242"), "Card"),
        (call("pay", kind="cash"), "Cash"),
        (call("rename", name="x"), "x"),
        (call("rename"), "unnamed"),
        (call("note", text="a & b+c", stars=[1, 2]), ["a & b+c", [1, 2]]),
        (
            call("upload", title="é", photos=["data:image/png;name=a.png;base64,AP8="], cover="hi"),
            ["é", ["a.png", "00ff"], ["cover", "6869"]],
        ),
    ],
)
async def test_the_service_gets_what_the_model_meant(api, made, expected):
    [text] = await answers(api, "ada", made)
    assert (text if isinstance(expected, str) else json.loads(text)) == expected


async def test_two_users(api):
    put = call("put_item", name="my bike", body_name="Bike", parts=[{"name": "wheel", "price": 2.5}])
    _, item = await answers(api, "ada", put, call("get_item", name="my bike"))
    assert json.loads(item) == {"name": "Bike", "price": None, "parts": [{"name": "wheel", "price": 2.5, "parts": []}]}
    [missing] = await answers(api, "bob", call("get_item", name="my bike"))
    assert "HTTP 404" in missing and "No such item" in missing
