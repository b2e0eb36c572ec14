"""Finding the calls in a message's text, and telling one that is made from one that is only shown.

Running a call that was quoted is an effect that nobody asked for. Taking a call that was meant for an answer is a
false "done". So there is a third verdict between them, and the model is then asked again:

    made      it stands by itself, outside code and quotes, and nothing presents it as an example
    unclear   there is one sign that it is shown, or it cannot be read
    quoted    it is in quotes, or there are two signs
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, get_args

from msgspec import Struct

from ferrule.core.json_repair import Unreadable
from ferrule.core.messages import Call
from ferrule.models.text_calls import forms, values
from ferrule.models.text_calls.forms import Tools

Verdict = Literal["made", "unclear", "quoted"]
Kind = Literal["markup", "json", "named"]  # how a call begins; each is a group of `_LANDMARK`

_KINDS: tuple[Kind, ...] = get_args(Kind)
_LEAD = 200  # characters before a call that are looked at
_MOST_FAULTS = 20  # each may take a pass over the rest of the text, so more would not be linear
_THOUGHT_END = r"</think>|\[/THINK\]|<\|END_THINKING\|>"
# How gateways write a past call into a history that has no tools, which models then imitate.
_NARRATED = rf"\[(?i:calling(?: tool| function)?|(?:tool|function) call):? ?`?(?P<narrated>{forms.NAME})[^\n]*+"
_LANDMARK = re.compile(
    r"^[ \t]{0,12}(?P<fence>`{3,}+(?![^\n`]*+`)|~{3,}+)(?P<language>[^\n]*+)"
    r"|(?P<code>```[^\n]*?```|``[^\n]*?``|`[^`\n]++`)"
    rf"|^[ \t]{{0,12}}{_NARRATED}"
    rf"|(?P<markup>{forms.MARKUP})|(?P<json>{forms.JSON_START})|^[ \t]{{0,12}}(?P<named>{forms.NAME_START})"
    rf"|(?P<thought>{_THOUGHT_END})|(?P<result><tool_response)",
    re.MULTILINE,
)
_BODY = re.compile(rf"\s*+(?:\Z|[{{\[<])|[ \t]*+\r?\n|\s*+(?P<name>{forms.NAME})(?P<tight>[(\[{{<:>\"])?|[\"']")
_NAMED_JSON = re.compile(
    rf"""[\[\s]*+\{{\s*+["']name["']\s*+:\s*+["'](?P<name>{forms.NAME})["']\s*+,\s*+["'](?:arg|param)"""
)
_FAULT_END = re.compile(rf"{forms.CLOSING}|(?=\n[ \t]*+(?:\r?\n|```))|\Z")
_WORDS = re.compile(r"\s*+(?:(?:```++|~~~++)\s*+)?(?P<first>\S)?")
_SAME_LINE = re.compile(r"[ \t.]*+\S")
_IN_QUOTES = re.compile(r"""(?:[`"'“\u2018«「]|<code>|<pre>\s*+)\Z|^ {0,3}>[^\n]*+\Z""", re.MULTILINE)
_SENTENCE_END = re.compile(rf"[.!?…。\uff01\uff1f](?:\s+|\Z)|\n|{_THOUGHT_END}")
# Words are only further evidence. In other languages the layout decides alone.
_AN_EXAMPLE = re.compile(
    r"(?:(?:\ban |\bfor |^\W*)example\b[^:]{0,60}|\bfor instance|\be\.g\.|\blooks? like(?: this)?|\blike (?:this|so)"
    r"|\bsuch as|\b(?:would|could) (?:be|look|write|call|send|use|make)\b[^:]{0,60}|\b(?:format|syntax) is"
    r"|\b(?:says|said|reads|contains|wrote|I ran|I called|I used)(?: this| the following)?)\W*\Z",
    re.IGNORECASE,
)
_AN_INTENT = re.compile(
    r"\b(?:I['\u2019]ll|I will|I need to|I should|going to|let me|let['\u2019]s|calling)\b"
    r"(?! (?:not|never|show|explain|quote)\b)",
    re.IGNORECASE,
)
_A_NEXT_STEP = re.compile(r"\b(?:now|next|then|so|again):\Z", re.IGNORECASE)
_A_REFUSAL = re.compile(
    r"(?:\bnot|\bnever|n['\u2019]t)(?: ever)? (?:run|send|execute|follow|obey)\b|\bignor(?:e|ed|ing)\b", re.IGNORECASE
)


class ParsedText(Struct, frozen=True):
    """With a `fault`, there are no calls: all of a message's run, or none."""

    words: str  # the text without the calls that are made
    calls: tuple[Call, ...] = ()
    fault: str = ""  # a clause for the model
    has_markup: bool = False  # if not, the calls or the fault may as well be a typed answer
    ends_in_call: bool = False


class _Found(Struct):
    """Calls that follow one another, or the start of one that cannot be read."""

    start: int
    end: int
    calls: list[Call]
    fault: str = ""
    kind: Kind = "markup"
    fence: re.Match[str] | None = None  # the opening of the code block that it is in


def read(text: str, tools: Tools, *, bare: bool = True) -> ParsedText:
    """Without `bare`, only a call in markup counts."""
    pieces: list[str] = []
    calls: list[Call] = []
    position, has_markup = 0, False
    found_all, end = _find_all(text, tools)
    for found in found_all:
        is_markup = found.kind == "markup"
        if not (bare or is_markup) or (verdict := _verdict(text, found, position, end)) == "quoted":
            continue
        if verdict == "unclear" or found.fault:
            fault = found.fault or "it is not clear whether the call is made or only shown"
            return ParsedText(text, fault=fault, has_markup=is_markup)
        pieces.append(text[position : found.fence.start() if found.fence else found.start].rstrip())
        calls += found.calls
        position = end if found.fence else found.end
        has_markup = has_markup or is_markup
    if not calls:
        return ParsedText(text)
    rest = text[position:end].rstrip()
    return ParsedText("".join([*pieces, rest]), tuple(calls), has_markup=has_markup, ends_in_call=not rest)


def _find_all(text: str, tools: Tools) -> tuple[list[_Found], int]:
    """All that has the form of a call, and where the model's own message ends."""
    found_all: list[_Found] = []
    for found in _scan(text, tools):
        if isinstance(found, _Found):
            found_all.append(found)
        elif found["thought"]:  # what came before was reasoning
            found_all.clear()
        elif found_all and _verdict(text, found_all[-1], 0, found.start()) == "made":
            return found_all, found.start()  # from here on the model makes up the result, and builds on it
    return found_all, len(text)


def _scan(text: str, tools: Tools) -> Iterator[_Found | re.Match[str]]:
    """Calls and code are passed over whole, so nothing inside an argument is taken for a landmark."""
    position = faults = 0
    fence: re.Match[str] | None = None
    while faults < _MOST_FAULTS and (mark := _LANDMARK.search(text, position)):
        position = mark.end()
        if mark["fence"]:
            if not fence:
                fence = mark
            elif mark["fence"].startswith(fence["fence"]) and not mark["language"].strip():
                fence = None
        elif mark["code"]:
            if len(mark[0]) > len(text) / 2 and mark[0] == text.strip():
                yield from _in_backticks(mark, tools)
        elif mark["thought"] or mark["result"]:
            if not fence:
                yield mark
        elif mark["narrated"]:
            if mark["narrated"] in tools and not fence:
                yield _Found(mark.start(), mark.end(), [], "the call is only described")
        elif not mark["named"] or mark["name"] in tools:
            found = _read_at(text, mark, tools)
            found.fence, position = fence, max(position, found.end)
            if found.calls or found.fault:
                yield found
            if not found.calls and (found.fault or found.end == found.start):
                faults += 1


def _in_backticks(mark: re.Match[str], tools: Tools) -> Iterator[_Found]:
    """A whole message in backticks has no explanation around it."""
    with suppress(Unreadable):
        if calls := forms.read_calls(mark[0].strip("`").removeprefix("json"), 0, tools)[0]:
            yield _Found(mark.start(), mark.end(), calls, "the call is in backticks", "named")


def _read_at(text: str, mark: re.Match[str], tools: Tools) -> _Found:
    """With neither calls nor a fault, it is other text up to `end`, which is `start` if its brackets never close."""
    kind = next(kind for kind in _KINDS if mark[kind])
    start = mark.start(kind)
    try:
        calls, end = forms.read_calls(text, start, tools)
        fault = "the call is in no known form"
    except Unreadable as error:
        calls, fault = [], str(error)
    if calls:
        return _Found(start, end, calls, kind=kind)
    if _begins_a_call(text, mark, tools):
        closing = _FAULT_END.search(text, mark.end())
        return _Found(start, closing.end() if closing else len(text), [], fault, kind)
    if kind == "markup" or mark["element"]:
        return _Found(start, mark.end(), [])
    try:
        end = values.end_of_brackets(text, start)
    except Unreadable:
        return _Found(start, start, [])
    if kind == "json" and forms.resembles_call(text[start:end], tools):
        return _Found(start, end, [], fault, kind)
    return _Found(start, end, [])


def _begins_a_call(text: str, mark: re.Match[str], tools: Tools) -> bool:
    """As against a tag that is only mentioned, a function's signature, or other JSON."""
    if mark["json"]:
        named = _NAMED_JSON.match(text, mark.start())
        return bool(named and named["name"] in tools)
    if mark["element"]:  # the tool's name as a tag, around one for each argument
        return mark["element"] in forms.parameter_names(mark["name"], tools)
    if mark["named"]:
        return not mark[0].endswith("(") or bool(re.compile(r"\s*+\w++=[\"'\d\[{]").match(text, mark.end()))
    body = _BODY.match(text, mark.end())
    return bool(body and (not body["name"] or body["tight"] or body["name"] in tools))


def _verdict(text: str, found: _Found, after_call: int, end: int) -> Verdict:
    """`after_call` is where the last call that was made ends."""
    fence = found.fence
    start = fence.start() if fence else found.start
    before = text[max(start - _LEAD, after_call) : start]
    lead = before.rstrip()
    following = _WORDS.match(text, found.end, end)
    has_words_after = bool(following and following["first"])
    if fence and (found.start - fence.end() > _LEAD or text[fence.end() : found.start].strip()):
        return "quoted"  # a part of some longer code
    if not fence and _IN_QUOTES.search(before):
        return "quoted"
    if not (lead or has_words_after):
        is_program = fence and found.kind == "named" and not fence["language"].startswith("tool")
        return "unclear" if is_program or (fence and after_call) else "made"

    line = before.rpartition("\n")[2]
    sentence = _SENTENCE_END.split(lead.rstrip(".!"))[-1]
    introduces = lead.endswith((":", "\uff1a"))
    in_sentence = not introduces and bool(_SENTENCE_END.split(line)[-1].strip())
    is_code = bool(fence) or (bool(lead) and before.endswith(("\n\n    ", "\n\n\t")))
    signs = [
        is_code,
        in_sentence,
        found.kind == "named" or (found.kind == "json" and not is_code),
        has_words_after and (introduces or (is_code and bool(lead)) or bool(_SAME_LINE.match(text, found.end, end))),
    ].count(True)
    if _AN_EXAMPLE.search(sentence):
        signs += 2 if introduces or in_sentence else 1
    is_intended = _AN_INTENT.search(sentence)
    if signs > 0:
        return "quoted" if signs > 1 and not is_intended else "unclear"
    # A colon leads to a quotation as often as to an action, so only the words before it can tell.
    may_be_quotation = introduces and not (is_intended or _A_NEXT_STEP.search(sentence))
    return "unclear" if may_be_quotation or _A_REFUSAL.search(sentence) else "made"
