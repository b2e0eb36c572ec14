"""Small changes to a program's text, where the interpreter differs from Python. Every line keeps its number."""

import ast
from collections import defaultdict

GATHER = "_ferrule_gather"  # the interpreter's own takes no `return_exceptions`
ITER = "_ferrule_iter"  # its generator expressions are lists, which `next` does not take
WATCH = "_ferrule_watch"  # it drops a coroutine that is never awaited, in silence


class Rewriter:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._edits: dict[int, list[tuple[int, int, str]]] = defaultdict(list)  # by line: from, to, and the new text

    def replace(self, node: ast.expr, text: str) -> None:
        if node.lineno == node.end_lineno and node.end_col_offset:
            self._edits[node.lineno].append((node.col_offset, node.end_col_offset, text))

    def wrap(self, node: ast.expr, opening: str) -> None:
        """`opening` has one open bracket. Wrap the outer of two nodes first."""
        assert node.end_lineno and node.end_col_offset
        self._edits[node.lineno].append((node.col_offset, node.col_offset, opening))
        self._edits[node.end_lineno].append((node.end_col_offset, node.end_col_offset, ")"))

    def source(self) -> str:
        lines = self._lines.copy()
        for number, edits in self._edits.items():
            line, parts, done = lines[number - 1].encode(), [], 0  # columns are counted in bytes
            for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
                parts += [line[done:start].decode(), text]
                done = end
            lines[number - 1] = "".join(parts) + line[done:].decode()
        return "\n".join(lines)
