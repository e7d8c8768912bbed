"""A project's `[tool.uv.sources]`, which assigns packages to an index, a repository or a URL."""

from contextlib import suppress
from typing import Any

import msgspec

from crashmatrix.model.errors import UsageError
from crashmatrix.model.package_sources import Assignment
from crashmatrix.model.requirements import name_of

_FOLLOWED_KEYS = {"index", "git", "url", "rev", "tag", "branch", "subdirectory", "marker"}


def assignments_in(pyproject: dict[str, Any], file_name: str) -> tuple[Assignment, ...]:
    """Read `[tool.uv.sources]`. An unsupported entry is an error only if its package is needed."""
    Entry = dict[str, str | bool]
    try:
        table = pyproject["tool"]["uv"].get("sources", {})
        sources = msgspec.convert(table, dict[str, Entry | list[Entry]])
    except msgspec.ValidationError as error:
        raise UsageError(f"{file_name}: tool.uv.sources: {error}") from None
    assignments = []
    for package, entries in sources.items():
        origin = f"tool.uv.sources.{package} in {file_name}"
        for entry in entries if isinstance(entries, list) else [entries]:
            markers = (_checked_marker(entry, origin), _where_required(pyproject, name_of(package)))
            problem = _problem(entry)
            assignment = Assignment(
                package=name_of(package),
                origin=origin,
                index=str(entry["index"]) if "index" in entry and not problem else None,
                url=None if problem else _url(entry),
                problem=problem,
                markers=tuple(filter(None, markers)),
            )
            assignments.append(assignment)
    return tuple(assignments)


def _problem(entry: dict[str, str | bool]) -> str:
    """Say why an entry is not supported, or return "" if it is."""
    if entry.keys() & {"path", "workspace"}:
        return "it names a project on this machine; give that with --with PATH"
    if unknown := sorted(entry.keys() - _FOLLOWED_KEYS):
        return f"its key `{unknown[0]}` is not supported; give the package with --with 'NAME @ URL'"
    if len(entry.keys() & {"index", "git", "url"}) != 1:
        return "it must have one of the keys `index`, `git` and `url`"
    return ""


def _url(entry: dict[str, str | bool]) -> str | None:
    fragment = f"#subdirectory={entry['subdirectory']}" if "subdirectory" in entry else ""
    if "git" in entry:
        repository = "git+" + str(entry["git"]).removeprefix("git+")
        revision = entry.get("rev") or entry.get("tag") or entry.get("branch")
        return f"{repository}@{revision}{fragment}" if revision else repository + fragment
    return f"{entry['url']}{fragment}" if "url" in entry else None


def _checked_marker(entry: dict[str, str | bool], origin: str) -> str:
    from packaging.markers import InvalidMarker, Marker

    try:
        return str(Marker(str(entry["marker"]))) if "marker" in entry else ""
    except InvalidMarker:
        raise UsageError(f"{origin}: {entry['marker']!r} is not an environment marker") from None


def _where_required(pyproject: dict[str, Any], package: str) -> str:
    """Return the marker under which the project requires the package, or "" for everywhere."""
    from packaging.requirements import InvalidRequirement, Requirement

    markers = []
    declared = (pyproject.get(key) for key in ("dependency-groups", "build-system", "project"))
    for text in _texts_in(list(declared)):
        if name_of(text) == package:
            with suppress(InvalidRequirement):
                markers.append(Requirement(text).marker)
    return " or ".join(f"({marker})" for marker in markers) if all(markers) else ""


def _texts_in(value: object) -> list[str]:
    """Return the strings in nested tables and lists."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        texts = []
        for item in value:
            texts += _texts_in(item)
        return texts
    return [value] if isinstance(value, str) else []
