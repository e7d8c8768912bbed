"""Addresses at which upstream shows what changed. A link is never guessed."""

import re
from collections.abc import Sequence

_CPYTHON = "https://github.com/python/cpython"
# Only public hosts: any other name, like a password before it, is not for a bug report.
_REPOSITORY = re.compile(
    r"(?:\w+://)?(?:[^@/]+@)?(?:www\.)?(github\.com|gitlab\.com|codeberg\.org)[:/]"
    r"(?!sponsors/|orgs/)([\w.-]+/[\w.-]+?)(?:\.git)?(?:[/#](.*))?"
)


def between_pythons(before: str, after: str) -> str:
    return _compare(_CPYTHON, f"v{before.removesuffix('t')}", f"v{after.removesuffix('t')}")


def between_commits(remote: str, before: str, after: str) -> str | None:
    found = _REPOSITORY.fullmatch(remote.strip())
    return _compare(_home(found), before, after) if found else None


def between_releases(addresses: Sequence[str], before: str, after: str) -> str | None:
    """Return a link that compares two releases, or None if the tags' names are unknown.

    `addresses` are from the metadata of `after`. One must show how the project names its tags.
    """
    repositories = list(filter(None, map(_REPOSITORY.fullmatch, addresses)))
    tag = re.compile(rf"(?:-/)?(?:tree|blob|releases/tag|tags)/([\w-]*?){re.escape(after)}(/.*)?")
    for found in repositories:
        if named := tag.fullmatch(found[3] or ""):
            return _compare(_home(found), named[1] + before, named[1] + after)
    return None


def _home(found: re.Match[str]) -> str:
    return f"https://{found[1]}/{found[2]}"


def _compare(home: str, before: str, after: str) -> str:
    page = "-/compare" if home.startswith("https://gitlab") else "compare"
    return f"{home}/{page}/{before}...{after}"
