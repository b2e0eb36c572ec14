"""Finding the mistakes in a program that would otherwise show only after an effect.

Names, keywords and `await` are checked, but no types. A type checker refuses too many correct programs.
"""

import ast
import builtins
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from ferrule.code.functions import Function, suggestion
from ferrule.code.tree import DEFINITIONS, SyntaxTree, called_name

NEXT_PAGE_OF = "next_page_of"  # a program's way to a cursor that came in a header
BUILTINS = {*vars(builtins), "__file__", "asyncio", NEXT_PAGE_OF}
_MAX_MISTAKES = 5
_READ_A_VALUE = {"print", "len", "str", "repr", "int", "float", "bool", "sum", "sorted", "list", "dict", "set"}
_EXHAUST_A_GENERATOR = {*_READ_A_VALUE, "tuple", "min", "max", "join", "extend", "update", "Counter"}
_JSON_WORDS = {"null": "None", "true": "True", "false": "False"}
_VALUE_USES = (
    *(ast.Expr, ast.Subscript, ast.Attribute, ast.FormattedValue),
    *(ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare),
)

Mistake = tuple[int, str]  # its line, and what the model is told


def find_mistakes(tree: SyntaxTree, functions: Mapping[str, Function]) -> list[Mistake]:
    """The first few. Each check stops when it has found enough, since a suggestion is slow to work out."""
    tools = {name: functions[name] for name in tree.uses if name in functions and name not in tree.bound}
    checks = (
        _unknown_names(tree, functions),
        _wrong_definitions(tree, functions),
        _wrong_calls(tree, tools),
        _writes_in_generators(tree, tools),
    )
    found = set(chain.from_iterable(islice(check, _MAX_MISTAKES) for check in checks))
    return sorted(found)[:_MAX_MISTAKES]


def _unknown_names(tree: SyntaxTree, functions: Mapping[str, Function]) -> Iterator[Mistake]:
    if "*" in tree.bound:  # an import may have brought any name
        return
    for name, uses in tree.uses.items():
        if name in tree.bound or name in functions or name in BUILTINS:
            continue
        if name in _JSON_WORDS:
            advice = f". In Python it is {_JSON_WORDS[name]}."
        elif (attribute := tree.attribute_of(uses[0])) in functions:
            advice = f". A tool is a plain function: write {attribute}(…)."
        elif not (advice := suggestion(name, [*functions, *tree.bound])):
            advice = ". It is no tool, and a program keeps nothing from an earlier one. Is an import missing?"
        yield uses[0].lineno, f"NameError: {name!r} is not defined{advice}"


def _wrong_definitions(tree: SyntaxTree, functions: Mapping[str, Function]) -> Iterator[Mistake]:
    for statement in tree.statements:
        if not isinstance(statement, DEFINITIONS):
            continue
        name = statement.name
        if name in functions:
            yield statement.lineno, f"{name} is a tool, and is defined already. Just call it."
        elif statement is tree.statements[-1] and name not in tree.uses:
            start = "await " if isinstance(statement, ast.AsyncFunctionDef) else ""
            yield statement.lineno, f"{name} is never called. End the program with `{start}{name}(…)`."


def _wrong_calls(tree: SyntaxTree, tools: Mapping[str, Function]) -> Iterator[Mistake]:
    for call in sorted(tree.calls, key=lambda call: call.lineno):
        if not isinstance(call.func, ast.Name):
            continue
        name = call.func.id
        if name in tools:
            try:
                _check_arguments(call, tools[name])
            except TypeError as error:
                yield call.lineno, f"TypeError: {error}"
        is_coroutine = name in tree.coroutines or (name in tools and tree.is_async)
        if is_coroutine and _lacks_await(tree, call):
            yield call.lineno, f"{name} is async. Write `await {name}(…)` to run it and get its value."
        if name == "map" and name not in tree.bound and _is_dropped(tree, call):
            yield call.lineno, "This map is never read, so it calls nothing. Write a `for` loop."


def _check_arguments(call: ast.Call, function: Function) -> None:
    """Raises `TypeError`."""
    positional = [each for each in call.args if not isinstance(each, ast.Starred)]
    keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
    if len(positional) == 1 and not keywords and not isinstance(positional[0], ast.Constant):
        return  # it may be a dict of all the arguments
    unpacks_more = len(positional) + len(keywords) < len(call.args) + len(call.keywords)
    function.bind(positional, keywords, partly=unpacks_more)


def _is_dropped(tree: SyntaxTree, call: ast.Call) -> bool:
    match tree.parents[call]:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name not in tree.uses
    return isinstance(tree.parents[call], ast.Expr)


def _lacks_await(tree: SyntaxTree, call: ast.Call) -> bool:
    """A coroutine is true, so `if is_late(id=1):` would take the wrong branch in silence."""
    match tree.parents[call]:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return all(_needs_value(tree, use) for use in tree.uses.get(name, ()))
    return _needs_value(tree, call)


def _needs_value(tree: SyntaxTree, node: ast.expr) -> bool:
    parent = tree.parents[node]
    if isinstance(parent, ast.Call):
        return isinstance(parent.func, ast.Name) and parent.func.id in (*_READ_A_VALUE, "enumerate")
    is_tested = node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
    return is_tested or node is getattr(parent, "iter", None) or isinstance(parent, _VALUE_USES)


def _writes_in_generators(tree: SyntaxTree, tools: Mapping[str, Function]) -> Iterator[Mistake]:
    """In Python, `any(pay(card) for card in cards)` stops at the first success. The interpreter would pay all."""
    writers = [name for name, function in tools.items() if function.tool.effect != "read"]
    for name in writers:  # which grows by the program's own functions that lead to one
        runs_unawaited = not tree.is_async or (name not in tools and name not in tree.coroutines)
        for use in tree.uses.get(name, ()):
            runs = runs_unawaited
            for node in tree.ancestors(use):
                runs |= isinstance(node, ast.Await)
                if isinstance(node, DEFINITIONS) and node.name not in writers:
                    writers.append(node.name)
                elif isinstance(node, ast.GeneratorExp) and runs and _may_stop_early(tree, node, use):
                    yield use.lineno, f"A generator here cannot stop early. Call {name} in a `for` loop."


def _may_stop_early(tree: SyntaxTree, generator: ast.GeneratorExp, use: ast.Name) -> bool:
    parent = tree.parents[generator]
    runs_once = generator.generators[0].iter in tree.ancestors(use)
    return not (runs_once or isinstance(parent, ast.Starred) or called_name(parent) in _EXHAUST_A_GENERATOR)
