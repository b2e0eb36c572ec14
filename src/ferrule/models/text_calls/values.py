"""The values of a call that is written as text, in each notation that models use. All raise `Unreadable`."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from ferrule.core import json_repair
from ferrule.core.json_repair import Unreadable
from ferrule.core.schemas import Schema, alternatives

_GEMMA_QUOTE = r'(?:<\|"\|>|<escape>)'
_STRING = (
    rf'{_GEMMA_QUOTE}.*?(?:{_GEMMA_QUOTE}|\Z)|""".*?(?:"""|\Z)'
    r"""|'''.*?(?:'''|\Z)|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?"""
)
_TO_BRACKET = re.compile(rf"""(?>{_STRING}|[^"'<()\[\]{{}}]++|<)*+([()\[\]{{}}])""", re.DOTALL)
_GEMMA_WORD = re.compile(rf'{_GEMMA_QUOTE}(.*?){_GEMMA_QUOTE}|"(?:[^"\\]++|\\.)*+"?|([\w$.-]++)(\s*+:)?', re.DOTALL)
_KNOWN_ESCAPES = re.compile(r"""(?:[^\\]++|\\[\n\\'"nrtuUx])*+""")
_CONSTANTS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


def end_of_brackets(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth, position = 0, start
    while bracket := _TO_BRACKET.match(text, position):
        depth += 1 if bracket[1] in "([{" else -1
        position = bracket.end()
        if depth == 0:
            return position
    raise Unreadable("a bracket or a string is not closed")


def from_gemma(source: str) -> Any:
    """JSON with bare keys, and a token in place of each quote."""

    def as_json(word: re.Match[str]) -> str:
        if word[1] is not None:
            return json.dumps(word[1])
        return f'"{word[2]}":' if word[3] else word[0]

    return json_repair.read_value(_GEMMA_WORD.sub(as_json, source), [])


def from_python(source: str, parameters: Schema) -> dict[str, Any]:
    """The arguments in a call's brackets. They are parsed, never evaluated, and only literals are taken."""
    # In "D:\Docs\new" Python would keep the first backslash and make a line break of the second.
    if len(source) > json_repair.MAX_SIZE or not _KNOWN_ESCAPES.fullmatch(source):
        raise Unreadable("a backslash is not escaped, or the call is too long")
    try:
        call = ast.parse(f"f{source}", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError
        names = list(parameters.get("properties", ()))[: len(call.args)]
        pairs = [*zip(names, call.args, strict=True), *((keyword.arg, keyword.value) for keyword in call.keywords)]
        arguments = {name: ast.literal_eval(_JsonConstants().visit(node)) for name, node in pairs if name}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        raise Unreadable("its arguments are not named, plain values") from None
    if len(arguments) != len(pairs):
        raise Unreadable("an argument is given twice, or has no name")
    return arguments


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node


def from_tag(text: str, name: str, parameters: Schema) -> Any:
    """Text between tags has no type of its own: 42 is a number or a string as the parameter's schema says."""
    objects = alternatives(parameters, parameters)
    declared = [node["properties"][name] for node in objects if name in node.get("properties", ())]
    if not declared:
        return text  # the pipeline reads a string as whatever the tool turns out to want
    kinds = {kind for schema in declared for node in alternatives(schema, parameters) for kind in _kinds(node)}
    if "number" in kinds:
        kinds.add("integer")
    word, repairs = text.strip(), list[str]()
    with suppress(Unreadable):
        value = _CONSTANTS[word] if word in _CONSTANTS else json_repair.read_value(text, repairs)
        if not repairs and not isinstance(value, str) and (not kinds or json_repair.kind(value) in kinds):
            return value
    return text


def _kinds(schema: Schema) -> list[str]:
    if "const" in schema or isinstance(schema.get("enum"), list):
        return [json_repair.kind(value) for value in schema.get("enum") or [schema.get("const")]]
    named = schema.get("type", [])
    return [str(kind) for kind in named] if isinstance(named, list) else [str(named)]


def as_arguments(value: Any) -> str:
    """The text of a `Call`. Some models give it as a string already, and the pipeline then checks that."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (TypeError, ValueError, RecursionError):
        raise Unreadable("an argument is not a JSON value") from None
    return text
