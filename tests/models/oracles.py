"""What the official SDKs read from a response: (text, calls, usage). Their clients get it from memory."""

import json
from functools import cache

import anthropic
import httpx2
import openai
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

_next = {}


def read(api, body, streamed):
    _next.update(content=body, headers={"content-type": "text/event-stream" if streamed else "application/json"})
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api](streamed)


def _http():
    return httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, **_next)))


@cache
def _client(maker):
    if maker is genai.Client:
        return maker(api_key="none", vertexai=False, http_options={"httpx_client": _http()})
    return maker(api_key="none", base_url="http://127.0.0.1/v1", http_client=_http())


def _chat(streamed):
    response = _client(openai.OpenAI).chat.completions.create(model="m", messages=[], stream=streamed)
    if streamed:
        response, text, usage = _chat_chunks(list(response))
    else:
        text, usage = _words(response.choices[0].message.content), response.usage
    if text.lstrip().startswith("<think>"):  # the SDK leaves reasoning in the text
        text = text.partition("</think>")[2].lstrip()
    calls = response.choices[0].message.tool_calls or ()
    calls = [(call.id, call.function.name, json.loads(call.function.arguments or "{}")) for call in calls]
    details = usage and usage.prompt_tokens_details
    made = usage and usage.total_tokens - usage.prompt_tokens  # some servers count reasoning only in the total
    return text, calls, usage and (usage.prompt_tokens, made, details and details.cached_tokens)


def _chat_chunks(chunks):
    """The SDK's accumulator gets only the calls, each with an index: it fails on other servers' additions."""
    state, text, usage = ChatCompletionStreamState(), "", None
    for chunk in chunks:
        usage = chunk.usage or usage
        if groq := getattr(chunk, "x_groq", {}).get("usage"):
            usage = openai.types.CompletionUsage(**groq)
        for choice in chunk.choices:
            text += _words(choice.delta.content)
            for position, call in enumerate(choice.delta.tool_calls or ()):
                call.index, call.type = position if call.index is None else call.index, "function"
            choice.delta = type(choice.delta).construct(tool_calls=choice.delta.tool_calls)
            choice.finish_reason = chunk.usage = None
            chunk.object = "chat.completion.chunk"
            state.handle_chunk(chunk)
    return state.current_completion_snapshot, text, usage


def _words(content):
    """Mistral's content may be a list, which OpenAI's SDK passes on as it is."""
    return "".join(block.get("text", "") for block in content) if isinstance(content, list) else content or ""


def _responses(streamed):
    response = _client(openai.OpenAI).responses.create(model="m", input="", stream=streamed)
    if streamed:
        response = [event.response for event in response if hasattr(event, "response")][-1]
    calls = [item for item in response.output if item.type == "function_call"]
    usage = response.usage
    counts = usage and (usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens)
    return response.output_text, [(call.call_id, call.name, json.loads(call.arguments)) for call in calls], counts


def anthropic_message(streamed):
    messages, request = _client(anthropic.Anthropic).beta.messages, {"model": "m", "messages": [], "max_tokens": 1}
    if not streamed:
        return messages.create(**request)
    with messages.stream(**request) as stream:
        return stream.get_final_message()


def _anthropic(streamed):
    message = anthropic_message(streamed)
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
    passes = message.usage.iterations or [message.usage]
    fields = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    given, made, read, written = (sum(getattr(each, field) or 0 for each in passes) for field in fields)
    return text, calls, (given + read + written, made, read)


def _gemini(streamed):
    models = _client(genai.Client).models
    request = {"model": "m", "contents": "?", "config": {"automatic_function_calling": {"disable": True}}}
    chunks = list(models.generate_content_stream(**request)) if streamed else [models.generate_content(**request)]
    calls = [(call.id or "", call.name, call.args or {}) for chunk in chunks for call in chunk.function_calls or ()]
    usage = chunks[-1].usage_metadata
    made = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
    counts = (
        (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0),
        made,
        usage.cached_content_token_count,
    )
    return "".join(chunk.text or "" for chunk in chunks), calls, counts
