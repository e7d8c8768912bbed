"""The one place that decides where packages come from, for installing and for listing releases.

pip and uv read different files, and search differently. pip asks every index and takes the best
version. uv stops at the first index that has the name, so a private name goes no further. Where
only pip's configuration names indexes, they are searched pip's way. As soon as uv's configuration,
a project or a requirements file names one, all are searched uv's way, with pip's last.

pip gives its indexes no order, so PyPI may be written anywhere among them. It is always asked last.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from crashmatrix.config.package_sources import uv_config
from crashmatrix.config.package_sources.pip_config import pip_settings
from crashmatrix.model.package_sources import (
    ALL_PACKAGES,
    Assignment,
    Constraint,
    Index,
    PackageSources,
    SourceSettings,
)
from crashmatrix.model.requirements import name_of

T = TypeVar("T")


class UserConfiguration(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that hold for every cell. In a list, the most important comes first."""

    uv_variables: SourceSettings = SourceSettings()
    # Those of the project in which the command was started, or of UV_PROJECT.
    current_folder: list[SourceSettings] = []
    uv_files: list[SourceSettings] = []
    other_uv_settings: dict[str, Any] = {}
    pip: SourceSettings = SourceSettings()
    # The lines of the files that `constraint_files` name, once those have been read.
    constraints: tuple[Constraint, ...] = ()
    # What those files say about indexes and wheels.
    in_constraint_files: list[SourceSettings] = []


def read_user_configuration() -> UserConfiguration:
    """Read pip's and uv's configuration. Raise `UsageError` for an unsupported setting."""
    current_folder = []
    for settings in uv_config.project_settings(uv_config.current_project()):
        # This project may be no part of the run. Its private packages still stay private.
        by_index = tuple(entry for entry in settings.assignments if entry.index)
        current_folder.append(replace(settings, assignments=by_index))
    uv_files, other_uv_settings = uv_config.user_settings()
    return UserConfiguration(
        uv_variables=uv_config.variable_settings(),
        current_folder=current_folder,
        uv_files=uv_files,
        other_uv_settings=other_uv_settings,
        pip=pip_settings(),
    )


def decide(
    user: UserConfiguration,
    projects: Sequence[SourceSettings] = (),
    files: Sequence[SourceSettings] = (),
    *,
    is_pypi: Callable[[Index], bool],
) -> PackageSources:
    """Combine the user's settings with those of a cell's projects and requirements files."""
    # Of several requirements files, the last one wins, as for pip.
    files = [*user.in_constraint_files, *files]
    configured = [user.uv_variables, *projects, *user.current_folder, *user.uv_files]
    uv_sources = [*reversed(files), *configured]
    pip = user.pip
    if any(index.default for file in files for index in file.indexes):
        pip = replace(pip, indexes=())  # for pip, `-i` in a file replaces the extra indexes too
    everything = [*uv_sources, pip]
    sources = _with_pypi_last(_with_indexes(uv_sources, pip), configured, is_pypi)
    no_binary, only_binary = _formats(everything)
    proxies: dict[str, str] = {}
    for settings in reversed(everything):
        proxies.update(settings.proxies)
    return replace(
        sources,
        find_links=_distinct(link for settings in everything for link in settings.find_links),
        constraints=user.constraints,
        assignments=_assignments(uv_sources, sources.indexes),
        no_binary=no_binary,
        only_binary=only_binary,
        require_hashes=bool(_first(settings.require_hashes for settings in everything)),
        trusted_hosts=tuple(host for settings in everything for host in settings.trusted_hosts),
        certificates=pip.certificates,
        client_certificate=_first(settings.client_certificate for settings in everything),
        proxies=proxies,
        use_keyring=bool(_first(settings.use_keyring for settings in everything)),
        uv_settings=user.other_uv_settings,
    )


def _with_indexes(uv_sources: list[SourceSettings], pip: SourceSettings) -> PackageSources:
    """Decide which indexes are searched, in which order, and with pip's strategy or uv's."""
    if _first(settings.no_index for settings in uv_sources):
        return PackageSources(uses_pypi=False)
    named = _distinct(index for settings in uv_sources for index in settings.indexes)
    uv_default = next((index for index in named if index.default), None)
    searched = [index for index in named if not (index.default or index.explicit)]
    if uv_default and not uv_default.explicit:
        searched.append(uv_default)
    # A default that another has replaced may still have packages assigned to it.
    explicit = [
        replace(index, explicit=True) for index in named if index.name and index not in searched
    ]

    pip_indexes = () if pip.no_index else pip.indexes
    pip_default = [index for index in pip_indexes if index.default and not uv_default]
    pip_extras = [index for index in pip_indexes if not index.default]
    uses_pypi = not (uv_default or pip_default or pip.no_index)
    strategy = _first(settings.strategy for settings in uv_sources)
    if not searched and strategy in (None, "unsafe-best-match"):
        return PackageSources(
            indexes=(*pip_extras, *pip_default, *explicit),
            uses_pypi=uses_pypi,
            strategy="unsafe-best-match" if pip_extras else "first-index",
        )
    # A folder often has a few wheels of a package. Searched uv's way, it would hide all the others.
    remote_extras = [index for index in pip_extras if not index.is_local]
    return PackageSources(
        indexes=(*searched, *pip_default, *remote_extras, *explicit),
        uses_pypi=uses_pypi,
        local_indexes=tuple(index for index in pip_extras if index.is_local),
        strategy=strategy or "first-index",
    )


def _with_pypi_last(
    sources: PackageSources, configured: list[SourceSettings], is_pypi: Callable[[Index], bool]
) -> PackageSources:
    """Move PyPI behind the other indexes, unless uv's own configuration gives it its place."""
    searched = [index for index in sources.indexes if not index.explicit]
    if len(searched) < 2:
        return sources
    placed = [index for settings in configured for index in settings.indexes if not index.default]
    last = [index for index in searched if index not in placed and is_pypi(index)]
    others = [index for index in sources.indexes if index not in last]
    return replace(sources, indexes=(*others, *last))


def _distinct(indexes: Iterable[Index]) -> tuple[Index, ...]:
    """Keep the first index of each name, and of those without a name the first of each URL."""
    first: dict[object, Index] = {}
    for index in indexes:
        first.setdefault(index.name or (index.url, index.default), index)
    return tuple(first.values())


def _assignments(
    uv_sources: list[SourceSettings], indexes: tuple[Index, ...]
) -> tuple[Assignment, ...]:
    if _first(settings.no_sources for settings in uv_sources):
        return ()
    # Without any index, as under `no-index`, a package is looked for in `find-links` alone.
    no_index = _first(settings.no_index for settings in uv_sources)
    skipped = {name_of(name) for settings in uv_sources for name in settings.no_sources_for}
    index_names = {index.name for index in indexes}
    assignments = []
    for settings in uv_sources:
        for entry in settings.assignments:
            if entry.package in skipped or (entry.index and no_index):
                continue
            if entry.index and entry.index not in index_names:
                problem = f"no index is called {entry.index}; add it as [[tool.uv.index]]"
                entry = replace(entry, index=None, problem=problem)
            assignments.append(entry)
    return tuple(dict.fromkeys(assignments))


def _formats(everything: list[SourceSettings]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the packages under `no-binary`, and those under `only-binary`, by pip's rules."""
    chosen: dict[str, str] = {}
    for settings in reversed(everything):
        for option, name in settings.formats:
            if name == ALL_PACKAGES:
                chosen = {name: option}
            elif name == ":none:":
                chosen = {package: rule for package, rule in chosen.items() if rule != option}
            else:
                chosen[name_of(name)] = option
    no_binary = tuple(sorted(name for name in chosen if chosen[name] == "no-binary"))
    return no_binary, tuple(sorted(chosen.keys() - no_binary))


def _first(values: Iterable[T | None]) -> T | None:
    """Return the first value that is not None."""
    return next((value for value in values if value is not None), None)
