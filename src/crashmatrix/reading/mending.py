"""Making pasted code run: each function returns the new code, and a phrase for what it did."""

import ast
import builtins
import re
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import cast

import msgspec

from crashmatrix.reading.languages import CRASH, is_import, name_in, nodes_of, parsed, tree_of

_MAX_PROSE_LINES = 20
_PROSE = re.compile(r"[A-Za-z][\w'-]*,?( +[^\s=(\[{]+)+")
_STATEMENT = re.compile(r"(lazy|import|from|type|match|case|async|print|raise|del|assert)\b")
_CONVENTIONAL = {
    "da": "dask.array", "dd": "dask.dataframe", "gpd": "geopandas", "jnp": "jax.numpy",
    "mp": "multiprocessing", "mpl": "matplotlib", "nb": "numba", "np": "numpy", "nx": "networkx",
    "pa": "pyarrow", "pc": "pyarrow.compute", "pd": "pandas", "pl": "polars",
    "plt": "matplotlib.pyplot", "pq": "pyarrow.parquet", "tf": "tensorflow", "tk": "tkinter",
    "xr": "xarray", "ET": "xml.etree.ElementTree",
}  # fmt: skip
_MEMBERS = {
    "BytesIO": "io", "StringIO": "io", "Path": "pathlib", "Thread": "threading", "Image": "PIL",
    "Decimal": "decimal", "TestCase": "unittest", "dataclass": "dataclasses", "deepcopy": "copy",
    "partial": "functools", "etree": "lxml", "OrderedDict": "collections", "deque": "collections",
}  # fmt: skip
_USUAL_PACKAGES = {*_CONVENTIONAL.values(), "scipy", "torch", "cv2", "h5py", "duckdb", "pytest"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_PASSIVE = (*_DEFINITIONS, ast.Import, ast.ImportFrom)
_AWAITS = (ast.Await, ast.AsyncFor, ast.AsyncWith)
_EXITS = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_DAEMON = re.compile(r"daemon ?= ?True|setDaemon\(True")
_HEADER = re.compile(
    r"(async|def|class|cp?def|ctypedef|if|elif|else|for|while|with|try|except|finally)\b"
    r".*: *(#.*)?$"
)


class Mended(msgspec.Struct, frozen=True):
    code: str
    mends: tuple[str, ...] = ()

    def changed(self, code: str, mend: str) -> "Mended":
        return Mended(code, (*self.mends, mend))


def with_plain_characters(own: Mended) -> Mended:
    """Undo what a web page does to spaces and quotes, as far as the code needs it to parse."""
    indented = re.sub(r"(?m)^[ \xa0]+", lambda margin: " " * len(margin[0]), own.code)
    spaced = own.code.replace("\xa0", " ")
    steps = (own.code, indented, spaced, spaced.translate(_PLAIN_QUOTES))
    code = next(filter(parsed, dict.fromkeys(steps)), own.code)
    mend = "replaced no-break spaces or curly quotes with plain ones"
    return own if code == own.code else own.changed(code, mend)


def without_prose(own: Mended) -> Mended:
    """Turn the sentences between statements into comments, if that makes it all valid."""
    lines = own.code.split("\n")
    prose = list(filter(_is_prose, lines))
    if not prose or len(prose) > _MAX_PROSE_LINES or parsed(own.code):
        return own
    mended = "\n".join(f"# {line}" if line in prose else line for line in lines)
    if not nodes_of(mended, ast.Call):
        return own
    return own.changed(mended, "turned the sentences among the code into comments")


def _is_prose(line: str) -> bool:
    looks = len(line) < 300 and _PROSE.fullmatch(line.rstrip()) and not _STATEMENT.match(line)
    return bool(looks) and not (parsed(line) or parsed(f"if 1: pass\n{line} pass"))


def with_indentation(own: Mended) -> Mended:
    """Indent code that lost all its indentation, guessing where each suite ends."""
    lines = own.code.split("\n")
    if re.search(r"^[ \t]+\S", own.code, re.M) or not any(map(_HEADER.match, lines)):
        return own
    headers: list[str] = []
    previous = ""
    for number, line in enumerate(lines):
        if line.strip()[:1] in ("", "#"):
            continue
        if not _HEADER.match(previous):
            headers = _still_open(headers, previous, line, after_gap=not lines[number - 1].strip())
        lines[number], previous = "    " * len(headers) + line, line
        if _HEADER.match(line) and len(headers) < 20:
            headers.append(line)
    return own.changed("\n".join(lines), "guessed the indentation, which was lost")


def _still_open(headers: list[str], previous: str, line: str, *, after_gap: bool) -> list[str]:
    """Return the headers whose suites `line` probably belongs to."""
    if re.match(r"(elif|else|except|finally)\b", line):
        return headers[:-1]
    if previous.startswith("@") or not headers:
        return headers
    if re.match(r"(async |cp?)?def .*\((self|cls)\b", line):
        return headers[:1]
    defined = re.match(r"(?:async )?(?:def|class) (\w+)", headers[0])
    uses_it = defined and f"{defined[1]}(" in line and not line.startswith("return")
    if after_gap or uses_it or re.match(r"(async )?def |(cdef )?class |cpdef |if __name__", line):
        return []
    return headers[:-1] if re.match(r"(return|raise|pass|break|continue)\b", previous) else headers


def bound_names(code: str) -> set[str]:
    """Return the names that the code binds in any scope, which is near enough."""
    names = set()
    for node in ast.walk(tree_of(code)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def unbound_names(code: str) -> list[str]:
    used = dict.fromkeys(node.id for node in nodes_of(code, ast.Name))
    known = {*bound_names(code), *dir(builtins)}
    return [name for name in used if name not in known and not name.startswith("__")]


def with_earlier_blocks(own: Mended, earlier: Sequence[tuple[int, str]]) -> Mended:
    """Put first the earlier blocks, or just their imports, that bind names which the code uses."""
    for line, code in reversed(earlier):
        if not (needed := set(unbound_names(own.code)) & bound_names(code)):
            continue
        imports = filter(is_import, tree_of(code).body)
        head = "".join(f"{ast.unparse(statement)}\n" for statement in imports)
        if needed <= bound_names(head):
            mend = f"took the imports from the block at line {line}"
            own = own.changed(_prepended(head, own.code), mend)
        else:
            own = own.changed(f"{code.rstrip()}\n{own.code}", f"put the block at line {line} first")
    return own


def with_imports(own: Mended, named: Sequence[str]) -> Mended:
    """Add the imports that the code lacks. `named` are the packages that the report speaks of."""
    for name in reversed(unbound_names(own.code)):
        dotted = re.search(rf"\b{re.escape(name)}\.\w", own.code)
        # These two are likelier a variable that the snippet left out.
        is_standard = name in sys.stdlib_module_names and name not in ("code", "parser")
        if name in _MEMBERS:
            line = f"from {_MEMBERS[name]} import {name}"
        elif dotted and name in _CONVENTIONAL:
            line = f"import {_CONVENTIONAL[name]} as {name}"
        elif dotted and (is_standard or name in _USUAL_PACKAGES or name.lower() in named):
            line = f"import {name}"
        else:
            continue
        own = own.changed(_prepended(f"{line}\n", own.code), f"added `{line}`")
    return own


def _prepended(head: str, code: str) -> str:
    """Put `head` above the code, but below any `from __future__`, which must come first."""
    at = max((line.end() for line in re.finditer(r"^from __future__ .*\n", code, re.M)), default=0)
    return code[:at] + head + code[at:]


def with_event_loop(own: Mended) -> Mended:
    """Move what follows the definitions into a coroutine, if it awaits as a notebook may."""
    rest = list(dropwhile(lambda node: isinstance(node, _PASSIVE), tree_of(own.code).body))
    nodes = [node for statement in rest for node in ast.walk(statement)]
    functions = [node for node in nodes if isinstance(node, ast.AsyncFunctionDef)]
    outside = set(nodes).difference(*map(ast.walk, functions))
    if not any(isinstance(node, _AWAITS) or getattr(node, "is_async", 0) for node in outside):
        return own
    # The first of the rest may follow a semicolon.
    *above, line = own.code.split("\n")[: rest[0].lineno]
    head = "\n".join([*above, line.encode()[: rest[0].col_offset].decode()]).rstrip("; \n")
    tail = "\n".join(map(ast.unparse, rest))
    # The definitions above may use what the rest assigns.
    if shared := sorted(bound_names(tail) & _names(tree_of(head))):
        rest.insert(0, ast.Global(shared))
    main = ast.parse("import asyncio\nasync def top_level(): pass\nasyncio.run(top_level())")
    cast(ast.AsyncFunctionDef, main.body[1]).body = rest
    code = f"{head}\n\n{ast.unparse(main)}\n".lstrip()
    return own.changed(code, "ran the top-level `await` with `asyncio.run`")


def with_calls(own: Mended) -> Mended:
    """Run the tests and functions that nothing calls."""
    unused = list(_unused(tree_of(own.code)))
    functions = [node for node in unused if not isinstance(node, ast.ClassDef)]
    code = f"{own.code.rstrip()}\n\n\n"
    if any(map(_is_test_case, unused)) and not re.search(r"\b(unittest|pytest)\.main\(", own.code):
        code += "import unittest\nunittest.main()\n"
        return own.changed(code, "added `unittest.main()`, since nothing ran the test")
    tests = [function for function in functions if function.name.startswith("test")]
    for function in tests or functions:
        if call := _call_of(function):
            code += f"{call}\n"
            own = own.changed(code, f"added a call of `{function.name}`, since nothing ran it")
    return own


def needs_pytest(code: str) -> bool:
    """Tell whether the code has tests with fixtures, marks or a plain class, and no runner."""
    return "pytest.main(" not in code and any(map(_only_pytest_runs, _unused(tree_of(code))))


def _only_pytest_runs(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") and not _is_test_case(node)
    return node.name.startswith("test") and not _call_of(node)


def _unused(tree: ast.Module) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    def uses(root: ast.AST) -> Counter[str]:
        return Counter(node.id for node in ast.walk(root) if isinstance(node, ast.Name))

    everywhere = uses(tree)
    for node in tree.body[-200:]:
        if isinstance(node, _DEFINITIONS) and everywhere[node.name] == uses(node)[node.name]:
            yield node


def _is_test_case(node: ast.AST) -> bool:
    bases = node.bases if isinstance(node, ast.ClassDef) else []
    return any("TestCase" in ast.unparse(base) for base in bases)


def _call_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str | None:
    """Return the code that calls a function, or None if that takes arguments or pytest."""
    required = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    required = required[: len(required) - len(function.args.defaults)]
    is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    marked = any("pytest" in ast.unparse(decorator) for decorator in function.decorator_list)
    if marked or is_generator or required not in ([], ["self"]):
        return None
    # A method that was cut out of its class.
    setup, argument = ("import unittest\n", "unittest.TestCase()") if required else ("", "")
    if isinstance(function, ast.AsyncFunctionDef):
        return f"{setup}import asyncio\nasyncio.run({function.name}({argument}))"
    return f"{setup}{function.name}({argument})"


def only_defines(code: str) -> bool:
    """Tell whether the code ends in a function, or a class of tests, that nothing uses."""
    tree = tree_of(code)
    for node in _unused(tree):
        if node is tree.body[-1]:
            has_tests = any(getattr(member, "name", "").startswith("test") for member in node.body)
            return has_tests or not isinstance(node, ast.ClassDef)
    return False


def is_data(code: str) -> bool:
    """Tell whether valid Python is only a printed list or a dump."""
    body = tree_of(code).body
    displays = (ast.List, ast.Dict, ast.Tuple, ast.Set, ast.Constant, ast.Name)
    printed = all(isinstance(node, ast.Expr) and isinstance(node.value, displays) for node in body)
    return bool(body) and printed and bool(unbound_names(code))


def with_crashing_lines(own: Mended, report: str) -> Mended:
    """Uncomment the lines that a comment beside or above them, or the report's prose, says to."""
    lines = own.code.split("\n")
    is_asked_in_prose = "uncomment" in report.lower() and "uncomment" not in own.code.lower()
    for index, line in enumerate(lines[:2000]):
        found = re.fullmatch(r"(\s*)# ?(\w.*[(\[].*)", line)
        said = " ".join(lines[max(0, index - 1) : index + 1])
        hinted = CRASH.search(said) or re.search(r"uncomment|\b(crash(es)?|hangs?)\b", said, re.I)
        if found and (hinted or is_asked_in_prose) and parsed(found[2]):
            lines[index] = found[1] + found[2]
    code = "\n".join(lines)
    if code == own.code or not parsed(code):
        return own
    return own.changed(code, "uncommented what the report says crashes")


def with_last_value_shown(own: Mended) -> Mended:
    """Print a last line such as `table`, whose `repr` a prompt or a notebook would take."""
    match tree_of(own.code).body[-1:]:
        case [ast.Expr(ast.Name(name))]:
            code = f"{own.code.rstrip()}\nprint(repr({name}))\n"
            return own.changed(code, "printed the last line's value, as a prompt does")
    return own


def guarded(statement: str) -> str:
    """Wrap a statement in `try`, so that the script goes on after its exception."""
    # Indenting would change a string that spans lines.
    if '"""' in statement or "'''" in statement:
        statement = f"exec({statement!r})"
    return f"try:\n{textwrap.indent(statement.rstrip(), '    ')}\nexcept Exception:\n    pass\n"


def going_on_after(own: Mended, line: int) -> Mended:
    """Catch what the statement at `line` raises, since a later one may show the bug."""
    lines = own.code.split("\n")
    for node in tree_of(own.code).body[:-1]:
        first, last = node.lineno - 1, node.end_lineno or 0
        if first < line <= last and not isinstance(node, _PASSIVE):
            mend = f"went on after the exception from `{lines[first][:60].strip()}`"
            lines[first:last] = [guarded("\n".join(lines[first:last])).rstrip()]
            return own.changed("\n".join(lines), mend)
    return own


def runs_for_ever(code: str, *imported: str) -> bool:
    """Tell whether a script, with the modules that it imports, reaches a loop with no way out."""
    pending: list[ast.AST] = [*tree_of(code).body]
    uncalled: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for statement in (statement for module in imported for statement in tree_of(module).body):
        if not (isinstance(statement, ast.If) and "__name__" in _names(statement.test)):
            pending.append(statement)
    # The process does not wait for a daemon thread, unless the script joins it.
    waits = not _DAEMON.search(code) or ".join()" in code
    called = {"__init__"}
    while pending:
        node = pending.pop()
        if _is_endless(node):
            return True
        if isinstance(node, _FUNCTIONS):
            runs = node.name in called or node.name.startswith("test")
            (pending if runs else uncalled[node.name]).extend(node.body)
        elif waits or not (isinstance(node, ast.keyword) and node.arg == "target"):
            name = "run" if waits and name_in(node) == "start" else name_in(node)
            called.add(name)
            pending += [*uncalled.pop(name, ()), *ast.iter_child_nodes(node)]
    return False


def _is_endless(node: ast.AST) -> bool:
    match node:
        case ast.While(test=ast.Constant(value)):
            unbounded = bool(value)
        case ast.For(iter=ast.Call(ast.Name("range"), [ast.Constant(int(count))])):
            unbounded = count >= 10**8
        case ast.For(iter=ast.Call(ast.Name("range"), [ast.BinOp(base, ast.Pow(), power)])):
            numbers = (getattr(base, "value", None), getattr(power, "value", None))
            unbounded = numbers[0] == 10 and numbers[1] in range(8, 100)
        case ast.For(iter=ast.Call(function)):
            unbounded = name_in(function) in ("count", "cycle")
        case _:
            return False
    if not unbounded or _names(node) & {"exit", "_exit", "quit"}:
        return False
    return not any(isinstance(child, _EXITS) for child in ast.walk(node))


def _names(node: ast.AST) -> set[str]:
    return set(map(name_in, ast.walk(node)))
