"""Never a false "done": a message that is empty, or that leaves a call in its words, is no answer."""

import re

from msgspec.structs import replace

from ferrule.core.errors import ToolError
from ferrule.core.events import Reset
from ferrule.core.messages import Assistant, Call, Thinking
from ferrule.core.protocols import Request
from ferrule.core.reasoning import THINK_TAGS
from ferrule.loop.run import Run

# Every form of a call has one of these. Most answers have none, and are never read.
_SIGN_OF_A_CALL = re.compile(r"<|\{|\[(?i:tool|call|function)|\((?<=\w\()")
# Reasoning that no parser has taken out: in tags, or in one of gpt-oss's channels.
_OPENING = "|".join(map(re.escape, THINK_TAGS)) + r"|<\|channel\|>(?:analysis|commentary)<\|message\|>"
_CLOSING = "|".join(map(re.escape, THINK_TAGS.values())) + r"|<\|end\|>"
_REASONING = re.compile(rf"(?:{_OPENING})(.*?)(?:{_CLOSING}|\Z)", re.DOTALL)
# Space, a template's stray tokens, a gateway's stand-in for an empty message, and a result that the model has made up.
_NO_ANSWER = re.compile(
    r"(?:[\s\u200b\ufeff]|<\|\w+\|>|</s>|<end_of_turn>|</tool_call>|\((?:no content|no reply|empty)\)"
    r"|<tool_response>.*?</tool_response>)*+",
    re.DOTALL,
)

_EMPTY = "It had no answer and no tool call. Make a call, or write the answer."
_IN_TEXT = (
    "It had a tool call in its text, and that call did not run. To run it, send it as a real tool call. "
    "If it is only an example, put it in backticks and say so after it."
)
_IN_REASONING = "It had a tool call in its reasoning, and that call did not run. End the reasoning, then make the call."

_EMPTY_CURE = (
    "Say in the instructions that the model must always end with an answer, or try another model. "
    "On a server of your own, check the chat template and the reasoning parser."
)
_TEXT_CURE = (
    'Turn on the server\'s tool-call parser for this model, or set tool_calls="text" in OpenAIConfig or LocalConfig, '
    "so that Ferrule reads the calls itself."
)
_REASONING_CURE = (
    'Check the server\'s reasoning and tool-call parsers, set reasoning_effort="none", or try tool_calls="text".'
)


def vetted(run: Run, request: Request, message: Assistant) -> Assistant:
    """The message, marked "invalid" if it would pass for an answer and is none. The planner then asks again."""
    for part in message.parts:
        if type(part) is Call:
            return message
    if message.stop == "end" and (fault := _fault(run, request, message)):
        message = replace(message, stop="invalid", detail=fault[0], cure=fault[1])
    if message.stop == "invalid" and run.sink:
        run.sink.emit(Reset("The model's message was malformed."))
    return message


def _fault(run: Run, request: Request, message: Assistant) -> tuple[str, str] | None:
    """What is wrong, for the model, and the cure, for the user."""
    text = message.text.strip()
    thinking = "".join([part.text for part in message.parts if type(part) is Thinking])
    if reasoning := _REASONING.match(text):
        thinking, text = reasoning[1], text[reasoning.end() :]
    in_text, in_thinking = _SIGN_OF_A_CALL.search(text), _SIGN_OF_A_CALL.search(thinking)
    if in_text and request.tools and text.startswith("{") and text.endswith("}") and _is_typed_answer(run, text):
        in_text = None  # whatever looks like a call is inside its values
    if request.tools and (in_text or in_thinking):
        from ferrule.models.text_calls.reader import read

        tools = run.tools.visible.by_name
        if run.state.searching or run.state.handles:
            tools = {**tools, **{spec.name: spec for spec in request.tools}}
        reading = read(text, tools)
        if (reading.calls or reading.fault) and (reading.has_markup or not _is_typed_answer(run, text)):
            return _IN_TEXT, _TEXT_CURE
        # A model may draft a call and think better of it. One that is the last thing in its reasoning was meant.
        if in_thinking and (reading := read(thinking, tools, bare=not text)).ends_in_call:
            return _IN_REASONING, _REASONING_CURE
    return (_EMPTY, _EMPTY_CURE) if _NO_ANSWER.fullmatch(text) else None


def _is_typed_answer(run: Run, text: str) -> bool:
    if not run.setup.output:
        return False
    try:
        run.setup.output.read(text)
    except ToolError:
        return False
    return True
