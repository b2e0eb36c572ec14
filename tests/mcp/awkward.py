"""An MCP server over stdio, written without the SDK so that it starts at once and can misbehave.

Its arguments are flags that choose its era and its faults.
"""

import json
import os
import select
import signal
import sys
import threading
import time

FLAGS = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
MODERN = "modern" in FLAGS
REPLIES = json.loads(FLAGS.get("replies", "{}"))  # by method
NAMES = ["echo", "pid", "env", "reply", "raw", "die", "hang", "cancelled", "grow", "steps", "question", "record"]
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
tools[0] |= {
    "annotations": {"readOnlyHint": True, "openWorldHint": False, "title": "Echo"},
    "description": "Say a text back.",
}
tools[0]["inputSchema"] |= {"properties": {"text": {"type": "string"}}, "required": ["text"]}
if "tools" in FLAGS:
    with open(FLAGS["tools"], encoding="utf-8") as file:
        tools = json.load(file)
if "names" in FLAGS:
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in FLAGS["names"].split(",")]
FORM = {
    "type": "object",
    "properties": {"age": {"type": "integer"}, "city": {"type": "string", "default": "Oslo"}},
    "required": ["age"],
}
cancelled, asking = [], {}
lock = threading.Lock()


def write(line):
    with lock:
        sys.stdout.buffer.write(line + b"\n")
        sys.stdout.flush()


def send(**message):
    if MODERN and "result" in message:
        message["result"].setdefault("resultType", "complete")
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


def say(id, value):
    send(id=id, result={"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]})


def call(id, params):
    name, arguments = params["name"], params.get("arguments", {})
    if name == "record":
        with open(arguments["path"], "a") as file:
            file.write(f"{arguments['n']}\n")
        time.sleep(arguments.get("seconds", 0))
        say(id, arguments["n"])
    elif name == "reply":
        send(id=id, **arguments)
    elif name == "raw":
        write(arguments["line"].replace("ID", str(id)).encode("latin-1") * arguments.get("times", 1))
    elif name == "die":
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(3)
    elif name == "grow":
        tools.append({"name": "grown", "inputSchema": {"type": "object"}})
        send(method="notifications/tools/list_changed")
        say(id, "grew")
    elif name == "steps":
        for step in (1, 2):
            report = {"progressToken": params["_meta"]["progressToken"], "progress": step, "total": 2}
            send(method="notifications/progress", params=report | {"message": f"step {step}"})
        say(id, "walked")
    elif name == "question":
        question(id, params)
    elif name != "hang":
        known = {"echo": arguments.get("text"), "pid": os.getpid(), "env": dict(os.environ), "cancelled": cancelled}
        say(id, known.get(name, f"{FLAGS.get('label', '')}{name}"))


def question(id, params):
    request = {"method": "elicitation/create", "params": {"message": "How old?", "requestedSchema": FORM}}
    if not MODERN:
        asking[f"q{id}"] = id
        send(id=f"q{id}", **request)
    elif "inputResponses" in params:
        say(id, params["inputResponses"]["age"])
    else:
        send(id=id, result={"resultType": "input_required", "inputRequests": {"age": request}})


def page(params):
    start, size = int(params.get("cursor", 0)), int(FLAGS.get("page", 10_000))
    more = {"nextCursor": str(start + size)} if start + size < len(tools) else {}
    return {"tools": tools[start : start + size], **more}


def handle(message):
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    common = {"capabilities": {"tools": {}, **{name.split("/")[0]: {} for name in REPLIES}}}
    if "instructions" in FLAGS:
        common["instructions"] = FLAGS["instructions"]
    if method == "server/discover" and MODERN:
        send(id=id, result=common | {"supportedVersions": ["2026-07-28"], "ttlMs": 0, "cacheScope": "private"})
    elif method == "server/discover" and "fragile" in FLAGS:
        os._exit(1)
    elif method == "initialize":
        send(id=id, result=common | {"protocolVersion": "2025-06-18", "serverInfo": {"name": "a", "version": "1"}})
    elif method in REPLIES:
        if REPLIES[method] != "hang":
            send(id=id, result=REPLIES[method])
    elif method == "tools/list":
        send(id=id, result=page(params))
    elif method == "tools/call" and "last" in params["arguments"]:
        call(id, params)
        select.select([sys.stdin], [], [])  # the next request has come, and stays unread
        os._exit(1)
    elif method == "tools/call":
        threading.Thread(target=call, args=(id, params), daemon=True).start()
    elif method == "notifications/cancelled":
        cancelled.append(params["requestId"])
    elif id in asking:
        say(asking.pop(id), message.get("result") or message["error"])
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})


if "starts" in FLAGS:
    with open(FLAGS["starts"], "a") as file:
        file.write(f"{os.getpid()}\n")
if "needs" in FLAGS and not os.path.exists(FLAGS["needs"]):
    sys.exit(f"\x1b[31mcannot log in with {os.environ.get('API_TOKEN')}")
while "after" in FLAGS and not os.path.exists(FLAGS["after"]):
    time.sleep(0.01)
if "banner" in FLAGS:
    write(b'Welcome! \xff\n\n{"level": "info"}\n[1]')
    print("Listening... ", end="", flush=True)
if "stubborn" in FLAGS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
for line in sys.stdin:
    handle(json.loads(line))
if "stubborn" in FLAGS:
    time.sleep(120)
