"""Reading a program before any of it runs, for the mistakes that would otherwise show only after an effect.

Names, keywords and `await` are checked, but no types. A type checker refuses too many correct programs.
"""

import ast
import builtins
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from textwrap import dedent

from msgspec import Struct

from ferrule.code.functions import Function, suggestion
from ferrule.code.rewriting import GATHER, ITER, WATCH, Rewriter
from ferrule.core.errors import ToolError

MAX_SIZE = 200_000  # characters
_MOST_PROBLEMS = 5
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
NEXT_PAGE_OF = "next_page_of"  # a program's way to a cursor that came in a header
_BUILTINS = {*vars(builtins), "__file__", "asyncio", NEXT_PAGE_OF}
_READERS = {"print", "len", "str", "repr", "int", "float", "bool", "sum", "sorted", "list", "dict", "set", "enumerate"}
_TAKE_ALL = {*_READERS, "tuple", "min", "max", "join", "extend", "update", "Counter"} - {"enumerate"}  # of a generator
_JSON_WORDS = {"null": "None", "true": "True", "false": "False"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_VALUE_USES = (
    *(ast.Expr, ast.Subscript, ast.Attribute, ast.FormattedValue),
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare),
)

warnings.filterwarnings("ignore", module="<program>")  # a model's "\d" is no concern of the application's


class Program(Struct):
    source: str  # as it is to run, with the lines where the model put them
    lines: list[str]  # as the model wrote them
    functions: list[str]  # the tools that it names
    shadowed: list[str]  # the built-in names that it binds, such as `id`
    is_async: bool  # if not, it was written as if tools were plain functions, and gets them as such
    late_imports: dict[int, str]  # by line, those that could fail after a call


def read_program(code: str, functions: Mapping[str, Function]) -> Program:
    """Raises `ToolError`."""
    if len(code) > MAX_SIZE:
        raise ToolError(f"The program has {len(code):,} characters, and the limit is {MAX_SIZE:,}.")
    code = re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff"))
    if fenced := _FENCED.fullmatch(code):
        code = fenced[1]
    if code.lstrip("\n").startswith((" ", "\t")):
        code = dedent(code)
    lines = code.split("\n")
    tree = _Tree(_parse(code, lines), functions)
    if problems := sorted(dict.fromkeys(tree.problems())):
        raise ToolError("\n".join(at_line(lines, line, problem) for line, problem in problems[:_MOST_PROBLEMS]))
    used = [name for name in tree.uses if name in functions]
    shadowed = sorted(tree.bound & _BUILTINS)
    return Program(tree.rewritten(lines), lines, used, shadowed, tree.is_async, tree.late_imports())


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


class _Tree:
    """Scopes are not told apart: a name that is bound anywhere counts as bound everywhere."""

    def __init__(self, module: ast.Module, functions: Mapping[str, Function]) -> None:
        self._module, self._functions = module, functions
        self._parents: dict[ast.AST, ast.AST] = {}
        self.bound: set[str] = set()
        self._coroutines: set[str] = set()  # the names of the program's own async functions
        self.uses: dict[str, list[ast.Name]] = defaultdict(list)
        self.calls: list[ast.Call] = []
        self.is_async = False
        nodes: list[ast.AST] = [module]
        for node in nodes:
            self._read(node)
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)  # it is never evaluated
            for child in ast.iter_child_nodes(node):
                if child is not annotation:
                    self._parents[child] = node
                    nodes.append(child)

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self.uses[node.id].append(node)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                self.bound.add(name)
            case ast.alias():
                self.bound.add(node.asname or node.name.partition(".")[0])
            case ast.Call():
                self.calls.append(node)
                self.is_async |= _called_name(node) in ("gather", "create_task")
                self.is_async |= _called_name(node) == "run" and isinstance(node.func, ast.Attribute)
            case ast.Await():
                self.is_async = True
            case ast.AsyncFunctionDef():
                self.bound.add(node.name)
                self._coroutines.add(node.name)
            case _ if isinstance(defined := getattr(node, "name", None), str):  # a function, class, handler or pattern
                self.bound.add(defined)

    def rewritten(self, lines: list[str]) -> str:
        rewriter = Rewriter(lines)
        for node in self._parents:
            if isinstance(node, ast.Call) and _called_name(node) == "gather" and node.keywords:
                rewriter.replace(node.func, GATHER)
            elif isinstance(node, ast.Call | ast.GeneratorExp) and (opening := self._wrapper(node)):
                rewriter.wrap(node, opening)
        return rewriter.source()

    def _wrapper(self, node: ast.Call | ast.GeneratorExp) -> str:
        parent, name = self._parents[node], _called_name(node)
        if isinstance(node, ast.GeneratorExp) and (isinstance(parent, ast.Assign) or _called_name(parent) == "next"):
            opening = f"({ITER}"  # the node's own brackets may be those of the call around it
        elif name in self._coroutines and not isinstance(parent, ast.Await):
            opening = f"{WATCH}({name!r}, "
        else:
            return ""
        return "" if self._is_under(node, ast.JoinedStr) else opening  # where Python 3.11 may give wrong places

    def late_imports(self) -> dict[int, str]:
        imports = (node for node in self._parents if isinstance(node, ast.Import | ast.ImportFrom))
        first_call = min((call.lineno for call in self.calls), default=MAX_SIZE)
        late = (node for node in imports if node.lineno >= first_call or self._is_under(node, *_DEFINITIONS))
        return {node.lineno: ast.unparse(node) for node in late if not self._is_under(node, ast.Try, ast.If)}

    def _above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def _is_under(self, node: ast.AST, *kinds: type[ast.AST]) -> bool:
        return any(isinstance(each, kinds) for each in self._above(node))

    def problems(self) -> Iterator[tuple[int, str]]:
        yield from self._eager_writes()
        last = self._module.body[-1] if self._module.body else None
        if isinstance(last, _DEFINITIONS) and last.name not in self.uses and last.name not in self._functions:
            start = "await " if isinstance(last, ast.AsyncFunctionDef) else ""
            yield last.lineno, f"{last.name} is never called. End the program with `{start}{last.name}(…)`."
        for statement in self._module.body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name in self._functions:
                yield statement.lineno, f"{statement.name} is a tool, and is defined already. Just call it."
        unknown = [name for name in self.uses if not self._is_known(name)]
        for name in unknown[:_MOST_PROBLEMS]:
            yield self.uses[name][0].lineno, f"NameError: {name!r} is not defined{self._advice(name)}"
        for call in self.calls:
            if isinstance(call.func, ast.Name):
                yield from ((call.lineno, problem) for problem in self._problems_of(call, call.func.id))

    def _eager_writes(self) -> Iterator[tuple[int, str]]:
        """In Python, `any(pay(card) for card in cards)` stops at the first success. The interpreter would pay all."""
        tools = (name for name in self.uses if name in self._functions and name not in self.bound)
        writers = [name for name in tools if self._functions[name].tool.effect != "read"]
        for name in writers:  # which grows by the program's own functions that lead to one
            for use in self.uses.get(name, ()):
                runs = not self.is_async or (name not in self._functions and name not in self._coroutines)
                for node in self._above(use):
                    runs |= isinstance(node, ast.Await)
                    if isinstance(node, _DEFINITIONS) and node.name not in writers:
                        writers.append(node.name)
                    elif isinstance(node, ast.GeneratorExp) and runs and self._may_stop_early(node, use):
                        yield use.lineno, f"A generator here cannot stop early. Call {name} in a `for` loop."

    def _may_stop_early(self, generator: ast.GeneratorExp, use: ast.Name) -> bool:
        parent = self._parents[generator]
        runs_once = generator.generators[0].iter in self._above(use)
        return not (runs_once or isinstance(parent, ast.Starred) or _called_name(parent) in _TAKE_ALL)

    def _advice(self, name: str) -> str:
        if name in _JSON_WORDS:
            return f". In Python it is {_JSON_WORDS[name]}."
        if (tool := getattr(self._parents[self.uses[name][0]], "attr", None)) in self._functions:
            return f". A tool is a plain function: write {tool}(…)."
        near = suggestion(name, [*self._functions, *self.bound])
        return near or ". It is no tool, and a program keeps nothing from an earlier one. Is an import missing?"

    def _is_known(self, name: str) -> bool:
        return name in self.bound or name in self._functions or name in _BUILTINS or "*" in self.bound

    def _problems_of(self, call: ast.Call, name: str) -> Iterator[str]:
        is_tool = name in self._functions and name not in self.bound
        if is_tool:
            positional = [each for each in call.args if not isinstance(each, ast.Starred)]
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            spreads = len(positional) + len(keywords) < len(call.args) + len(call.keywords)
            may_be_dict = len(positional) == 1 and not keywords and not isinstance(positional[0], ast.Constant)
            try:
                self._functions[name].bind([] if may_be_dict else positional, keywords, partly=spreads or may_be_dict)
            except TypeError as error:
                yield f"TypeError: {error}"
        if ((is_tool and self.is_async) or name in self._coroutines) and self._lacks_await(call):
            yield f"{name} is async. Write `await {name}(…)` to run it and get its value."
        if name == "map" and name not in self.bound and self._is_dropped(call):
            yield "This map is never read, so it calls nothing. Write a `for` loop."

    def _is_dropped(self, call: ast.Call) -> bool:
        match self._parents[call]:
            case ast.Assign(targets=[ast.Name(id=name)]):
                return name not in self.uses
        return isinstance(self._parents[call], ast.Expr)

    def _lacks_await(self, call: ast.Call) -> bool:
        """A coroutine is true, so `if is_late(id=1):` would take the wrong branch in silence."""
        match self._parents[call]:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                return all(map(self._needs_value, self.uses.get(name, ())))
        return self._needs_value(call)

    def _needs_value(self, node: ast.expr) -> bool:
        parent = self._parents[node]
        if isinstance(parent, ast.Call):
            return isinstance(parent.func, ast.Name) and parent.func.id in _READERS
        is_tested = node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
        return is_tested or node is getattr(parent, "iter", None) or isinstance(parent, _VALUE_USES)


def _called_name(node: ast.AST) -> str:
    """Empty, unless it is a call of a named function or method."""
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", "")
