"""Small changes to a program's text, where the interpreter differs from Python. Every line keeps its number."""

import ast
from collections import defaultdict

from ferrule.code.tree import SyntaxTree, called_name

GATHER = "_ferrule_gather"  # the interpreter's own takes no `return_exceptions`
ITER = "_ferrule_iter"  # its generator expressions are lists, which `next` does not take
WATCH = "_ferrule_watch"  # it drops a coroutine that is never awaited, in silence

Edit = tuple[int, int, str]  # from which column, to which, and the new text


def rewrite(tree: SyntaxTree, lines: list[str]) -> str:
    edits: dict[int, list[Edit]] = defaultdict(list)  # by line
    for node in tree.parents:
        if isinstance(node, ast.Call) and called_name(node) == "gather" and node.keywords:
            name = node.func
            if name.lineno == name.end_lineno and name.end_col_offset:
                edits[name.lineno].append((name.col_offset, name.end_col_offset, GATHER))
        elif isinstance(node, ast.Call | ast.GeneratorExp) and (opening := _wrapper(tree, node)):
            assert node.end_lineno and node.end_col_offset
            edits[node.lineno].append((node.col_offset, node.col_offset, opening))
            edits[node.end_lineno].append((node.end_col_offset, node.end_col_offset, ")"))
    return "\n".join(_edited(line, edits[number]) for number, line in enumerate(lines, 1))


def _wrapper(tree: SyntaxTree, node: ast.Call | ast.GeneratorExp) -> str:
    """What goes before the node, with one bracket left open. Empty if the node stays as it is."""
    parent, name = tree.parents[node], called_name(node)
    if isinstance(node, ast.GeneratorExp) and (isinstance(parent, ast.Assign) or called_name(parent) == "next"):
        opening = f"({ITER}"  # the node's own brackets may be those of the call around it
    elif name in tree.coroutines and not isinstance(parent, ast.Await):
        opening = f"{WATCH}({name!r}, "
    else:
        return ""
    return "" if tree.is_under(node, ast.JoinedStr) else opening  # where Python 3.11 may give wrong places


def _edited(line: str, edits: list[Edit]) -> str:
    encoded = line.encode()  # columns are counted in bytes
    parts, done = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
        parts += [encoded[done:start].decode(), text]
        done = end
    return "".join(parts) + encoded[done:].decode()
