"""Making pasted code run: each function returns the new code, and a phrase for what it did."""

import ast
import builtins
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import cast

import msgspec

from crashmatrix.reading.languages import CRASH, name_in, nodes_of, parsed, tree_of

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
    prose = [n for n, line in enumerate(lines) if _is_prose(line)]
    if not prose or len(prose) > _MAX_PROSE_LINES or parsed(own.code):
        return own
    mended = "\n".join(f"# {line}" if n in prose else line for n, line in enumerate(lines))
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
    """In any scope, which is near enough."""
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
    nodes = ast.walk(tree_of(code))
    used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
    bound = bound_names(code)
    return [
        n for n in used if n not in bound and not hasattr(builtins, n) and not n.startswith("__")
    ]


def with_earlier_blocks(own: Mended, earlier: Sequence[tuple[int, str]]) -> Mended:
    """A block may go on from those above it, each given with its line. Imports alone may do."""
    for line, code in reversed(earlier):
        if not (needed := set(unbound_names(own.code)) & bound_names(code)):
            continue
        imports = [n for n in tree_of(code).body if isinstance(n, ast.Import | ast.ImportFrom)]
        head = "".join(f"{ast.unparse(statement)}\n" for statement in imports)
        if needed <= bound_names(head):
            own = own.changed(
                _prepended(head, own.code), f"took the imports from the block at line {line}"
            )
        else:
            own = own.changed(f"{code.rstrip()}\n{own.code}", f"put the block at line {line} first")
    return own


def with_imports(own: Mended, named: Sequence[str]) -> Mended:
    """`named` are the packages that the report speaks of."""
    lines = []
    for name in unbound_names(own.code):
        dotted = re.search(rf"\b{re.escape(name)}\.\w", own.code)
        # These two are likelier a variable that the snippet left out.
        is_standard = name in sys.stdlib_module_names and name not in ("code", "parser")
        if name in _MEMBERS:
            lines.append(f"from {_MEMBERS[name]} import {name}")
        elif dotted and name in _CONVENTIONAL:
            lines.append(f"import {_CONVENTIONAL[name]} as {name}")
        elif dotted and (is_standard or name in _USUAL_PACKAGES or name.lower() in named):
            lines.append(f"import {name}")
    for line in reversed(lines):
        own = own.changed(_prepended(f"{line}\n", own.code), f"added `{line}`")
    return own


def _prepended(head: str, code: str) -> str:
    """Below any `from __future__`, which must come first."""
    at = max((each.end() for each in re.finditer(r"^from __future__ .*\n", code, re.M)), default=0)
    return code[:at] + head + code[at:]


def with_event_loop(own: Mended) -> Mended:
    """Move what follows the definitions into a coroutine, if it awaits as a notebook may."""
    body = tree_of(own.code).body
    rest = list(dropwhile(lambda node: isinstance(node, _PASSIVE), body))
    if not _awaits(list(rest)):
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


def _awaits(pending: list[ast.AST]) -> bool:
    while pending:
        node = pending.pop()
        if isinstance(node, _AWAITS) or getattr(node, "is_async", False):
            return True
        if not isinstance(node, _FUNCTIONS):
            pending += ast.iter_child_nodes(node)
    return False


def with_calls(own: Mended) -> Mended:
    """Run the tests and functions that nothing calls."""
    tree = tree_of(own.code)
    unused = list(_unused(tree))
    functions = [each for each in unused if not isinstance(each, ast.ClassDef)]
    code = f"{own.code.rstrip()}\n\n\n"
    cases = [each for each in unused if _is_test_case(each)]
    if cases and not re.search(r"\b(unittest|pytest)\.main\(", own.code):
        code += "import unittest\nunittest.main()\n"
        return own.changed(code, "added `unittest.main()`, since nothing ran the test")
    tests = [each for each in functions if each.name.startswith("test")]
    for function in tests or functions:
        if call := _call_of(function):
            code += f"{call}\n"
            own = own.changed(code, f"added a call of `{function.name}`, since nothing ran it")
    return own


def needs_pytest(code: str) -> bool:
    """It has tests with fixtures, marks or a plain class, which only pytest can run."""
    if "pytest.main(" in code:
        return False
    for node in _unused(tree_of(code)):
        if isinstance(node, ast.ClassDef):
            if node.name.startswith("Test") and not _is_test_case(node):
                return True
        elif node.name.startswith("test") and not _call_of(node):
            return True
    return False


def _unused(tree: ast.Module) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    def uses(root: ast.AST) -> Counter[str]:
        return Counter(node.id for node in ast.walk(root) if isinstance(node, ast.Name))

    everywhere = uses(tree)
    for node in tree.body[-200:]:
        if isinstance(node, _DEFINITIONS) and everywhere[node.name] == uses(node)[node.name]:
            yield node


def _is_test_case(node: ast.AST) -> bool:
    return isinstance(node, ast.ClassDef) and any("TestCase" in ast.unparse(b) for b in node.bases)


def _call_of(function: ast.FunctionDef | ast.AsyncFunctionDef) -> str | None:
    given = function.args
    required = [each.arg for each in (*given.posonlyargs, *given.args)]
    required = required[: len(required) - len(given.defaults)]
    is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(function))
    marked = any("pytest" in ast.unparse(each) for each in function.decorator_list)
    if marked or is_generator or required not in ([], ["self"]):
        return None
    # A method that was cut out of its class.
    setup, argument = ("import unittest\n", "unittest.TestCase()") if required else ("", "")
    if isinstance(function, ast.AsyncFunctionDef):
        return f"{setup}import asyncio\nasyncio.run({function.name}({argument}))"
    return f"{setup}{function.name}({argument})"


def only_defines(code: str) -> bool:
    """Nothing runs after its last definition, which nothing uses."""
    tree = tree_of(code)
    last = tree.body[-1:]
    has_function = any(not isinstance(each, ast.ClassDef) or _has_tests(each) for each in last)
    return has_function and any(each in last for each in _unused(tree))


def _has_tests(node: ast.ClassDef) -> bool:
    return any(getattr(each, "name", "").startswith("test") for each in node.body)


def is_data(code: str) -> bool:
    """A printed list or a dump can be valid Python."""
    body = tree_of(code).body
    displays = (ast.List, ast.Dict, ast.Tuple, ast.Set, ast.Constant, ast.Name)
    printed = all(isinstance(e, ast.Expr) and isinstance(e.value, displays) for e in body)
    return bool(body) and printed and bool(unbound_names(code))


def with_crashing_lines(own: Mended) -> Mended:
    """People comment out the line that crashes, and say so beside or above it."""
    lines = own.code.split("\n")
    for n, line in enumerate(lines[:2000]):
        found = re.fullmatch(r"(\s*)# ?(\w.*[(\[].*)", line)
        said = " ".join(lines[max(0, n - 1) : n + 1])
        hinted = CRASH.search(said) or re.search(r"uncomment|\b(crash(es)?|hangs?)\b", said, re.I)
        if found and hinted and parsed(found[2]):
            lines[n] = found[1] + found[2]
    code = "\n".join(lines)
    if code == own.code or not parsed(code):
        return own
    return own.changed(code, "uncommented what the report says crashes")


def with_last_value_shown(own: Mended) -> Mended:
    """A prompt or a notebook takes the `repr` of a last line such as `table`."""
    last = tree_of(own.code).body[-1:]
    if not any(isinstance(e, ast.Expr) and isinstance(e.value, ast.Name) for e in last):
        return own
    code = f"{own.code.rstrip()}\nprint(repr({ast.unparse(last[0])}))\n"
    return own.changed(code, "printed the last line's value, as a prompt does")


def going_on_after(own: Mended, line: int) -> Mended:
    """Several variants may stand in one script, of which an earlier one raises."""
    body = tree_of(own.code).body
    lines = own.code.split("\n")
    for node in body[:-1]:
        first, last = node.lineno - 1, node.end_lineno or 0
        if first < line <= last and not isinstance(node, _PASSIVE):
            guarded = [
                "try:",
                *(f"    {each}" for each in lines[first:last]),
                "except Exception:",
                "    pass",
            ]
            code = "\n".join([*lines[:first], *guarded, *lines[last:]])
            return own.changed(
                code, f"went on after the exception from `{lines[first][:60].strip()}`"
            )
    return own


def runs_for_ever(code: str, *imported: str) -> bool:
    """Tell whether a script, with the modules that it imports, reaches a loop with no way out."""
    pending: list[ast.AST] = []
    uncalled: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for text in (code, *imported):
        for statement in tree_of(text).body:
            is_main = isinstance(statement, ast.If) and "__name__" in _names(statement.test)
            if text is code or not is_main:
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
