"""Where a published package keeps its tests, which its own configuration often does not say."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from crashmatrix.config.project import text_of

_COLLECTED = re.compile(r"(test_[^/]*|[^/]*_test)\.py")
# As unittest and older runners name them.
_OTHER_NAMES = re.compile(r"(test[^/]*|[^/]*_?[tT]ests?|unittest_[^/]*)\.py")
_OTHER_PATTERNS = ("test*.py", "*_test.py", "*[tT]ests.py", "*Test.py", "unittest_*.py")
_PLAIN_NAMES = ("tests.py", "test.py")
_TEST_FOLDER = re.compile(r"_?(unit_?|self_?)?tests?|testing|test_?suite", re.IGNORECASE)
# These hold examples, tools or other projects' code, with tests that are not the package's.
_NOT_ITS_OWN = re.compile(
    r"\..*|_?(vendor(ed)?|third[-_]?party|3rdparty|deps|extern(al)?|subprojects|build|dist|docs?"
    r"|examples?|samples?|demos?|bench\w*|perf\w*|fuzz\w*|scripts?|tools?|devel|ci|contrib)",
    re.IGNORECASE,
)
_HAS_A_TEST = re.compile(r"^\s*(async +)?def test|^class \w+\(.*Test|^class Test", re.M)
_CONFIGURATION = ("pyproject.toml", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini")


def pytest_options(folder: Path, files: Iterable[str]) -> str | None:
    """Return the options that lead pytest to a tree's tests, or None if it has no tests.

    They only set defaults, so a path on the command line still selects just that path.
    """
    settings = "\n".join(text_of(folder / name) for name in (*_CONFIGURATION, "setup.cfg"))
    candidates = _files_with_tests(folder, files)
    is_configured = re.search(r"(?m)^python_files *=", settings)
    usual = [path for path in candidates if _COLLECTED.fullmatch(path.name)]
    others = [
        path
        for path in candidates
        if _OTHER_NAMES.fullmatch(path.name) or (is_configured and _test_folder(path))
    ]
    # Beside usual names, only these are surely tests and no helpers.
    plain = [path for path in others if path.name in _PLAIN_NAMES]
    patterns: tuple[str, ...]
    if usual:
        found, patterns = usual + plain, ("test_*.py", "*_test.py", *_PLAIN_NAMES) if plain else ()
    elif others:
        found, patterns = others, _OTHER_PATTERNS
    else:
        found = [path for path in candidates if _test_folder(path)]
        patterns = tuple(sorted({path.name for path in found}))
    if not found:
        return None
    options = []
    if patterns and not is_configured:
        options += ["-o", f"python_files={shlex.join(patterns)}"]
    if not _names_present_paths(folder, settings):
        places = dict.fromkeys(str(_test_folder(path) or path) for path in found)
        options += ["-o", f"testpaths={shlex.join(places)}"]
    return shlex.join(options)


def own_modules(files: Iterable[str]) -> Iterator[PurePosixPath]:
    """Yield a tree's Python files, without those of examples, tools and vendored code."""
    for path in map(PurePosixPath, sorted(files)):
        folders = (_test_folder(path) or path).parent.parts
        if path.suffix == ".py" and not any(map(_NOT_ITS_OWN.fullmatch, folders)):
            yield path


def _files_with_tests(folder: Path, files: Iterable[str]) -> list[PurePosixPath]:
    found = []
    for path in own_modules(files):
        is_named_so = _COLLECTED.fullmatch(path.name) or _OTHER_NAMES.fullmatch(path.name)
        if (is_named_so or _test_folder(path)) and _HAS_A_TEST.search(text_of(folder / path)):
            found.append(path)
    return found


def _test_folder(path: PurePosixPath) -> PurePosixPath | None:
    """Return the outermost folder above a file that has a name such as `tests`."""
    folders = reversed(path.parents)
    return next((folder for folder in folders if _TEST_FOLDER.fullmatch(folder.name)), None)


def _names_present_paths(folder: Path, settings: str) -> bool:
    """Tell whether the project's own `testpaths` names something that the tree has."""
    setting = re.search(r"(?m)^testpaths *=\s*(\[[^\]]*\]|.*(\n[ \t]+\S.*)*)", settings)
    words = re.findall(r"[\w.*-][\w./*-]*", setting[1]) if setting else []
    return any((folder / word.partition("*")[0]).exists() for word in words)
