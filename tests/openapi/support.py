"""A server on loopback that records requests, and short ways to write a spec and to call it."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ferrule import Agent
from ferrule.openapi import OpenAPI
from ferrule.testing import ScriptedModel, call
from tests.support import results

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Received(self.command, self.requestline.split()[1], self.headers, content)
        self.server.requests.append(request)
        if not (answer := self.server.answer(request)):
            return
        status, headers, content = answer
        if not isinstance(content, bytes):
            headers, content = {"Content-Type": JSON} | headers, json.dumps(content).encode()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = do_PATCH = do_HEAD = do_OPTIONS = do_TRACE = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer` gives the status, headers and body for a request, or `None` to drop the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self.answers(200, {"ok": True})

    def answers(self, status, content=b"", headers=None):
        self.answer = lambda request: (status, headers or {}, content)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.002], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def spec_of(routes, version="3.0.3", **top):
    """`routes` has each operation under a key such as "GET /pets"."""
    paths = {}
    for route, operation in routes.items():
        method, path = route.split()
        paths.setdefault(path, {})[method.lower()] = operation
    return {"swagger" if version == "2.0" else "openapi": version, "info": {"title": "Shop"}, "paths": paths, **top}


def parameter(name, location, schema=STRING, **more):
    return {"name": name, "in": location, "schema": schema, **more}


def body(schema, media_type=JSON, required=True, **more):
    return {"required": required, "content": {media_type: {"schema": schema, **more}}}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def api_of(server, route, operation, version="3.0.3", schemas=None, **options):
    """An API with one operation."""
    spec = spec_of({route: operation}, version, components={"schemas": schemas or {}})
    return OpenAPI(spec, base_url=server.url, **options)


def agent_of(api, *script, **settings):
    return Agent("test", config=ScriptedModel(*script, then="done"), tools=[api], **settings)


async def use(api, name=None, /, **arguments):
    """What a model gets for one call, by default of the first operation."""
    reply = await agent_of(api, call(name or api.tools[0].name, **arguments)).ask("go")
    return results(reply)[0]


async def sent(server, api, /, **arguments):
    """The request that one call makes."""
    result = await use(api, **arguments)
    assert result.status == "ok", result.text
    return server.requests[-1]
