"""What a published package says that its tests need, in any of the places where projects say so.

The files are a stranger's. So only plain requirements are taken from them: no index, URL, path or
variable. Whatever cannot be read is passed over.
"""

import ast
import configparser
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from crashmatrix.config.project import text_of
from crashmatrix.model.errors import HarnessError
from crashmatrix.model.requirements import extras_in, name_of, plain_requirement
from crashmatrix.model.text import suggestion

_FOR_TESTS = re.compile(r"(unit-?|py)?test(s|ing)?")
_FOR_DEVELOPERS = re.compile(r"dev(el(op(ment|ers?)?)?)?|ci|checks?|qa")
_REQUIREMENTS = re.compile(r"require(ment)?s|reqs")
# Linters, type checkers, and tools for documents, releases and profiling.
_NOT_FOR_TESTS = re.compile(
    r"(pytest-)?(flake8.*|black|isort|ruff|mypy.*|pylint|pyflakes|flakes|pep8.*|pycodestyle"
    r"|pydocstyle|checkdocs|enabler|sugar|runner|memray|watch|perf|github-actions.*)"
    r"|.*sphinx.*|mkdocs.*|furo|myst-parser|towncrier|doc8|types-.*|.*-stubs|(based)?pyright|pytype"
    r"|pyrefly|ty|pre-commit.*|bandit|codespell|autopep8|yapf|pyupgrade|cython-lint|clang-format"
    r"|tox(-.*)?|nox|twine|cibuildwheel|auditwheel|check-manifest|bump.*version|pip-tools|uv"
    r"|codecov|coveralls|python-coveralls|ipython|ipdb|pdbpp|jupyter.*|asv|memray|py-spy|pyperf"
)


class DeclaredNeeds(msgspec.Struct, frozen=True):
    # What is meant for the tests; and what is meant for developers, and so perhaps for the tests.
    for_tests: tuple[str, ...]
    for_developers: tuple[str, ...]
    # All that is named anywhere, linters included, in case it turns out to be missing.
    named: tuple[str, ...]


def declared_needs(
    folder: Path, name: str, extras: Mapping[str, list[str]], groups: tuple[str, ...] = ()
) -> DeclaredNeeds:
    """Read a package's tree. `extras` are those of its wheel, and `groups` the user's choice."""
    reader = _NeedsReader(folder, name, extras)
    for group in groups:
        if name_of(group) not in reader.groups:
            hint = suggestion(group, reader.groups)
            raise HarnessError(f"--group: {name} has no {group!r}; {hint}")
    places = (
        reader.plain(line for group in groups for line in reader.group(group)),
        reader.plain((*reader.lists_named(_FOR_TESTS.fullmatch), *reader.tests_require())),
        reader.plain(reader.of_cibuildwheel()),
        reader.plain(reader.of_tox()),
    )
    for_developers = reader.plain(reader.lists_named(_FOR_DEVELOPERS.fullmatch))
    anywhere = reader.plain(reader.lists_named(lambda name: True))
    named: list[str] = []
    for requirements in (*places, for_developers, anywhere):
        named += requirements
    for_tests = places[0] or next(filter(None, map(_without_tools, places)), ())
    return DeclaredNeeds(for_tests, _without_tools(for_developers), tuple(dict.fromkeys(named)))


def requirements_in(folder: Path, name: str, file: str) -> tuple[str, ...]:
    """Return what a requirements file of a package's tree lists, without the tools."""
    reader = _NeedsReader(folder, name, {})
    return _without_tools(reader.plain(reader.of_file(folder / file)))


def _without_tools(requirements: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(line for line in requirements if not _NOT_FOR_TESTS.fullmatch(name_of(line)))


class _NeedsReader:
    def __init__(self, folder: Path, name: str, extras: Mapping[str, list[str]]) -> None:
        self._folder, self._name, self._extras = folder.resolve(), name, extras
        self._pyproject = _toml(folder / "pyproject.toml")
        self._setup_cfg, self._tox_ini = _ini(folder / "setup.cfg"), _ini(folder / "tox.ini")
        groups = _table(self._pyproject, "dependency-groups")
        groups = _table(self._pyproject, "tool", "pdm", "dev-dependencies") | groups
        self.groups = {name_of(group): _items(lines) for group, lines in groups.items()}
        for group, lines in self._lists_of_other_tools():
            self.groups.setdefault(name_of(group), []).extend(lines)

    def plain(self, lines: Iterable[str]) -> tuple[str, ...]:
        """Return the requirements among the lines, with the package's own extras spelled out."""
        waiting, seen, found = list(lines), set(), []
        while waiting:
            line = re.sub(r"^(-e\s*)?\.(?=\[|$)", self._name, waiting.pop(0).strip())
            if not (requirement := plain_requirement(line)) or requirement in seen:
                continue
            seen.add(requirement)
            if name_of(requirement) == self._name:
                waiting += self._of_extras(extras_in(requirement))
            else:
                found.append(requirement)
        return tuple(found)

    def group(self, name: str, including: tuple[str, ...] = ()) -> Iterator[str]:
        name = name_of(name)
        for entry in self.groups.get(name, ()) if name not in including else ():
            if isinstance(entry, dict):
                yield from self.group(str(entry.get("include-group")), (*including, name))
            else:
                yield str(entry)

    def lists_named(self, is_wanted: Callable[[str], object]) -> Iterator[str]:
        """Yield the lines of the groups, extras and requirements files that have such a name."""
        for group in filter(is_wanted, self.groups):
            yield from self.group(group)
        yield from self._of_extras(filter(is_wanted, self._extras))
        for path in sorted((*self._folder.glob("*.txt"), *self._folder.glob("*/*.txt"))):
            words = re.split(r"[/._-]", str(path.relative_to(self._folder).with_suffix("")))
            others = [word for word in words if word and not _REQUIREMENTS.fullmatch(word)]
            # `tests/requirements-dev.txt` is for tests, and `requirements/test-ft.txt` is not.
            name = others[0] if others and path.parent.name == others[0] else "-".join(others)
            if any(map(_REQUIREMENTS.fullmatch, words)) and is_wanted(name):
                yield from self.of_file(path)

    def tests_require(self) -> Iterator[str]:
        yield from self._setup_cfg.get("options", "tests_require", fallback="").splitlines()
        try:
            nodes = list(ast.walk(ast.parse(text_of(self._folder / "setup.py"))))
        except (SyntaxError, ValueError, RecursionError):
            return
        values = [
            node.value
            for node in nodes
            if isinstance(node, ast.keyword) and node.arg == "tests_require"
        ]
        variables = {ast.unparse(value) for value in values}
        for node in nodes:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in variables:
                values.append(node.value)
        for value in values:
            with suppress(ValueError, TypeError):
                yield from map(str, _items(ast.literal_eval(value)))

    def of_cibuildwheel(self) -> Iterator[str]:
        common = _table(self._pyproject, "tool", "cibuildwheel")
        settings = common | _table(common, "linux")
        yield from self._of_arguments(_words(settings.get("test-requires")))
        yield from self._of_extras(_words(settings.get("test-extras")))
        for group in _words(settings.get("test-groups")):
            yield from self.group(group)

    def of_tox(self) -> Iterator[str]:
        native = _toml(self._folder / "tox.toml") or _table(self._pyproject, "tool", "tox")
        legacy = _parsed_ini(str(native.get("legacy_tox_ini", "")))
        settings = _table(native, "env_run_base")
        for file in (self._setup_cfg, legacy, self._tox_ini):
            if file.has_section("testenv"):
                settings = dict(file["testenv"])
        # A line for only some environments, such as `py38: mock`, is no requirement.
        for line in _items(settings.get("deps")):
            yield from self._of_line(
                re.sub(r"\{tox_?(inidir|root)\}/", "", str(line)), self._folder
            )
        yield from self._of_extras(_words(settings.get("extras")))
        for group in _words(settings.get("dependency_groups")):
            yield from self.group(group)

    def _lists_of_other_tools(self) -> Iterator[tuple[str, list[Any]]]:
        tools = _table(self._pyproject, "tool")
        yield "dev", _items(_table(tools, "uv").get("dev-dependencies"))
        # Poetry's ranges have a syntax of their own, so only the names are taken.
        yield "dev", list(_table(tools, "poetry", "dev-dependencies"))
        for group in _table(tools, "poetry", "group"):
            yield group, list(_table(tools, "poetry", "group", group, "dependencies"))
        for name in _table(tools, "hatch", "envs"):
            lines = _items(_table(tools, "hatch", "envs", name).get("dependencies"))
            yield {"default": "dev", "hatch-test": "test"}.get(name, name), lines

    def _of_extras(self, names: Iterable[str]) -> list[str]:
        return [line for name in names for line in self._extras.get(name_of(name), ())]

    def _of_arguments(self, words: list[str]) -> Iterator[str]:
        """Yield the requirements in the arguments of a `pip install` command."""
        for line in re.sub(r"(?m)^-r\n", "-r ", "\n".join(words)).splitlines():
            yield from self._of_line(re.sub(r"\{(project|package)\}/", "", line), self._folder)

    def of_file(self, path: Path, including: tuple[Path, ...] = ()) -> Iterator[str]:
        with suppress(OSError, ValueError):
            path = path.resolve()
            if path.is_relative_to(self._folder) and path not in including:
                for line in text_of(path).replace("\\\n", " ").splitlines():
                    yield from self._of_line(line, path.parent, (*including, path))

    def _of_line(self, line: str, base: Path, including: tuple[Path, ...] = ()) -> Iterator[str]:
        line = re.sub(r"(^|\s)#.*|\s--hash.*", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(\S+)", line):
            yield from self.of_file(base / included[1], including)
        else:
            yield line


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text_of(path))
    except (ValueError, RecursionError):
        return {}


def _ini(path: Path) -> configparser.ConfigParser:
    return _parsed_ini(text_of(path))


def _parsed_ini(text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return parser


def _table(table: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _items(value: object) -> list[Any]:
    """Return a setting that is a list, or text with an item on each line."""
    if isinstance(value, list | tuple):
        return list(value)
    return value.splitlines() if isinstance(value, str) else []


def _words(value: object) -> list[str]:
    """Return a setting that is a list, or text with spaces or commas between its items."""
    if isinstance(value, str):
        return [word.strip("'\"") for word in re.split(r"\s+|,(?=\s*[A-Za-z])", value) if word]
    return list(map(str, _items(value)))
