"""Joining a program's modules into one script. This is pure.

Names are not kept apart, so the script may behave differently. Whoever uses it must run it first.
"""

import ast
from collections.abc import Mapping
from importlib.util import resolve_name

from crashmatrix.reading.languages import parsed


def as_one_script(main: bytes, modules: Mapping[str, bytes], package: str = "") -> bytes:
    """Put the code of each of these modules in place of its first import.

    Args:
        main: The script that the program starts with.
        modules: The source of each file, by a path such as `app/model.py`.
        package: The package that the script is in, if it was started with `-m`.
    """
    inliner = _Inliner(modules)
    body = inliner.statements_of(main, package)
    script = ast.Module([*inliner.futures, *body], [])
    return ast.unparse(ast.fix_missing_locations(script)).encode() + b"\n"


class _Inliner(ast.NodeTransformer):
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._paths: dict[str, str] = {}
        self._packages: set[str] = set()
        for path in files:
            if path.endswith(".py"):
                parts = path.removesuffix(".py").split("/")
                self._paths[".".join(parts).removesuffix(".__init__")] = path
                self._packages.update(".".join(parts[:end]) for end in range(1, len(parts)))
        self._inlined: set[str] = set()
        # The module that each name stands for, and the package of the code that is being read.
        self._aliases: dict[str, str] = {}
        self._package = ""
        # The file of that code, unless it is the main script.
        self._file = ""
        self.futures: list[ast.stmt] = []

    def statements_of(self, source: bytes, package: str) -> list[ast.stmt]:
        tree, outer = parsed(source), self._package
        self._package = package
        body: list[ast.stmt] = self.visit(tree).body if tree else []
        self._package = outer
        return body

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        for alias in node.names:
            if self._is_own(alias.name):
                body += self._code_of(alias.name)
                top = alias.name.partition(".")[0]
                self._aliases[alias.asname or top] = alias.name if alias.asname else top
            else:
                body.append(ast.Import([alias]))
        return body or [ast.Pass()]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module = node.module or ""
        if node.level and self._package.count(".") + bool(self._package) >= node.level:
            module = resolve_name("." * node.level + module, self._package)
        if module == "__future__":
            self.futures.append(node)
            return []
        if not self._is_own(module):
            return [node]
        body = self._code_of(module)
        for alias in node.names:
            if self._is_own(inner := f"{module}.{alias.name}"):
                body += self._code_of(inner)
                self._aliases[alias.asname or alias.name] = inner
            elif alias.asname:
                body += ast.parse(f"{alias.asname} = {alias.name}").body
        return body or [ast.Pass()]

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if self._module_named(node.value):
            return ast.Name(node.attr, node.ctx)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self._file) if node.id == "__file__" and self._file else node

    def visit_If(self, node: ast.If) -> ast.AST:
        if ast.unparse(node.test) == "__name__ == '__main__'" and self._file:
            return ast.Pass()
        return self.generic_visit(node)

    def _module_named(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self._aliases.get(node.id)
        if isinstance(node, ast.Attribute) and (outer := self._module_named(node.value)):
            return f"{outer}.{node.attr}" if self._is_own(f"{outer}.{node.attr}") else None
        return None

    def _is_own(self, module: str) -> bool:
        return module in self._paths or module in self._packages

    def _code_of(self, module: str) -> list[ast.stmt]:
        """Return the statements of the module and of its packages, unless they were had before."""
        body, parts, outer = list[ast.stmt](), module.split("."), self._file
        for end in range(1, len(parts) + 1):
            name = ".".join(parts[:end])
            if name in self._paths and name not in self._inlined:
                self._inlined.add(name)
                package = name if name in self._packages else name.rpartition(".")[0]
                self._file = self._paths[name]
                body += self.statements_of(self._files[self._file], package)
        self._file = outer
        return body
