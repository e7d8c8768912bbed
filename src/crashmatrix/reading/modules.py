"""What a program needs from outside: modules and data files."""

import ast
import re
from collections.abc import Collection, Iterator

from crashmatrix.model.module_names import is_standard_module, provided_name
from crashmatrix.reading.languages import name_in, nodes_of, parsed
from crashmatrix.reading.names import top_module
from crashmatrix.reading.natives import imports_of

# Neither an address, nor a file that every Linux has.
_FILE = re.compile(r"(?!/(dev|etc|proc|sys|usr)/|\w+://)[\w./\\~: -]{0,200}\w\.\d?[A-Za-z]\w{1,7}")
_READS = re.compile(
    r"(?i)open|read(?<!thread)|load(?!s$)|from_?(file|path|txt)|^scan_|^(iter)?parse$"
    r"|(file|dataset|document|capture|image)$"
)
_WRITES = re.compile(r"(?i)write|save|dump|^to_|tofile|export|touch|create|copy|download|temp")
_WRITING_MODE = re.compile(r"[wax][bt+-]{0,2}([:|]\w*)?")


def foreign_modules(files: dict[str, str], built: Collection[str]) -> list[str]:
    """Return the modules that need a package, in order. What a `try` guards may be missing."""
    own = {top_module(name) for name in (*files, *built)}
    found: list[str] = []
    for name, code in files.items():
        if name.endswith(".py") and (tree := parsed(code)):
            found += _imported(tree)
        elif name.endswith((".py", ".pyx")):
            found += sorted(imports_of(code) - {"libc", "libcpp", "cpython", "posix", "openmp"})
    names = dict.fromkeys(filter(str.isascii, map(provided_name, found)))
    return [name for name in names if name not in own and not is_standard_module(name)]


def _imported(node: ast.AST) -> Iterator[str]:
    caught = [ast.unparse(clause.type) for clause in getattr(node, "handlers", ()) if clause.type]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield f"{node.module}.{node.names[0].name}"
    elif not re.search("ImportError|ModuleNotFoundError", " ".join(caught)):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt | ast.excepthandler):
                yield from _imported(child)


def files_read(code: str) -> list[str]:
    """Return the files that the code reads by a literal name, and never writes."""
    variables: dict[str, list[str]] = {}
    for node in nodes_of(code, ast.Assign):
        variables[name_in(node.targets[0])] = list(_files_in([node.value], variables))[:5]
    read, written = list[str](), set[str]()
    for call in nodes_of(code, ast.Call):
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        has_mode = any(_WRITING_MODE.fullmatch(_text_of(argument)) for argument in arguments)
        if _WRITES.search(name_in(call.func)) or has_mode:
            written.update(_files_in([call.func, *arguments], variables))
        elif _READS.search(name_in(call.func)):
            read += _files_in([call.func, *arguments], variables)
    return [name for name in dict.fromkeys(read) if name not in written]


def _files_in(pending: list[ast.AST], variables: dict[str, list[str]]) -> Iterator[str]:
    """Yield the files that expressions name. What was read from a file is not its name."""
    while pending:
        part = pending.pop()
        if _FILE.fullmatch(text := _text_of(part)):
            yield text.removeprefix("./")
        elif isinstance(part, ast.Name):
            yield from variables.get(part.id, ())
        elif not (isinstance(part, ast.Call) and _READS.search(name_in(part.func))):
            pending += ast.iter_child_nodes(part)


def _text_of(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
