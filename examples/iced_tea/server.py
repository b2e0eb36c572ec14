"""A model server that follows a script, in OpenAI's streamed Chat format."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def call(name, /, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


class ScriptedServer(ThreadingHTTPServer):
    """Gives its replies in order, and keeps each request's body in `requests`.

    A reply is text, a `call(…)`, an iterable of those, or a function from the request's messages to one of them.
    """

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = list(replies)
        self.requests = []
        self.variables = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.server_port}/v1",
            "OPENAI_API_KEY": "none",
            "FERRULE_MODEL": "openai:scripted",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # the user pressed Ctrl-C
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(request := json.loads(body))
        if not self.server.replies:
            return self.send_error(400, "The script has run out")
        reply = self.server.replies.pop(0)
        reply = reply(request["messages"]) if callable(reply) else reply
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        calls = written = 0
        for part in [reply] if isinstance(reply, str | dict) else reply:
            if isinstance(part, str):
                self._send({"content": part})
            else:
                self._send(
                    {"tool_calls": [{"index": calls, "id": f"call_{len(self.server.requests)}_{calls}", **part}]}
                )
                calls += 1
            written += len(json.dumps(part))
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": written // 4}
        self._send({}, "tool_calls" if calls else "stop", usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, delta, finish=None, usage=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": usage}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *_):
        pass
