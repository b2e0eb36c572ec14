"""Stateless scripted OpenAI Chat Completions server on 127.0.0.1.  Usage: server.py PORT [CERT]  (TLS on PORT+1)

The user prompt is the script, e.g. `steps=20 width=1 tools=5 size=2048 chunks=2000 pace=0`:
steps  model requests in the run (the last one answers in text)   width  tool calls per step
tools  tools that every request must offer                        size   characters per tool result
chunks text pieces in the answer                                  pace   ms between SSE events
Every request must carry every earlier call and result with the right id and value, or gets a 400.
GET returns the counters and resets them.
"""

import asyncio
import re
import ssl
import sys
from collections import Counter
from functools import lru_cache

import msgspec
import script
import uvloop
from msgspec.json import encode

DEFAULTS = {"steps": 1, "width": 1, "tools": 1, "size": 0, "chunks": 1, "pace": 0}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
stats = Counter()


class Named(msgspec.Struct):
    name: str


class Call(msgspec.Struct):
    function: Named
    id: str = ""


class Message(msgspec.Struct):
    role: str
    content: str | list[dict] | None = None
    tool_call_id: str | None = None
    tool_calls: list[Call] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part["text"] for part in self.content)
        return self.content or ""


class Request(msgspec.Struct):
    model: str
    messages: list[Message]
    tools: list[Call] = []
    stream: bool = False


def tool_call(call_id: str, name: str, **args) -> dict:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": encode(args).decode()}}


@lru_cache(4096)
def nth(n: int, tools: int, size: int) -> tuple[dict, str]:
    """The n-th call of a run and the result it must produce."""
    args = {"key": f"k{n}", "n": n, "size": size, "upper": True}
    return tool_call(f"call_{n:04}", f"lookup_{n % tools}", **args), script.value(n % tools, **args)


def decide(request: Request) -> tuple[list[str], list[dict], int]:
    """Check the history; return (text pieces, tool calls, pace)."""
    prompt = next(m.text for m in request.messages if m.role == "user")
    plan = DEFAULTS | {k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", prompt)}
    offered = {tool.function.name for tool in request.tools}
    if not all(f"lookup_{i}" in offered for i in range(plan["tools"])):
        raise ValueError("tools are missing from the request")

    flat = "final_answer" in offered  # smolagents sends its history as prose and must end with this tool
    if flat:
        history = [m.text for m in request.messages if m.role != "system"]
        ids = [i for t in history for i in re.findall(r"'id': '(call_\d+)'", t)]
        results = dict(zip(ids, (v for t in history for v in re.findall(r"<\d+:K\d+:\d+>x*", t)), strict=True))
    else:
        ids = [call.id for m in request.messages for call in m.tool_calls or ()]
        results = {m.tool_call_id: m.text for m in request.messages if m.role == "tool"}
    done = len(ids)
    if done != len(results) or done % plan["width"]:
        raise ValueError(f"{done} calls but {len(results)} results")
    for n in range(done):
        call, expected = nth(n, plan["tools"], plan["size"])
        if ids[n] != call["id"] or results.get(ids[n]) != expected:
            raise ValueError(f"wrong result for {call['id']}: {results.get(call['id'])!r:.200}")

    if done < (plan["steps"] - 1) * plan["width"]:
        return [], [nth(done + i, plan["tools"], plan["size"])[0] for i in range(plan["width"])], 0
    pieces = script.text(plan["chunks"])
    return pieces, [tool_call("end", "final_answer", answer="".join(pieces))] if flat else [], plan["pace"]


def send_json(writer, body: dict, status: bytes = b"200 OK") -> None:
    data = encode(body)
    writer.write(
        b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(data), data)
    )


async def complete(writer, request: Request) -> None:
    pieces, calls, pace = decide(request)
    finish = "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{stats['requests']}", "created": 1700000000, "model": request.model}
    if not request.stream:
        message = {"role": "assistant", "content": "".join(pieces) or None} | ({"tool_calls": calls} if calls else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return send_json(writer, head | {"object": "chat.completion", "choices": [choice], "usage": USAGE})

    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": p} for p in pieces)]
    deltas += [{"tool_calls": [call | {"index": i}]} for i, call in enumerate(calls)]
    events = [head | {"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    events += [
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        head | {"choices": [], "usage": USAGE},
    ]
    frames = [b"%x\r\ndata: %b\n\n\r\n" % (len(e) + 8, e) for e in [*map(encode, events), b"[DONE]"]]
    frames[-1] += b"0\r\n\r\n"
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    for frame in frames if pace else [b"".join(frames)]:
        writer.write(frame)
        await writer.drain()
        await asyncio.sleep(pace / 1000)


async def serve(reader, writer) -> None:
    stats["connections"] += 1
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            if head.startswith(b"GET"):
                stats["connections"] -= 1
                send_json(writer, dict(stats))
                stats.clear()
                continue
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            stats.update(requests=1, request_bytes=len(head) + len(body))
            try:
                await complete(writer, msgspec.json.decode(body, type=Request))
            except ValueError as error:
                stats["rejected"] += 1
                send_json(writer, {"error": {"message": str(error)}}, b"400 Bad Request")
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def main(port: int, certificate: list[str]) -> None:
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*certificate)
        await asyncio.start_server(serve, "127.0.0.1", port + 1, backlog=1024, limit=1 << 22, ssl=tls)
    server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=1024, limit=1 << 22)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2:]))
