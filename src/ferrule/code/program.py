"""Reading a model's text as a program, before any of it runs."""

import ast
import re
import warnings
from collections.abc import Mapping
from textwrap import dedent

from msgspec import Struct

from ferrule.code.checks import BUILTINS, find_mistakes
from ferrule.code.functions import Function
from ferrule.code.rewriting import rewrite
from ferrule.code.tree import DEFINITIONS, SyntaxTree
from ferrule.core.errors import ToolError

_MAX_SIZE = 200_000  # characters
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)

warnings.filterwarnings("ignore", module="<program>")  # a model's "\d" is no concern of the application's


class Program(Struct):
    source: str  # as it is to run, with the lines where the model put them
    lines: list[str]  # as the model wrote them
    functions: list[str]  # the tools that it names
    shadowed: list[str]  # the built-in names that it binds, such as `id`
    is_async: bool  # if not, it was written as if tools were plain functions, and gets them as such
    is_sequential: bool  # it never waits for two things at once
    late_imports: list[tuple[int, str]]  # those that could fail after a call, each with its line


def read_program(code: str, functions: Mapping[str, Function]) -> Program:
    """Raises `ToolError`."""
    if len(code) > _MAX_SIZE:
        raise ToolError(f"The program has {len(code):,} characters, and the limit is {_MAX_SIZE:,}.")
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    if fenced := _FENCED.fullmatch(code):
        code = fenced[1]
    if code.lstrip("\n").startswith((" ", "\t")):
        code = dedent(code)
    lines = code.split("\n")
    tree = SyntaxTree(_parse(code, lines))
    if mistakes := find_mistakes(tree, functions):
        raise ToolError("\n".join(at_line(lines, line, mistake) for line, mistake in mistakes))
    return Program(
        source=rewrite(tree, lines),
        lines=lines,
        functions=[name for name in tree.uses if name in functions],
        shadowed=sorted(tree.bound & BUILTINS),
        is_async=tree.is_async,
        is_sequential=_is_sequential(tree),
        late_imports=_late_imports(tree),
    )


def at_line(lines: list[str], number: int, problem: str) -> str:
    quoted = lines[number - 1].strip()[:200] if 0 < number <= len(lines) else ""
    return f"Line {number}: {quoted}\n{problem}" if quoted else problem


def _parse(code: str, lines: list[str]) -> ast.Module:
    try:
        return ast.parse(code, "<program>")
    except SyntaxError as error:
        problem = f"SyntaxError: {error.msg}"
        if error.msg.startswith("f-string"):
            problem += ". Within an f-string's braces, use the other kind of quote and no backslash."
        elif "line continuation" in error.msg:
            problem += ". Separate lines with real line breaks."
        raise ToolError(at_line(lines, error.lineno or 0, problem)) from None
    except (ValueError, RecursionError, MemoryError):
        raise ToolError("The program is nested too deeply, or holds a character that Python cannot read.") from None


def _is_sequential(tree: SyntaxTree) -> bool:
    """Whether it uses nothing of `asyncio` but `run`."""
    for statement in map(ast.unparse, tree.imports):
        if "asyncio as" in statement or "from asyncio" in statement:
            return False
    return all(tree.attribute_of(use) == "run" for use in tree.uses.get("asyncio", ()))


def _late_imports(tree: SyntaxTree) -> list[tuple[int, str]]:
    first_call = min((call.lineno for call in tree.calls), default=_MAX_SIZE)
    late = (node for node in tree.imports if node.lineno >= first_call or tree.is_under(node, *DEFINITIONS))
    return [(node.lineno, ast.unparse(node)) for node in late if not tree.is_under(node, ast.Try, ast.If)]
