"""Choosing the command that runs a project's tests, where that is not pytest."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crashmatrix.config.suite_layout import own_modules
from crashmatrix.model.errors import UsageError
from crashmatrix.model.python_arguments import PythonArguments
from crashmatrix.model.repro import PYTEST
from crashmatrix.model.suite_commands import (
    PYTHONS,
    runs_cpython_tests,
    without_variables,
)

_PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*(t|d|td|-dbg)?(\.exe)?")
_NOT_SEARCHED = ("build", "dist", "node_modules", "venv", "site-packages", "__pycache__")
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml")
_FOR_PYTEST = re.compile(r"test_.*\.py|.*_test\.py")
_FOR_UNITTEST = re.compile(r"test\w*\.py")
_NEEDS_PYTEST = re.compile(
    rb"^(\s*(import|from) pytest\b|(async )?def test|class Test\w*(\(object\))?:)", re.M
)
_TEST_METHOD = re.compile(rb"^class \w+\(.*^\s+(async )?def test\w*\(self", re.M | re.S)
_UNITTEST = re.compile(rb"unittest|TestCase")
_LOAD_TESTS = re.compile(rb"^def load_tests\(", re.M)


def refuse_other_python(words: Sequence[str]) -> None:
    """Stop a command that names an interpreter, which would be the same one in every cell."""
    program = without_variables(words)[0]
    if program not in PYTHONS and _PYTHON_NAME.fullmatch(os.path.basename(program)):
        raise UsageError(
            f"--command: {program} is not the environment's interpreter; "
            "write `python`, and choose it with --python"
        )


def pytest_arguments(words: Sequence[str]) -> tuple[str, ...] | None:
    """Return pytest's arguments if the command is plain pytest, and otherwise None."""
    if words[0] in ("pytest", "py.test"):
        return tuple(words[1:])
    parsed = PythonArguments.of(words[1:])
    is_pytest = words[0] in PYTHONS and not parsed.flags and parsed.program[:2] == PYTEST
    return parsed.program[2:] if is_pytest else None


def is_of_cpython(words: Sequence[str], folder: Path) -> bool:
    """Tell whether a command runs CPython's tests, and not a `test` module in the folder."""
    has_its_own = (folder / "test.py").exists() or (folder / "test/__main__.py").exists()
    return runs_cpython_tests(words) and not has_its_own


def is_cpython_checkout(folder: Path) -> bool:
    return (folder / "Lib/test").is_dir() and (folder / "Python/ceval.c").is_file()


def unittest_command(project: Path, modules: Iterable[Path] | None = None) -> str:
    """Return the command for a suite of which unittest finds more than pytest, or else nothing.

    `modules` are the files to look at, by default all of the project's.
    """
    if _has_pytest_settings(project):
        return ""
    starts, is_missed = set[str](), False
    for file in _python_files(project) if modules is None else modules:
        is_collected = bool(_FOR_PYTEST.fullmatch(file.name))
        is_discovered = bool(_FOR_UNITTEST.fullmatch(file.name)) or file.name == "__init__.py"
        if file.name == "conftest.py":
            return ""
        source = _content_of(file) if is_collected or is_discovered else b""
        has_methods = bool(_TEST_METHOD.search(source))
        if is_collected and (_NEEDS_PYTEST.search(source) or (has_methods and not is_discovered)):
            return ""
        has_loader = bool(_LOAD_TESTS.search(source))
        has_cases = has_methods and (is_collected or bool(_UNITTEST.search(source)))
        if is_discovered and (has_loader or has_cases):
            is_missed |= has_loader or not is_collected
            starts.add(_import_root(file, project))
    commands = []
    for start in sorted(starts) if is_missed else ():
        option = "" if start == "." else f" -s {shlex.quote(start)}"
        commands.append(f"python -m unittest discover{option}")
    return "; ".join(commands)


def options_for_unittest_modules(project: Path) -> str:
    """Return the options with which pytest also collects modules such as `tests/tests.py`.

    unittest finds those, and pytest silently does not. A project that has set pytest up has chosen
    its tests, and gets no options.
    """
    if _has_pytest_settings(project):
        return ""
    paths = [str(file.relative_to(project)) for file in _python_files(project)]
    missed = []
    for path in own_modules(paths):
        if path.name == "conftest.py":
            return ""
        if _FOR_UNITTEST.fullmatch(path.name) and not _FOR_PYTEST.fullmatch(path.name):
            source = _content_of(project / path)
            if _TEST_METHOD.search(source) and _UNITTEST.search(source):
                missed.append(str(path))
    if not missed:
        return ""
    options = ["-o", f"python_files={shlex.join(['test_*.py', '*_test.py', *missed])}"]
    # pytest matches the end of a path, so `test.py` would bring in `examples/test.py` too.
    endings = tuple(f"/{path}" for path in missed)
    for other in sorted(set(paths) - set(missed)):
        if other.endswith(endings):
            options.append(f"--ignore={other}")
    return shlex.join(options)


def _has_pytest_settings(project: Path) -> bool:
    for name in _PYTEST_SETTINGS:
        if name.startswith("pytest") and (project / name).exists():
            return True
        if re.search(rb"^\[(tool[.:])?pytest", _content_of(project / name), re.M):
            return True
    return False


def needs_load_tests(modules: Iterable[Path]) -> bool:
    """Tell whether test modules rely on `load_tests`, which pytest ignores, and not on pytest."""
    sources = []
    for file in modules:
        if _FOR_UNITTEST.fullmatch(file.name) or _FOR_PYTEST.fullmatch(file.name):
            sources.append(_content_of(file))
        elif file.name == "__init__.py" and _LOAD_TESTS.search(source := _content_of(file)):
            sources.append(source)
    return any(map(_LOAD_TESTS.search, sources)) and not any(map(_NEEDS_PYTEST.search, sources))


def _python_files(project: Path) -> Iterator[Path]:
    """Yield the project's own modules, without those of environments and nested projects."""
    for folder, subfolders, names in os.walk(project):
        if folder != str(project) and {"pyvenv.cfg", "pyproject.toml", "setup.py"} & set(names):
            subfolders.clear()
            continue
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and name not in _NOT_SEARCHED
        ]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _import_root(file: Path, project: Path) -> str:
    """Return the nearest folder above a module that is no package, as seen from the project."""
    folder = file.parent
    while folder != project and (folder / "__init__.py").exists():
        folder = folder.parent
    return str(folder.relative_to(project))


def _content_of(file: Path) -> bytes:
    try:
        return file.read_bytes().removeprefix(b"\xef\xbb\xbf") if file.is_file() else b""
    except OSError:
        return b""
