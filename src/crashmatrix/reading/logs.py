"""What a log tells: whose tests or build it is of, and which test died."""

import re
from collections.abc import Iterator

import msgspec

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.stacks import python_stack, without_prefixes
from crashmatrix.reading.statements import line_at, numbered_lines
from crashmatrix.reading.versions import is_version

_NAME = r"(?P<name>[A-Za-z][\w.-]{0,60}?)"
_VERSION = r"v?(?P<version>\d+(?:\.\d+)+(?:\.?(?:a|b|rc|post)\d+)?)"
RELEASE = re.compile(rf"{_NAME}[-_]{_VERSION}(?![\w.]*\d)")
_UNBUILT = re.compile(
    r"(?:Failed building wheel for|Failed to build(?! installable)|Could not build wheels for"
    r"|Building (?:wheel|editable) for(?=.*(?:error|did not run))) [`'\"]?"
    rf"{_NAME}(?:(?:==| \(){_VERSION})?(?![\w-]|\.\w)"
)
# Where each build system names its package, the surest first.
_PLACES = [
    re.compile(pattern)
    for pattern in (
        rf"\brootdir: \S*/{_NAME}-{_VERSION}\b",
        rf"/BUILD/(?:\S+-build/)?{_NAME}-{_VERSION}\b",  # rpm
        rf"\bdev-python/{_NAME}-{_VERSION}\b",  # Gentoo
        rf"/aports/\S+/src/{_NAME}-{_VERSION}\b",  # Alpine
        rf"\bpy3-{_NAME}[- ]{_VERSION}-r\d",
        rf"python3\.\d+-{_NAME}-{_VERSION}\.drv",  # Nix
        rf"/build/(?:[\w.-]+/)?{_NAME}-{_VERSION}\b",  # Debian and Nix
        rf"^(?:Source|Package): (?:src:)?{_NAME}\s+Version: (?:\d:)?{_VERSION}",
        rf"(?:BUILD|TEST) START: \W*(?:\S*/)?{_NAME}-{_VERSION}-",  # conda-build
        rf"/conda-bld/{_NAME}_\d{{9}}",
        rf"/runner/work/{_NAME}/(?P=name)\b",  # GitHub Actions
        rf"\brootdir: \S*/(?<!/home/)(?<!/Users/){_NAME}(?:,|$)",
        rf"File \"/\S*/{_NAME}(?:-{_VERSION})?/tests?/\S+\", line \d+ in test",
        rf"^\s*building '{_NAME}\.[\w.]+' extension",  # setuptools
    )
]
# Folders that any project may be in. A package of such a name is somebody else's.
_ANY_FOLDER = re.compile(
    r"python|site-packages|sources?|src|build|app|code|project|repo|work(dir|space)?|tests?"
    r"|root|tmp|io|main|master|pkgbuilddir"
)
# What distributions and repositories put around a package's name.
_AFFIXES = re.compile(r"^(python3?(\.\d+)?|py3)-|-python$")
# What build services put before each line: OBS the seconds, and Nix the package.
_MARGIN = re.compile(r"^(?:\[ *\d+s\] ?|python3\.\d+-[\w.-]+> ?| {0,8}> )", re.M)
_ECHOED = re.compile(
    r"(?:^\+* ?|[;>] |\] )(?P<command>(?:[A-Z_]+=\S* )*(?:/\S*/)?"
    r"(?:py\.?test[-\d.]*(?= -| \S*test|$)"
    r"|python[\d.]*[td]* (?:-[a-zA-Z] )*(?:-m (?:pytest|unittest)\b|\S*test\S*\.py\b)).*)"
)
_TEST_ID = r"([\w./-]+\.py::[\w:]+(?:\[.*?\])?)"
_DYING_TEST = re.compile(
    rf"^{_TEST_ID} (?:<- \S+ )?(?:Fatal Python error|Segmentation fault|Aborted|\S+: .*Assertion)"
    rf"|crashed while running ['\"]{_TEST_ID}['\"]"
)
_FAILED_TEST = re.compile(rf"^FAILED {_TEST_ID}(?: - |$)")


class Mention(msgspec.Struct, frozen=True):
    """A package, as a line of the report names it."""

    name: str
    version: str | None
    line: int


def package_name(word: str) -> str:
    """Guess the package behind a name such as `python3-x`, which a distribution has given it."""
    return _AFFIXES.sub("", name_of(word))


def plain_log(report: str) -> str:
    return _MARGIN.sub("", without_prefixes(report))


def unbuilt_package(log: str) -> Mention | None:
    """Return the package that an installer says it could not build."""
    return next(_mentions(log, [_UNBUILT]), None)


def logged_package(log: str) -> Mention | None:
    """Return the package in whose tree a log was made, with a version if any line has one."""
    mentions = list(_mentions(log, _PLACES))
    return next((found for found in mentions if found.version), next(iter(mentions), None))


def echoed_commands(log: str) -> Iterator[tuple[int, str]]:
    """Yield each test command that a build script has printed, with its line."""
    for number, line in numbered_lines(log):
        if found := _ECHOED.search(line):
            yield number, found["command"]


def dying_test(log: str) -> tuple[int, tuple[str, ...]] | None:
    """Return the line that shows which test died, and pytest's arguments for that test."""
    for number, line in numbered_lines(log):
        if found := _DYING_TEST.search(line):
            return number, (found[1] or found[2],)
    for frame in reversed(python_stack(log)):
        file, function = frame.file or "", frame.function or ""
        if re.fullmatch(r"test\w+", function) and re.search(r"(^|/|_)test[\w/]*\.py$", file):
            number = line_at(log, log.find(f" in {function}"))
            return number, (file, "-k", function)
    for number, line in numbered_lines(log):
        if found := _FAILED_TEST.search(line):
            return number, (found[1],)
    return None


def _mentions(log: str, patterns: list[re.Pattern[str]]) -> Iterator[Mention]:
    lines = list(numbered_lines(log))
    for pattern in patterns:
        for (number, line), (_, following) in zip(lines, [*lines[1:], (0, "")], strict=True):
            # Debian's reports have the version on the next line.
            found = pattern.search(f"{line} {following}" if "Version: " in following else line)
            name = package_name(found["name"]) if found else ""
            if found and not _ANY_FOLDER.fullmatch(name):
                version = found.groupdict().get("version")
                yield Mention(name, version if version and is_version(version) else None, number)
