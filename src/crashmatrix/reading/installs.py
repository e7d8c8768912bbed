"""The packages that a report asks for. Only plain names of the package index are taken."""

import re
from collections.abc import Iterable, Sequence

from packaging.requirements import InvalidRequirement, Requirement

from crashmatrix.model.requirements import name_of
from crashmatrix.reading.clues import Clues, Install

_TAKES_A_VALUE = re.compile(
    r"-[ceftipC]|--(constraint|editable|find-links|target|(extra-|default-)?index(-url)?|prefix|root"
    r"|src|no-binary|only-binary|platform|python(-version)?|config-settings|trusted-host|proxy"
    r"|cache-dir|upgrade-strategy|progress-bar|timeout|retries|log|cert|abi|implementation)"
)
_CHANGES_SOURCE = re.compile(
    r"-[efi]|--(editable|find-links|(extra-|default-)?index(-url)?|no-binary)"
)
# An installer takes a name with such an ending for a file.
_FILE = re.compile(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|zst|egg|txt|toml|py)$", re.I)
_INSTALLERS = ("pip", "wheel", "uv", "build")


def plain(text: str) -> str | None:
    """The requirement in normal form, unless it is an address, a path or no requirement."""
    try:
        requirement = Requirement(text) if len(text) < 300 else None
    except InvalidRequirement:
        return None
    if requirement is None or requirement.url or _FILE.search(requirement.name):
        return None
    return str(requirement) if str(requirement).isprintable() else None


def read_install(arguments: Iterable[str], line: int, clues: Clues) -> None:
    """`arguments` follow `pip install`."""
    rest = iter(arguments)
    for word in rest:
        if word in ("-r", "--requirement"):
            clues.requirement_files.append(Install(next(rest, ""), line))
        elif word.startswith("-"):
            if _TAKES_A_VALUE.fullmatch(word):
                next(rest, None)
            if option := _CHANGES_SOURCE.match(word):
                clues.notes.append(
                    f"line {line}: pip's {option[0]} is left out; packages come as wheels, "
                    "from your own index"
                )
        elif not (requirement := plain(word)):
            clues.notes.append(
                f"line {line}: {word[:100]!r} is no plain requirement and is left out; "
                "if you trust it, pass it to --with"
            )
        elif name_of(requirement) not in _INSTALLERS:
            clues.installs.append(Install(requirement, line))


def in_force(installs: Sequence[Install], line: int) -> tuple[list[str], list[str]]:
    """One requirement for each package, as installed when `line` runs; and notes on the others."""
    chosen: dict[str, Install] = {}
    for each in sorted(installs, key=lambda each: each.line):
        if name_of(each.requirement) not in chosen or each.line <= line:
            chosen[name_of(each.requirement)] = each
    used = [each.requirement for each in chosen.values()]
    notes = [
        f"line {each.line}: {each.requirement} gives way to "
        f"{chosen[name_of(each.requirement)].requirement}; --with chooses another version"
        for each in installs
        if each.requirement not in used
    ]
    return used, notes
