"""Programs that run one of the project's tests under a stress.

A stress is a prelude that defines the decorator `stressed`, and perhaps an edit of the test. The
first program is a script with just the definitions that the test needs. The second is the test's
whole file, to be run by pytest in the project. The harness finds out which of them works.
"""

from __future__ import annotations

import ast
import inspect
import os
import pathlib
import sys
import textwrap
import tokenize
import unittest
from contextlib import suppress
from typing import Any, Callable, NamedTuple

from .plugin import SESSION, run_test

_SET_UP = ("setUp", "setup", "__")
_LONGEST_VALUE = 2000


class Stressor(NamedTuple):
    prelude: str
    # The same with the stress turned off.
    control: str
    # Changes the syntax tree of the file in place.
    edit: Callable[[ast.Module], None] = lambda tree: None
    file: str = ""
    line: int = 0


def function_of(item: Any) -> Any:
    function = item.function
    inner = getattr(getattr(function, "hypothesis", None), "inner_test", function)
    return inspect.unwrap(inner)


def parse(file: str) -> ast.Module:
    with tokenize.open(file) as source:
        return ast.parse(source.read())


def definition_of(function: Any, tree: ast.Module) -> ast.FunctionDef:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first == function.__code__.co_firstlineno:
                return node
    raise LookupError(function)


def block_at(root: ast.AST, line: int) -> tuple[list[ast.stmt], int]:
    """Return the innermost statement on a line, as its block and its index there."""
    found = None
    for node in ast.walk(root):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            for index, statement in enumerate(block if isinstance(block, list) else ()):
                if statement.lineno <= line <= statement.end_lineno:
                    found = block, index
    if found is None:
        raise LookupError(line)
    return found  # type: ignore[return-value]


def names_in(*nodes: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        names.update(part.id for part in ast.walk(node) if isinstance(part, ast.Name))
    return names


def programs_for(item: Any, stresses: list[Stressor]) -> list[dict[str, str]]:
    """Return a script for each stress, and then the test's file under the first."""

    def describe(test: object) -> None:
        # In a child, and with the fixtures as the test would get them.
        for stress in stresses:
            with suppress(Exception):
                _note(stress, "", _ScriptWriter(item, stress).text())
        with suppress(Exception):
            file = function_of(item).__code__.co_filename
            if stresses[0].file in ("", file) and not os.path.relpath(file).startswith(".."):
                _note(stresses[0], os.path.relpath(file), _whole_file(item, stresses[0], file))
        os._exit(0)

    return [note for note in run_test(item, wrap=describe).notes if "text" in note]


def _note(stress: Stressor, file: str, parts: tuple[str, str]) -> None:
    head, tail = parts
    text, control = (f"{head}{prelude}\n\n{tail}\n" for prelude in (stress.prelude, stress.control))
    SESSION.note(file=file, text=text, control=control)


def _whole_file(item: Any, stress: Stressor, file: str) -> tuple[str, str]:
    tree = parse(file)
    definition = definition_of(function_of(item), tree)
    stress.edit(tree)
    definition.decorator_list.append(ast.Name("stressed"))
    futures = [node for node in tree.body if getattr(node, "module", "") == "__future__"]
    tree.body = [node for node in tree.body if node not in futures]
    return "".join(f"{ast.unparse(node)}\n" for node in futures), ast.unparse(tree)


class _WithoutPytest(ast.NodeTransformer):
    """Takes out the marks, and turns `pytest.raises` into `contextlib.suppress`."""

    def visit_FunctionDef(self, node: Any) -> Any:
        node.decorator_list = [
            decorator for decorator in node.decorator_list if "pytest" not in names_in(decorator)
        ]
        # An annotation may name what is imported only for a type checker.
        for part in ast.walk(node):
            if isinstance(part, ast.arg):
                part.annotation = None
        node.returns = None
        return self.generic_visit(node)

    visit_ClassDef = visit_FunctionDef

    def visit_With(self, node: ast.With) -> Any:
        for entry in node.items:
            call = entry.context_expr
            if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("pytest."):
                errors = call.args[:1] if ast.unparse(call.func) == "pytest.raises" else []
                entry.context_expr = ast.Call(ast.Name("contextlib.suppress"), errors, [])
        return self.generic_visit(node)


class _ScriptWriter:
    def __init__(self, item: Any, stress: Stressor) -> None:
        self._item, self._stress = item, stress
        self._trees: dict[str, ast.Module] = {}
        self._imports: dict[str, None] = {}
        # By file, the top-level statements that are needed.
        self._kept: dict[str, set[ast.stmt]] = {}
        self._named: set[tuple[str, str]] = set()
        self._main: list[str] = []
        # pytest's own fixtures, such as capsys. The script does without what uses them.
        self._missing: set[str] = set()

    def text(self) -> tuple[str, str]:
        item, function = self._item, function_of(self._item)
        parameters = list(inspect.signature(function).parameters)[1 if item.cls else 0 :]
        arguments = ", ".join(self._argument(name) for name in parameters)
        if not item.cls:
            self._need(function.__name__, function.__globals__)
            self._main.append(f"{function.__name__}({arguments})")
        else:
            self._call_method(function.__name__, arguments)
        for node in ast.walk(self._tree(function.__code__.co_filename)):
            if isinstance(node, ast.FunctionDef) and node.name == function.__name__:
                body = [part for part in node.body if self._missing.isdisjoint(names_in(part))]
                node.body = body or [ast.Pass()]
        definitions = []
        for file, kept in self._kept.items():
            definitions += [ast.unparse(node) for node in self._trees[file].body if node in kept]
        main = "@stressed\ndef main():\n" + textwrap.indent("\n".join(self._main), "    ")
        text = "\n\n\n".join([*definitions, main, "main()"])
        if "contextlib." in text and "import contextlib" not in self._stress.prelude:
            self._imports["import contextlib"] = None
        return "".join(f"{line}\n" for line in self._imports), text

    def _call_method(self, method: str, arguments: str) -> None:
        cls = self._item.cls
        self._need(cls.__name__, vars(sys.modules[cls.__module__]))
        if issubclass(cls, unittest.TestCase):
            self._main += [f"{cls.__name__}.setUpClass()", f"{cls.__name__}({method!r}).debug()"]
            return
        self._main.append(f"case = {cls.__name__}()")
        if set_up := getattr(cls, "setup_method", None):
            argument = "None" if set_up.__code__.co_argcount > 1 else ""
            self._main.append(f"case.setup_method({argument})")
        self._main.append(f"case.{method}({arguments})")

    def _argument(self, name: str, fixture: str = "") -> str:
        """Return `name=value`, where a fixture that makes an object is called."""
        if name == "request":
            self._imports["import types"] = None
            param = getattr(self._item, "callspec", None) and self._item.callspec.params.get(
                fixture
            )
            return f"request=types.SimpleNamespace(param={self._expression(param)})"
        value = self._item._request.getfixturevalue(name)
        if isinstance(value, pathlib.Path) and name == "tmp_path":
            self._imports["import pathlib, tempfile"] = None
            return f"{name}=pathlib.Path(tempfile.mkdtemp())"
        function = inspect.unwrap(self._item._fixtureinfo.name2fixturedefs[name][-1].func)
        if not self._is_stressed(function):
            with suppress(ValueError):
                return f"{name}={self._expression(value)}"
        if function.__module__.startswith("_pytest"):
            self._missing.add(name)
            return f"{name}=None"
        if not any(line.startswith(f"{name}_value =") for line in self._main):
            self._need(function.__name__, function.__globals__)
            parameters = inspect.signature(function).parameters
            listed = ", ".join(self._argument(parameter, name) for parameter in parameters)
            call = f"{function.__name__}({listed})"
            if inspect.isgeneratorfunction(function):
                call = f"next({name}_fixture := {call})"
            self._main.append(f"{name}_value = {call}")
        return f"{name}={name}_value"

    def _is_stressed(self, function: Any) -> bool:
        if function.__code__.co_filename != self._stress.file:
            return False
        lines, first = inspect.getsourcelines(function)
        return first <= self._stress.line < first + len(lines)

    def _expression(self, value: Any) -> str:
        """Return source for a plain value, or one that can be imported. Else raise ValueError."""
        if inspect.ismodule(value) and _is_installed(value):
            self._imports[f"import {value.__name__}"] = None
            return str(value.__name__)
        if inspect.isclass(value) or inspect.isroutine(value):
            module, name = sys.modules.get(getattr(value, "__module__", None) or ""), value.__name__
            if module and getattr(module, name, None) is value:
                if _is_installed(module):
                    return f"{self._expression(module)}.{name}"
                self._need(name, vars(module))
                return name
        with suppress(SyntaxError, TypeError, RecursionError):
            text = repr(value) if type(value).__module__ == "builtins" else "?"
            if len(text) < _LONGEST_VALUE and ast.literal_eval(text) == value:
                return text
        raise ValueError(type(value))

    def _need(self, name: str, variables: dict[str, Any]) -> None:
        """Keep the statements that define a global of a test module, and all that they use."""
        file = variables["__file__"]
        if (file, name) in self._named or name not in variables:
            return
        self._named.add((file, name))
        for node in self._tree(file).body:
            if name not in _bound_by(node):
                continue
            if isinstance(node, ast.Import):
                kept = [
                    alias
                    for alias in node.names
                    if (alias.asname or alias.name.partition(".")[0]) == name
                ]
                self._imports[ast.unparse(ast.Import(kept))] = None
                continue
            if not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                # As for `from .helpers import x`, or `x = pytest.importorskip("x")`.
                with suppress(ValueError):
                    if (value := self._expression(variables[name])) != name:
                        self._imports[_binding(name, value)] = None
                    return
            if isinstance(node, ast.ImportFrom):
                kept = [alias for alias in node.names if (alias.asname or alias.name) == name]
                self._imports[ast.unparse(ast.ImportFrom(node.module, kept, node.level))] = None
                continue
            if isinstance(node, ast.ClassDef):
                self._drop_other_tests(node)
            self._kept.setdefault(file, set()).add(node)
            for used in sorted(names_in(node)):
                self._need(used, variables)
        if not any(name in _bound_by(node) for node in self._tree(file).body):  # from x import *
            with suppress(ValueError):
                self._imports[_binding(name, self._expression(variables[name]))] = None

    def _drop_other_tests(self, cls: ast.ClassDef) -> None:
        wanted = function_of(self._item).__name__
        methods = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
        unused = {name for name in methods if name.startswith("test") and name != wanted}
        if wanted in methods:
            needed = [name for name in methods if name == wanted or name.startswith(_SET_UP)]
            for name in needed:
                used = {getattr(part, "attr", "") for part in ast.walk(methods[name])}
                needed += sorted(used & (methods.keys() - set(needed)))
            unused = methods.keys() - set(needed)
        kept = [node for node in cls.body if getattr(node, "name", None) not in unused]
        cls.body = kept or [ast.Pass()]

    def _tree(self, file: str) -> ast.Module:
        if file not in self._trees:
            tree = parse(file)
            if file == self._stress.file:
                self._stress.edit(tree)
            self._trees[file] = _WithoutPytest().visit(tree)
        return self._trees[file]


def _binding(name: str, expression: str) -> str:
    module, _, attribute = expression.rpartition(".")
    if module in sys.modules and attribute == name:
        return f"from {module} import {name}"
    return f"{name} = {expression}"


def _bound_by(node: ast.stmt) -> set[str]:
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return {node.name}
    names = set()
    for part in ast.walk(node):
        if isinstance(part, ast.alias):
            names.add(part.asname or part.name.partition(".")[0])
        elif isinstance(part, (ast.FunctionDef, ast.ClassDef)):
            names.add(part.name)
        elif isinstance(part, ast.Name) and isinstance(getattr(part, "ctx", None), ast.Store):
            names.add(part.id)
    return names


def _is_installed(module: Any) -> bool:
    """Tell whether a module is there without the project's tree, whose built files are links."""
    file = getattr(module, "__file__", None)
    return not (file and os.path.realpath(file).startswith(os.path.join(SESSION.folder, "")))
