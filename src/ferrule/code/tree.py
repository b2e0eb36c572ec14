"""A program's syntax tree, indexed by name and by parent."""

import ast
from collections import defaultdict
from collections.abc import Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class SyntaxTree:
    """Scopes are not told apart: a name that is bound anywhere counts as bound everywhere."""

    def __init__(self, module: ast.Module) -> None:
        self.statements = module.body
        self.parents: dict[ast.AST, ast.AST] = {}  # outer nodes come first
        self.bound: set[str] = set()
        self.coroutines: set[str] = set()  # the names of the program's own async functions
        self.uses: dict[str, list[ast.Name]] = defaultdict(list)
        self.calls: list[ast.Call] = []
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.is_async = False
        nodes: list[ast.AST] = [module]
        for node in nodes:
            self._index(node)
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)  # it is never evaluated
            for child in ast.iter_child_nodes(node):
                if child is not annotation:
                    self.parents[child] = node
                    nodes.append(child)

    def _index(self, node: ast.AST) -> None:
        match node:
            case ast.Name(ctx=ast.Load()):
                self.uses[node.id].append(node)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                self.bound.add(name)
            case ast.Import() | ast.ImportFrom():
                self.imports.append(node)
            case ast.alias():
                self.bound.add(node.asname or node.name.partition(".")[0])
            case ast.Call():
                self.calls.append(node)
                self.is_async |= called_name(node) in ("gather", "create_task")
                self.is_async |= called_name(node) == "run" and isinstance(node.func, ast.Attribute)
            case ast.Await():
                self.is_async = True
            case ast.AsyncFunctionDef():
                self.bound.add(node.name)
                self.coroutines.add(node.name)
            case _ if isinstance(defined := getattr(node, "name", None), str):  # a function, class, handler or pattern
                self.bound.add(defined)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_under(self, node: ast.AST, *kinds: type[ast.AST]) -> bool:
        return any(isinstance(each, kinds) for each in self.ancestors(node))

    def attribute_of(self, use: ast.Name) -> str:
        """The `run` of `asyncio.run`. Empty if the name is used in another way."""
        parent = self.parents[use]
        return parent.attr if isinstance(parent, ast.Attribute) else ""


def called_name(node: ast.AST) -> str:
    """Empty, unless it is a call of a named function or method."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""
