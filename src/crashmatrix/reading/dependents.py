"""Finding the statements of a script that cannot run without some of its imports. This is pure.

A name is *lost* from the dropped statement that bound it, until a kept one binds it again. This
is a guess from the text alone, so a caller must run the script that is left.
"""

import ast
import builtins
from collections.abc import Collection, Iterator

from crashmatrix.reading.source_edits import Replaceable, bodies_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef


class Dependents:
    def __init__(self, tree: ast.Module, modules: Collection[str]) -> None:
        self.dropped: set[ast.stmt] = set()
        # The rest of a split import, and stand-ins for annotations and exception classes.
        self.replaced: dict[Replaceable, str] = {}
        self._modules = modules
        # Lost in every scope: globals that a function sets, and attributes such as `self.model`.
        self._lost_everywhere = self._names_from_star_imports(tree)
        # Functions that have lost the statements that return their values.
        self._valueless: set[str] = set()
        while True:
            known = len(self._lost_everywhere) + len(self._valueless)
            self._visit_scope(tree, set())
            if known == len(self._lost_everywhere) + len(self._valueless):
                break

    def _names_from_star_imports(self, tree: ast.Module) -> set[str]:
        """Return the names that only a `from module import *` can have bound, if all those go."""
        stars, used, bound = [], set[str](), set(vars(builtins))
        for node in ast.walk(tree):
            bound.update(_bound_by(node))
            if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                stars.append(node)
            elif isinstance(node, ast.Name) and not node.id.startswith("__"):
                used.add(node.id)
        return used - bound if stars and all(map(self._removed_aliases, stars)) else set()

    def _removed_aliases(self, node: ast.stmt) -> list[ast.alias]:
        if isinstance(node, ast.Import):
            return [alias for alias in node.names if _top(alias.name) in self._modules]
        if isinstance(node, ast.ImportFrom) and not node.level:
            return node.names if _top(node.module or "") in self._modules else []
        return []

    def _visit_scope(self, scope: ast.Module | _Function, outer: set[str]) -> None:
        nodes = list(_in_scope(scope))
        shared, local = set[str](), set[str]()
        for node in nodes:
            local.update(_bound_by(node))
            if isinstance(node, ast.Global | ast.Nonlocal):
                shared.update(node.names)
        lost = outer | self._lost_everywhere
        if not isinstance(scope, ast.Module):
            lost -= local - shared
        functions: list[_Function] = []
        self._visit_block(scope.body, lost, functions)
        self._lost_everywhere |= {name for name in lost if "." in name or name in shared - outer}
        # A function's body runs later, when the names around it are as they are at the end.
        for function in functions:
            self._visit_scope(function, lost)
        returns = [node for node in nodes if isinstance(node, ast.Return) and node.value]
        if returns and not isinstance(scope, ast.Module):
            is_gone = (node in self.dropped or self._is_valueless(node.value) for node in returns)
            if all(is_gone):
                self._valueless.add(scope.name)

    def _visit_block(
        self, block: list[ast.stmt], lost: set[str], functions: list[_Function]
    ) -> None:
        for node in block:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._visit_import(node, lost)
            elif node in self.dropped or self._header_depends(node, lost):
                self.dropped.update(part for part in ast.walk(node) if isinstance(part, ast.stmt))
                # `total += ...` leaves the name bound.
                if not isinstance(node, ast.AugAssign):
                    lost.update(_names_set(node, with_bodies=True))
            elif isinstance(node, ast.Assign | ast.AnnAssign) and self._is_valueless(node.value):
                # The call stays, since the bug may be in it.
                assert node.value
                lost.update(_names_set(node))
                if isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Name):
                    self.replaced[node] = ast.unparse(node.value)
            else:
                self._visit_bodies(node, lost, functions)

    def _visit_import(self, node: ast.Import | ast.ImportFrom, lost: set[str]) -> None:
        removed = self._removed_aliases(node)
        kept = [alias for alias in node.names if alias not in removed]
        lost.update(alias.asname or _top(alias.name) for alias in removed)
        lost.difference_update(alias.asname or _top(alias.name) for alias in kept)
        if not kept:
            self.dropped.add(node)
        elif removed:
            self.replaced[node] = ast.unparse(ast.Import(kept))

    def _visit_bodies(self, node: ast.stmt, lost: set[str], functions: list[_Function]) -> None:
        lost.difference_update(_names_set(node))
        if isinstance(node, _Function):
            functions.append(node)
        elif isinstance(node, ast.ClassDef):
            inside = set(lost)
            self._visit_block(node.body, inside, functions)
            for name in inside - lost:
                self._lost_everywhere |= {f"{owner}.{name}" for owner in (node.name, "self", "cls")}
        else:
            # Any one of the branches may be the one that runs.
            after = set[str]()
            for block in bodies_of(node):
                inside = lost | after if hasattr(node, "handlers") else set(lost)
                self._visit_block(block, inside, functions)
                after |= inside
            lost |= after

    def _header_depends(self, node: ast.stmt, lost: set[str]) -> bool:
        """Tell whether a statement needs a lost name, apart from the statements within it."""
        optional: dict[ast.AST, str] = {}
        parts = list(_header(node))
        for part in parts:
            for field in ("annotation", "returns"):
                if annotation := getattr(part, field, None):
                    optional[annotation] = "object"
            if isinstance(part, ast.ExceptHandler) and part.type:
                optional[part.type] = "()"
        for part in parts:
            if isinstance(part, ast.expr) and self._depends(part, lost):
                if part not in optional:
                    return True
                self.replaced[part] = optional[part]
        if isinstance(node, ast.AugAssign):
            return _dotted(node.target) in lost
        return isinstance(node, ast.For) and self._is_valueless(node.iter)

    def _depends(self, expression: ast.expr, lost: set[str]) -> bool:
        own = set[str]()  # of lambdas and comprehensions
        for node in ast.walk(expression):
            own.update(_bound_by(node))
        for node in ast.walk(expression):
            if isinstance(node, ast.Attribute | ast.Subscript) and self._is_valueless(node.value):
                return True
            is_used = isinstance(getattr(node, "ctx", None), ast.Load | ast.Del)
            if is_used and (name := _dotted(node)) in lost and name not in own:
                return True
        return False

    def _is_valueless(self, value: ast.expr | None) -> bool:
        if not isinstance(value, ast.Call):
            return False
        return _dotted(value.func).removeprefix("self.") in self._valueless


def _top(module: str) -> str:
    return module.partition(".")[0]


def _dotted(node: ast.AST) -> str:
    """Return a name such as `a` or `a.b.c`, or nothing for any other expression."""
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(node, ast.alias):
        yield node.asname or _top(node.name)
    elif isinstance(node, _Definition | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        yield from filter(None, [node.name])


def _names_set(statement: ast.stmt, *, with_bodies: bool = False) -> Iterator[str]:
    """Yield the names and attributes that a statement binds in its own scope."""
    if isinstance(statement, _Definition):
        yield statement.name
        return
    for node in _in_scope(statement, with_bodies=with_bodies):
        yield from _bound_by(node)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from filter(None, [_dotted(node)])


def _in_scope(parent: ast.AST, *, with_bodies: bool = True) -> Iterator[ast.AST]:
    """Yield the nodes below a node, without entering those that have names of their own."""
    waiting = list(ast.iter_child_nodes(parent))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.stmt) and not with_bodies:
            continue
        yield node
        if not isinstance(node, _Definition | ast.Lambda | ast.comprehension):
            waiting += ast.iter_child_nodes(node)


def _header(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a statement and its parts, down to whole expressions, but no statement within it."""
    yield node
    if not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.stmt):
                yield from _header(child)
