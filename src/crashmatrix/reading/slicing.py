"""Cutting a script down: without some imports and what uses them, or to some statements.

This is pure. What stays keeps its text, and a source that does not parse is returned unchanged.
"""

import ast
import warnings
from collections.abc import Collection

from crashmatrix.reading.dependents import Dependents
from crashmatrix.reading.languages import parsed
from crashmatrix.reading.source_edits import edited

# The line and column at which a statement starts.
StatementId = tuple[int, int]


def imported_modules(source: bytes) -> list[str]:
    """Return the top-level names of the absolute imports anywhere in the source, in order."""
    modules = []
    for node in _statements_of(parsed(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.append(node.module)
    return list(dict.fromkeys(module.partition(".")[0] for module in modules))


def without_imports(source: bytes, modules: Collection[str]) -> bytes:
    """Remove the imports of these top-level modules, and the statements that depend on them.

    A function or class loses just those statements of its body. An annotation that needs a
    module becomes `object`, and an `except` clause that does catches nothing.
    """
    tree = parsed(source)
    if tree is None:
        return source
    try:
        dependents = Dependents(tree, modules)
    except RecursionError:  # a chain of a thousand `elif`s, say
        return source
    return _without_unbound_nonlocals(edited(source, tree, dependents.dropped, dependents.replaced))


def statements(source: bytes) -> list[StatementId]:
    """Return the ids of all statements at any depth, each compound one before those within it."""
    return list(map(_id_of, _statements_of(parsed(source))))


def with_only(source: bytes, kept: Collection[StatementId]) -> bytes:
    """Remove all other statements. A compound statement takes its body along."""
    tree, wanted = parsed(source), set(kept)
    if tree is None:
        return source
    dropped = {node for node in _statements_of(tree) if _id_of(node) not in wanted}
    return _without_unbound_nonlocals(edited(source, tree, dropped, {}))


def _id_of(node: ast.stmt) -> StatementId:
    return node.lineno, node.col_offset


def _statements_of(tree: ast.Module | None) -> list[ast.stmt]:
    nodes = ast.walk(tree) if tree else ()
    return sorted((node for node in nodes if isinstance(node, ast.stmt)), key=_id_of)


def _without_unbound_nonlocals(source: bytes) -> bytes:
    """Remove each `nonlocal` whose variable is gone, since that is a syntax error."""
    while b"nonlocal" in source and (tree := parsed(source)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(tree, "script", "exec", dont_inherit=True)
        except SyntaxError as error:
            on_line = (node for node in _statements_of(tree) if node.lineno == error.lineno)
            unbound = {node for node in on_line if isinstance(node, ast.Nonlocal)}
            if unbound:
                source = edited(source, tree, unbound, {})
                continue
        break
    return source
