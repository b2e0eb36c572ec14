"""Tools for a model or a server with no native calling."""

from msgspec.structs import replace

from ferrule._runtime.logs import log
from ferrule.core.errors import ConfigError
from ferrule.core.messages import Assistant, Text
from ferrule.core.protocols import Model, Request, Sink
from ferrule.core.schemas import Schema
from ferrule.models.text_calls.forms import Tools
from ferrule.models.text_calls.prompt import FORM, PromptRewriter
from ferrule.models.text_calls.reader import ParsedText, read
from ferrule.models.text_calls.stream import CallFilter
from ferrule.models.typed_answers import corrects_shape, fits

_HOW = (
    f"To make a call, send it with no other words, in this form and outside any code block:\n{FORM}\n"
    "If it is only an example, put it in backticks and say so after it."
)
_CURE = "This model does not write calls that can be read. Use a larger one, or one that was trained to use tools."
_CUT = "It was cut off at the token limit, so no call in it ran. Send less at once."


class TextCallModel(Model):
    """Puts the tools in the prompt, and reads the calls from the text. The loop and the journal see ordinary calls."""

    def __init__(self, model: Model, tool_choice: str | None = None) -> None:
        self.model, self._tool_choice = model, tool_choice
        self.name, self.provider, self.base_url = model.name, model.provider, model.base_url
        self.live = model.live

    @property
    def secrets(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.model.secrets

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        return self.model.context_window

    async def generate(self, request: Request, sink: Sink | None) -> Assistant:
        if not (rewriter := request.memo.get(self)):
            rewriter = request.memo[self] = PromptRewriter(self._tool_choice)
        if corrects_shape(request):
            request = request.replace(tools=())
        rewritten = rewriter.rewrite(request)
        if not request.tools or (self._tool_choice == "none" and not request.borrowed):
            return await self.model.generate(rewritten, sink)
        tools = {tool.name: tool for tool in request.tools}
        call_filter = CallFilter(sink, tools, bare=not request.output) if sink else None
        message = await self.model.generate(rewritten, call_filter)
        if not message.calls:
            message = _with_calls(message, _read(message.text, tools, request.output))
        if call_filter and message.stop != "invalid":
            call_filter.finish(message.text)
        return message

    async def close(self) -> None:
        await self.model.close()

    def __repr__(self) -> str:
        return f"TextCallModel({self.model!r})"


def with_tool_calls(model: Model, setting: str, tool_choice: str | None = None) -> TextCallModel:
    """For a config whose `tool_calls` is not the default."""
    if setting != "text":
        raise ConfigError(f'tool_calls is "native" or "text", not {setting!r}.')
    return TextCallModel(model, tool_choice)


def change_to_text_calls(model: Model, tool_choice: str | None, why: str) -> TextCallModel:
    log.warning('%s has no native tool calling, so Ferrule changes to tool_calls="text". %s', model.name, why)
    return TextCallModel(model, tool_choice)


def _read(text: str, tools: Tools, output: Schema | None) -> ParsedText:
    """A typed answer may have any shape, a call's too, so beside one only a call in markup runs."""
    parsed = read(text, tools, bare=not output)
    if output and not (parsed.calls or parsed.fault):
        bare = read(text, tools)
        if (bare.calls or bare.fault) and not fits(text, output):
            return ParsedText(text, fault="the call has no tags around it")
    return parsed


def _with_calls(message: Assistant, parsed: ParsedText) -> Assistant:
    if parsed.fault and message.stop == "cut":
        return replace(message, stop="invalid", detail=_CUT, cure="Raise max_tokens, or ask for less.")
    if parsed.fault and message.stop == "end":
        return replace(message, stop="invalid", detail=f"No call in it ran: {parsed.fault}. {_HOW}", cure=_CURE)
    if not parsed.calls:
        return message
    others = [part for part in message.parts if type(part) is not Text]
    words = [Text(parsed.words)] if parsed.words else []
    return replace(message, parts=(*others, *words, *parsed.calls))
