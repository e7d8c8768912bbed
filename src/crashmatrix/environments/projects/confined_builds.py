"""Building strangers' releases, confined, and in turn whatever they need that has no wheel.

uv never builds here, since it would do so with the user's rights. It is shown an empty wheel for
each release that has only sources, and a release that it then chooses is built in its place.
"""

import datetime
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from crashmatrix.environments.interpreter import Interpreter
from crashmatrix.environments.package_set import PackageSet
from crashmatrix.environments.packages import NoWheels, packages_for, wheel_pins
from crashmatrix.environments.projects.backend import (
    BuildRecord,
    CompilerError,
    DoesNotCompile,
    ProjectBuild,
    build_requirements,
)
from crashmatrix.environments.projects.compilers import compilers_for
from crashmatrix.environments.projects.published import chosen_sdist, is_old
from crashmatrix.environments.projects.sources import survey
from crashmatrix.environments.projects.strangers import tree_of_release
from crashmatrix.environments.projects.variables import machine_digest
from crashmatrix.model.errors import BuildError, Outage, Unavailable, Unsupported
from crashmatrix.model.package_sources import ALL_PACKAGES, Index, PackageSources
from crashmatrix.model.requirements import marker_holds, name_of, pinned_version, url_of
from crashmatrix.model.versions import Release
from crashmatrix.runtimes.host import why_unconfinable
from crashmatrix.store.channels.package_index import (
    Distribution,
    allows,
    distributions_of,
    is_wheel_for,
)
from crashmatrix.store.channels.uv_pip import empty_wheel
from crashmatrix.store.services import Services

# The front end `build` could not do its part before the first, nor Cython free threading's.
_FIRST_DAY, _FIRST_FREE_THREADED_DAY = "2021-06-30", "2025-06-30"


class BuiltWheel(msgspec.Struct, frozen=True):
    wheel: Path
    made: BuildRecord
    # Says so if only the tools of another time could build it.
    caveat: str = ""


def year_of(python: Release) -> int:
    """Return the year in which a series came out. Since 3.8 there is one each October."""
    return 2011 + python.version.minor


def tool_days(release_day: str | None, python: Release, *, is_old: bool) -> list[str | None]:
    """Return the days whose build tools to try, in order. None is today.

    The newest release gets today's, as from pip. An old one gets those of its upload, or else the
    first that knew this Python.
    """
    if not release_day:
        return [None]
    first_day = _FIRST_FREE_THREADED_DAY if python.free_threaded else _FIRST_DAY
    own_day = max(release_day, first_day, f"{year_of(python)}-12-31")
    if own_day >= datetime.date.today().isoformat():
        return [None]
    return [own_day, None] if is_old else [None, own_day]


def refuse_addresses(wheel: Path, extras: Iterable[str] | None = None) -> None:
    """Raise `Unsupported` if a wheel, with these extras or with any, requires a URL or a path."""
    from importlib.metadata import distributions  # slow to import

    for distribution in distributions(path=[str(wheel)]):
        for line in distribution.requires or ():
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                raise Unsupported(f"{distribution.name} has an invalid requirement") from None
            if not requirement.url:
                continue
            marker = requirement.marker
            is_needed = extras is None or not marker or "extra" not in str(marker)
            if is_needed or any(marker_holds(marker, {"extra": extra}) for extra in extras or ()):
                raise Unsupported(
                    f"{distribution.name} takes {requirement.name} from an address of its own, "
                    "and a stranger's packages come only from your package sources"
                )


class Builder(msgspec.Struct, frozen=True):
    services: Services
    interpreter: Interpreter
    sources: PackageSources
    # The packages whose builds wait for this one.
    waiting: tuple[str, ...] = ()

    def build(
        self,
        tree: Path,
        days: list[str | None],
        cflags: tuple[str, ...] = (),
        pins: tuple[str, ...] = (),
    ) -> BuiltWheel:
        """Build a stranger's tree with the tools of the first of the days that can do it."""
        try:
            return self._build_as_of(tree, days[0], cflags, pins)
        except Unsupported as failure:
            # pip would end with the same error.
            if len(days) == 1 or (days[0] is None and isinstance(failure, CompilerError)):
                raise
            first = failure
        try:
            built = self._build_as_of(tree, days[1], cflags, pins)
        except Unsupported as failure:
            is_clearer = isinstance(failure, CompilerError) and not isinstance(first, CompilerError)
            raise (failure if is_clearer else first) from None
        failed, worked = (day or "today" for day in days)
        caveat = f"it was built with the tools of {worked}, since with those of {failed} {first}"
        return replace(built, caveat=caveat)

    def with_releases_built(
        self,
        requirements: tuple[str, ...],
        constraints: tuple[str, ...] = (),
        as_of: str | None = None,
        *,
        pins: tuple[str, ...] = (),
        must_build: str = "",
        no_deps: bool = False,
    ) -> tuple[str, ...]:
        """Return the requirements, and a built wheel for each needed release that has none.

        The package `must_build` is built even if it has a wheel, and if it does not compile, that
        is a `BuildError`. `pins` replace its build requirements.
        """
        forced = {}
        for line in requirements:
            if name_of(line) == must_build and not url_of(line):
                files = distributions_of(self.services, self.sources, must_build)
                forced[must_build] = chosen_sdist(files, line, as_of)
        while True:
            try:
                resolver = _SourceReleaseFinder(self, constraints, as_of, no_deps)
                sdists, forced = forced or resolver.needed_sdists(requirements), {}
            except Unsupported:
                if not as_of:
                    raise
                as_of = None  # a package had no release for this Python by then
                continue
            if not sdists:
                return requirements
            for name, sdist in sdists.items():
                try:
                    wheel = self._wheel_of(name, sdist, pins if name == must_build else ())
                except (Unsupported, Unavailable) as failure:
                    if name == must_build and isinstance(failure, DoesNotCompile):
                        raise BuildError(str(failure), failure.log) from failure
                    kind = Unavailable if isinstance(failure, Unavailable) else Unsupported
                    why = "" if name == must_build else f"{name} has no wheel for this Python, and "
                    raise kind(f"{why}{failure}", failure.log) from failure
                requirements += (f"{name} @ {wheel.as_uri()}",)

    def _wheel_of(self, name: str, sdist: Distribution, pins: tuple[str, ...]) -> Path:
        if name in self.waiting:
            raise Unsupported("its build needs itself")

        def build() -> Path:
            files = distributions_of(self.services, self.sources, name)
            python = self.interpreter.environment.release
            days = tool_days(sdist.day, python, is_old=is_old(sdist, files))
            tree = tree_of_release(self.services, self.sources, name, sdist)
            builder = replace(self, waiting=(*self.waiting, name))
            wheel = builder.build(tree, days, pins=pins).wheel
            refuse_addresses(wheel)
            return wheel

        key = ("release", self.interpreter, self.sources.identity, sdist.filename, pins)
        return self.services.provisioned((*key, self.waiting), build)

    def _build_as_of(
        self, tree: Path, day: str | None, cflags: tuple[str, ...], pins: tuple[str, ...]
    ) -> BuiltWheel:
        services, interpreter = self.services, self.interpreter
        runtime = interpreter.runtime.for_builds()
        if not runtime.in_container and (reason := why_unconfinable(services)):
            raise Unavailable(f"{tree.name} cannot be built confined: {reason}; give --container")
        install = partial(self._install, day=day)
        declared = build_requirements(tree, tree.name, pins, is_strangers=True)
        try:
            tools = install(declared).pins
        except Unsupported as reason:
            raise Unsupported(f"{tree.name} does not build here: {reason}", reason.log) from reason
        compilers = compilers_for(interpreter, cflags)
        # None of the user's variables, which may hold secrets.
        variables, machine = runtime.tool_env if runtime.in_container else runtime.env, ""
        if not runtime.in_container:
            machine = services.once("system", lambda: machine_digest(variables["PATH"]))

        def build(folder: Path) -> dict[str, Any]:
            builder = ProjectBuild(
                services, interpreter, survey(services, tree), install, compilers, folder
            )
            return {"made": msgspec.to_builtins(builder.run(variables, (), pins))}

        inputs = (tree, tools, day, pins, machine, interpreter.identity, compilers.identity)
        activity = f"building {tree.name} for Python {interpreter.environment.release}"
        entry = services.store.get(
            "projects", (*inputs, BuildRecord.__struct_fields__), build, activity
        )
        made = msgspec.convert(entry.info["made"], BuildRecord)
        return BuiltWheel(entry.path / made.wheel, made)

    def _install(self, requirements: tuple[str, ...], day: str | None) -> PackageSet:
        built = self.with_releases_built(requirements, as_of=day)
        return packages_for(
            self.services, self.interpreter, built, self.sources, wheels_only=True, as_of=day
        )


class _SourceReleaseFinder:
    """Finds the releases without a wheel that pip would choose, and runs none of their code."""

    def __init__(
        self, builder: Builder, constraints: tuple[str, ...], day: str | None, no_deps: bool
    ) -> None:
        self._services, self._sources = builder.services, builder.sources
        self._interpreter, self._environment = builder.interpreter, builder.interpreter.environment
        self._constraints, self._day, self._no_deps = constraints, day, no_deps
        self._offered: dict[tuple[str, Version], Distribution] = {}
        # The packages that are asked for at one version, which may be yanked or from any day.
        self._exact: set[str] = set()

    def needed_sdists(self, requirements: tuple[str, ...]) -> dict[str, Distribution]:
        lines = (*requirements, *self._constraints)
        self._exact = {name_of(line) for line in lines if pinned_version(line)}
        while True:
            offers = len(self._offered)
            try:
                versions = self._resolve(requirements)
            except NoWheels as conflict:
                self._offer(conflict.packages)
                if len(self._offered) == offers:
                    raise
                continue
            for name in versions.keys() - self._exact:
                # uv may have credentials for a list that is not to be had here.
                with suppress(Outage):
                    self._offer_what_holds_back(name, versions[name])
            if len(self._offered) == offers:
                chosen = (release for release in versions.items() if release in self._offered)
                return {name: self._offered[name, version] for name, version in chosen}

    def _offer_what_holds_back(self, name: str, chosen: Version) -> None:
        """Offer the sdists of newer releases, and of dependencies that lack a wheel.

        Otherwise uv silently goes back to an old release that has one, as from pydantic 2 to 1.
        """
        versions = (file.version for file in self._files(name) if not file.version.is_prerelease)
        if (newest := max(versions, default=chosen)) <= chosen:
            return
        self._offer([name], after=chosen)
        try:
            self._resolve((f"{name}=={newest}",))
        except NoWheels as conflict:
            self._offer(conflict.packages)
        except Unsupported:
            pass  # it is held back for another reason

    def _offer(self, names: Iterable[str], after: Version | None = None) -> None:
        where = self._environment.release, self._environment.libc, self._environment.arch
        for name in names:
            if {name, ALL_PACKAGES} & set(self._sources.only_binary):
                continue
            files = [file for file in self._files(name) if not after or file.version > after]
            with_wheels = {file.version for file in files if is_wheel_for(file, *where)}
            for file in files:
                if not file.tags and file.version not in with_wheels:
                    self._offered.setdefault((name, file.version), file)

    def _files(self, name: str) -> list[Distribution]:
        files = distributions_of(self._services, self._sources, name)
        if name not in self._exact:
            files = [file for file in files if not file.yanked and file.is_out_by(self._day)]
        return [file for file in files if allows(file, self._environment.python)]

    def _resolve(self, requirements: tuple[str, ...]) -> dict[str, Version]:
        sources = self._sources
        if self._offered:
            wheels = dict(empty_wheel(name, str(version)) for name, version in self._offered)
            folder = self._services.store.folder_with(dict(sorted(wheels.items())))
            stand_ins = Index(url=folder.as_uri(), origin="the releases that have no wheel")
            sources = replace(sources, find_links=(*sources.find_links, stand_ins))
        pins = wheel_pins(
            self._services,
            self._interpreter,
            requirements,
            sources,
            self._constraints,
            self._day,
            no_deps=self._no_deps,
        )
        exact = ((name_of(pin), pinned_version(pin)) for pin in pins if not url_of(pin))
        return {name: Version(version) for name, version in exact if version}
