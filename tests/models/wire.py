"""What each API answers, for the scripted server."""

import json
import struct
from base64 import b64encode
from hashlib import sha256
from zlib import crc32

OUTPUT_TOKENS = 5
SIGNATURE = b64encode(b"signed by the server").decode()


def whole(api, say, request, tokens):
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api](
        say, request, tokens
    )


def events(api, say, request, tokens):
    split = {"chat": _chat_events, "responses": responses_events, "anthropic": _anthropic_events}
    return list(split.get(api, _gemini_events)(whole(api, say, request, tokens)))


def ending_at(api, events):
    """Where the events that close a stream begin."""
    return len(events) - {"chat": 3, "responses": 1, "anthropic": 2, "gemini": 1}[api]


def framed(events, ascii=False):
    lines = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        lines.append(f"{name}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=ascii)}\n\n")
    return "".join(lines).encode(errors="surrogatepass")


def aws_frame(event):
    """An event as Bedrock streams it. One with an `exception` is a failure."""
    if "exception" in event:
        headers, payload = {":message-type": "exception", ":exception-type": event["exception"]}, event
    else:
        headers = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
        payload = {"bytes": b64encode(json.dumps(event).encode()).decode()}
    head = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame += struct.pack(">I", crc32(frame)) + head + body
    return frame + struct.pack(">I", crc32(frame))


def error(api, status, message):
    if api == "gemini":
        return {"error": {"code": status, "message": message}}
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return {"type": "error", "error": {"type": kind, "message": message}}


def overflow(api, tokens, window):
    said = {
        "anthropic": f"prompt is too long: {tokens} tokens > {window} maximum",
        "gemini": f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    }
    return error(api, 400, said.get(api, f"This model's maximum context length is {window} tokens. You sent {tokens}."))


def prefix_signature(request, messages):
    """As on the newest Claude models, thinking is signed together with all that came before it."""
    before = [request.get("system"), request.get("tools"), messages]
    return sha256(json.dumps(before).replace(', "cache_control": {"type": "ephemeral"}', "").encode()).hexdigest()


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def _chat(say, request, tokens):
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": _text(a)}} for n, a, id in say.calls]
    message = {"role": "assistant", "content": say.text or None}
    message |= ({"tool_calls": calls} if calls else {}) | ({"reasoning_content": say.thinking} if say.thinking else {})
    reason = {"cut": "length", "refused": "content_filter"}.get(say.stop, "tool_calls" if calls else "stop")
    usage = {"prompt_tokens": tokens, "completion_tokens": OUTPUT_TOKENS}
    return {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}


def _chat_events(response):
    choice = response["choices"][0]
    deltas = [{"role": "assistant"}]
    for field in ("reasoning_content", "content"):
        deltas += [{field: piece} for piece in _halves(choice["message"].get(field) or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        pieces = _halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {"choices": [], "usage": response["usage"]}
    yield "[DONE]"


def _responses(say, request, tokens):
    output = []
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        output.append({"type": "reasoning", "id": f"rs_{tokens}", "summary": summary, "encrypted_content": SIGNATURE})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        message = {"type": "message", "id": f"msg_{tokens}", "role": "assistant", "status": "completed"}
        output.append(message | {"content": content, "phase": "commentary" if say.calls else "final_answer"})
    for name, arguments, id in say.calls:
        call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": _text(arguments)}
        output.append(call | {"status": "completed"})
    reason = {"cut": "max_output_tokens", "refused": "content_filter"}.get(say.stop)
    return {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {"input_tokens": tokens, "output_tokens": OUTPUT_TOKENS},
    }


def responses_events(response):
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    kinds = {
        "reasoning": "reasoning_summary_text",
        "message": "output_text",
        "function_call": "function_call_arguments",
    }
    for item in response["output"]:
        begun = {key: item[key] for key in ("type", "id", "phase", "call_id", "name") if key in item}
        yield {"type": "response.output_item.added", "item": begun}
        text = item["arguments"] if "arguments" in item else (item.get("summary") or item["content"])[0]["text"]
        yield from ({"type": f"response.{kinds[item['type']]}.delta", "delta": piece} for piece in _halves(text))
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _anthropic(say, request, tokens):
    content = []
    if say.thinking:
        signature = prefix_signature(request, request.get("messages"))
        content.append({"type": "thinking", "thinking": say.thinking, "signature": signature})
    content += [{"type": "text", "text": say.text}] if say.text else []
    content += [{"type": "tool_use", "id": id, "name": name, "input": arguments} for name, arguments, id in say.calls]
    reason = {"cut": "max_tokens", "refused": "refusal"}.get(say.stop, "tool_use" if say.calls else "end_turn")
    usage = {"input_tokens": tokens, "output_tokens": OUTPUT_TOKENS}
    return {"type": "message", "model": request.get("model"), "content": content, "stop_reason": reason, "usage": usage}


def _anthropic_events(message):
    start = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _halves(_text(block["input"]))]
        else:
            kind = block["type"]
            empty = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _halves(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": OUTPUT_TOKENS}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def _gemini(say, request, tokens):
    parts = [{"text": say.thinking, "thought": True}] if say.thinking else []
    parts += [{"text": say.text}] if say.text else []
    for index, (name, arguments, id) in enumerate(say.calls):
        call = {"name": name, "args": arguments} | ({"id": id} if id else {})
        parts.append({"functionCall": call} | ({} if index else {"thoughtSignature": SIGNATURE}))
    reason = {"cut": "MAX_TOKENS", "refused": "SAFETY"}.get(say.stop, "STOP")
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": OUTPUT_TOKENS}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
    return {"candidates": [candidate], "usageMetadata": usage}


def _gemini_events(response):
    candidate = response["candidates"][0]
    for part in candidate["content"]["parts"]:
        for piece in [part | {"text": text} for text in _halves(part["text"])] if "text" in part else [part]:
            yield {"candidates": [{"content": {"role": "model", "parts": [piece]}}]}
    yield response | {"candidates": [candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}]}
