"""Making pasted code run: each function returns the new code, and a phrase for what it did."""

import ast
import builtins
import re
import sys
from collections.abc import Iterator, Sequence

import msgspec

from crashmatrix.reading.languages import CRASH, parsed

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
_USUAL_PACKAGES = (
    "numpy",
    "pandas",
    "scipy",
    "torch",
    "cv2",
    "h5py",
    "pyarrow",
    "duckdb",
    "pytest",
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PASSIVE = (*_DEFINITIONS, ast.Import, ast.ImportFrom)


class Mended(msgspec.Struct, frozen=True):
    code: str
    mends: tuple[str, ...] = ()

    def changed(self, code: str, mend: str) -> "Mended":
        return Mended(code, (*self.mends, mend))


def without_prose(code: str) -> Mended:
    """Sentences between the statements become comments, if that makes it all valid."""
    lines = code.split("\n")
    prose = [n for n, line in enumerate(lines) if _is_prose(line)]
    if not prose or len(prose) > _MAX_PROSE_LINES or parsed(code):
        return Mended(code)
    mended = "\n".join(f"# {line}" if n in prose else line for n, line in enumerate(lines))
    tree = parsed(mended)
    if not (tree and any(isinstance(node, ast.Call) for node in ast.walk(tree))):
        return Mended(code)
    return Mended(code).changed(mended, "turned the sentences among the code into comments")


def _is_prose(line: str) -> bool:
    looks = len(line) < 300 and _PROSE.fullmatch(line.rstrip()) and not _STATEMENT.match(line)
    return bool(looks) and not (parsed(line) or parsed(f"if 1: pass\n{line} pass"))


def bound_names(code: str) -> set[str]:
    """In any scope, which is near enough."""
    names = set()
    for node in ast.walk(parsed(code) or ast.Pass()):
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
    nodes = ast.walk(parsed(code) or ast.Pass())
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
        imports = (
            n
            for n in (parsed(code) or ast.Module([], [])).body
            if isinstance(n, ast.Import | ast.ImportFrom)
        )
        head = "".join(f"{ast.unparse(each)}\n" for each in imports)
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


def with_calls(own: Mended) -> Mended:
    """Run the tests and functions that nothing calls."""
    tree = parsed(own.code) or ast.Module([], [])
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
    return (
        any(
            each.name.startswith("Test") and not _is_test_case(each)
            if isinstance(each, ast.ClassDef)
            else each.name.startswith("test") and not _call_of(each)
            for each in _unused(parsed(code) or ast.Module([], []))
        )
        and "pytest.main(" not in code
    )


def _unused(tree: ast.Module) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    def uses(node: ast.AST, name: str) -> int:
        return sum(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))

    for node in tree.body[-200:]:
        if isinstance(node, _DEFINITIONS) and uses(tree, node.name) == uses(node, node.name):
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
    tree = parsed(code) or ast.Module([], [])
    last = tree.body[-1:]
    has_function = any(not isinstance(each, ast.ClassDef) or _has_tests(each) for each in last)
    return has_function and any(each in last for each in _unused(tree))


def _has_tests(node: ast.ClassDef) -> bool:
    return any(getattr(each, "name", "").startswith("test") for each in node.body)


def is_data(code: str) -> bool:
    """A printed list or a dump can be valid Python."""
    body = (parsed(code) or ast.Module([], [])).body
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
    last = (parsed(own.code) or ast.Module([], [])).body[-1:]
    if not any(isinstance(e, ast.Expr) and isinstance(e.value, ast.Name) for e in last):
        return own
    code = f"{own.code.rstrip()}\nprint(repr({ast.unparse(last[0])}))\n"
    return own.changed(code, "printed the last line's value, as a prompt does")


def going_on_after(own: Mended, line: int) -> Mended:
    """Several variants may stand in one script, of which an earlier one raises."""
    body = (parsed(own.code) or ast.Module([], [])).body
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


def runs_for_ever(code: str) -> bool:
    """It has a loop with no way out, or one too long for anybody to wait for."""
    return any(map(_is_endless, ast.walk(parsed(code) or ast.Pass())))


def _is_endless(node: ast.AST) -> bool:
    if isinstance(node, ast.While):
        unbounded = isinstance(node.test, ast.Constant) and bool(node.test.value)
    elif isinstance(node, ast.For):
        over = ast.unparse(node.iter)
        unbounded = bool(
            re.fullmatch(
                r"(itertools\.)?(count|cycle)\(.*|range\((\d{9,}|10 \*\* (8|9|\d\d))\)", over
            )
        )
    else:
        return False
    exits = (ast.Break, ast.Return, ast.Yield, ast.YieldFrom)
    return unbounded and not any(isinstance(each, exits) for each in ast.walk(node))
