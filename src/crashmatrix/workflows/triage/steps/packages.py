"""Giving a report's program its packages, with the versions and the Python of the reporter."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from crashmatrix.environments.contents import Contents
from crashmatrix.environments.projects.confined_builds import tool_days
from crashmatrix.investigate.axes.published import PublishedRelease, named_packages
from crashmatrix.investigate.pythons import by_series, release_of
from crashmatrix.model.cells import Cell
from crashmatrix.model.errors import Unsupported, UsageError
from crashmatrix.model.repro import Case
from crashmatrix.model.requirements import at_version, is_local, name_of, pinned_version, url_of
from crashmatrix.reading.installs import plain
from crashmatrix.reading.versions import is_version
from crashmatrix.workflows.triage.context import Context
from crashmatrix.workflows.triage.description import providers_of

_MAX_LISTED = 500
# conda's solver is asked about so many releases of Python.
_CONDA_PYTHONS = 12
# What older conda builds need and do not ask for, with the day from which they can do without.
_BREAKING_RELEASES = {"numpy<2": "2024-06-16", "setuptools<81": "2025-06-01"}
# What wheels expect of the system, and conda-forge's package with each.
SYSTEM_LIBRARIES = {
    "libGL": "libgl", "libEGL": "libegl", "libOpenGL": "libopengl", "libglib": "libglib",
    "libgthread": "libglib", "libX11": "xorg-libx11", "libXext": "xorg-libxext",
    "libXrender": "xorg-libxrender", "libSM": "xorg-libsm", "libICE": "xorg-libice",
    "libxcb": "libxcb", "libxkbcommon": "libxkbcommon", "libfontconfig": "fontconfig",
    "libdbus": "dbus", "libgomp": "libgomp", "libexpat": "libexpat", "libodbc": "unixodbc",
}  # fmt: skip


class NeedsConsent(UsageError):
    """A package that nobody has named would run with the user's full rights."""


class NoPackage(Unsupported):
    """No wheel is known to provide the module, which is the exception's text."""


class PackageSupplier:
    def __init__(self, context: Context, case: Case, *, may_build: bool) -> None:
        assert context.claim
        self._project = name_of(case.origin.package) if case.origin else case.from_source
        self._is_build = bool(case.from_source)
        self._may_build = may_build
        self._context, self._claim, self._index = context, context.claim, context.index
        self._report = context.subject.packages
        self._given = {name_of(line): line for line in context.options.requirements}

    def supplied(
        self, bare: Cell, installs: Sequence[str], modules: Sequence[str]
    ) -> tuple[Cell, Contents]:
        """Return the cell with packages for all the modules, or raise `CellStopped`."""
        contents = Contents()
        if conda_packages_of(bare):
            bare, contents = self._with_conda_packages(bare)
        named = {name_of(line): line for line in installs if self._can_be_had(line)}
        named |= self._given
        missing = _missing(modules, contents)
        options = {module: providers_of(module, self._report, named) for module in modules}
        # A named package that resembles no import may provide any of them, so it goes first.
        if not named.keys() <= {"cython", *(names[0] for names in options.values())}:
            missing = [module for module in missing if options[module][0] in named]
        guesses: dict[str, str] = {}
        while missing or named:
            guesses |= {module: self._next(module, options[module], named) for module in missing}
            wanted = {name: name for name in guesses.values()} | named
            cell, contents = self._installed(self._as_reported(bare, wanted))
            if not (missing := _missing(modules, contents)):
                return cell, contents
        return bare, contents

    def _can_be_had(self, requirement: str) -> bool:
        """Tell whether any release can be installed. Allow builds if the reporter's needs one."""
        index, name = self._index, name_of(requirement)
        stated = index.release(name, self._version_of(requirement))
        pythons = index.pythons
        if name == self._project:  # a test run or a build is about one Python
            pythons = self._context.stated_pythons(pythons) or pythons
        has_wheel = any(map(stated.wheels_for, pythons)) if stated else index.usable(name)
        if self._may_build and (not has_wheel or (self._is_build and name == self._project)):
            index.allow_builds(name)
        return bool(index.usable(name))

    def _version_of(self, requirement: str) -> str | None:
        name = name_of(requirement)
        if name == self._project and name not in self._given and pinned_version(requirement):
            return pinned_version(requirement)
        return self._claim.packages.get(name, self._report.listed.get(name))

    def _with_conda_packages(self, bare: Cell) -> tuple[Cell, Contents]:
        """Find a Python that conda-forge has the packages for, of the reporter's series if it can.

        An old package needs old libraries, which the later patch releases of Python do not accept.
        """
        pythons, every_series = [bare.choice], by_series(self._index.pythons)[::-1]
        for series in sorted(every_series, key=lambda series: bare.choice not in series):
            pythons += [series[-1], series[len(series) * 2 // 3], series[len(series) // 3]]
        repro = replace(bare.repro, conda=(*bare.repro.conda, *self._conda_ceilings(bare)))
        problem = Unsupported("")
        for python in list(dict.fromkeys(pythons))[:_CONDA_PYTHONS]:
            try:
                cell = replace(bare, repro=repro, choice=python)
                return cell, self._context.seeking(cell).contents(cell)
            except Unsupported as conflict:
                problem = conflict
        raise problem

    def _conda_ceilings(self, cell: Cell) -> list[str]:
        """Keep out the major releases that came after the stated versions, and break old builds."""
        stated = [self._stated(name) for name in self._claim.packages]
        day = max((release.day or "" for release in stated if release), default="")
        named = set(map(name_of, cell.repro.conda))
        ceilings = [spec for spec, released in _BREAKING_RELEASES.items() if "" < day < released]
        return [spec for spec in ceilings if name_of(spec) not in named]

    def _next(self, module: str, options: list[str], named: Collection[str]) -> str:
        allowed = self._context.allowed
        while options:
            name = options.pop(0)
            if name in self._given or self._can_be_had(name):
                if allowed is not None and name not in (*named, *self._report.named, *allowed):
                    raise NeedsConsent(
                        f"the report imports {module} and names no package for it. Where it "
                        "runs with your rights, none is installed unasked: "
                        f"if you trust {name}, pass --with {name}"
                    )
                return name
        raise NoPackage(module)

    def _installed(self, cell: Cell) -> tuple[Cell, Contents]:
        """Install the cell, with the stated version of whatever comes along, if that can be had."""
        experiments, direct = self._context.seeking(cell), set(named_packages(cell))
        listed = self._report.listed
        pins = {name: f"{name}=={listed[name]}" for name in listed if name not in direct}
        exact = replace(cell, ceilings=tuple(filter(plain, pins.values()))[:_MAX_LISTED])
        with suppress(Unsupported):
            return exact, experiments.contents(exact)
        # One version that cannot be had must not cost all the others.
        contents, usable = experiments.contents(cell), []
        for name in contents.versions:
            release = self._index.release(name, listed[name]) if name in pins else None
            if release and release.files_for(cell.choice):
                usable.append(pins[name])
        with suppress(Unsupported):
            exact = replace(cell, ceilings=tuple(usable))
            return exact, experiments.contents(exact)
        return cell, contents

    def _as_reported(self, bare: Cell, wanted: dict[str, str]) -> Cell:
        """Choose the versions, the Python and the day that are nearest to the reporter's."""
        index, claim = self._index, self._claim
        order = [name for name in dict.fromkeys([*claim.packages, *wanted]) if name in wanted]
        indexed = [name for name in order if not (is_local(name) or url_of(wanted[name]))]
        pins: dict[str, PublishedRelease] = {}
        for name in indexed:
            release = self._stated(wanted[name])
            if release and index.series_for([*pins.values(), release]):
                pins[name] = release
        has_stated_versions = bool(pins)
        for name in indexed[:1]:
            if name not in pins and (release := self._likeliest(wanted[name], [*pins.values()])):
                pins[name] = release
        releases = list(pins.values())
        stated = self._context.stated_pythons(index.pythons_for(releases))
        python = next(iter(stated), None) or index.python_for(releases) or bare.choice
        python = bare.choice if conda_packages_of(bare) else python
        days = [claim.day]
        is_old = any(release is not index.usable(release.name)[-1] for release in releases)
        if has_stated_versions or is_old:
            days += (release.day_on(python) for release in releases)
        requirements = []
        for name in order:
            if name in pins:
                requirements.append(at_version(wanted[name], pins[name].version))
            elif name in self._given or not pinned_version(wanted[name]):
                requirements.append(wanted[name])
            else:
                requirements.append(at_version(wanted[name]))
        day = max(filter(None, days), default=None)
        if day and bare.case.origin and not claim.day:
            # A packager tests an old release with a pytest that knows the new Python.
            day = tool_days(day, release_of(python), is_old=True)[0]
        day = bare.options.as_of or day
        cell = replace(bare, choice=python).with_options(requirements=(*requirements,), as_of=day)
        return (
            cell.with_options(builds_sdists=True) if index.buildable.intersection(order) else cell
        )

    def _stated(self, requirement: str) -> PublishedRelease | None:
        """Return the stated release, or else the nearest with a wheel, if possible an older one."""
        name, version = name_of(requirement), self._version_of(requirement)
        if not (version and is_version(version)):
            return None
        if name in self._given and pinned_version(requirement):
            return self._index.release(name, version)
        usable = self._index.usable(name, version)
        older = [release for release in usable if release.version <= Version(version)]
        return next(iter(older[-1:] or usable[:1]), None)

    def _likeliest(self, requirement: str, pins: list[PublishedRelease]) -> PublishedRelease | None:
        """Return the newest release that the reporter can have had."""
        index, name = self._index, name_of(requirement)
        if pinned_version(requirement) and name in self._given:
            return None
        specifier = Requirement(requirement).specifier
        day = self._context.options.as_of or self._claim.day
        day = day or max((pin.day for pin in pins if pin.day), default=None)
        candidates = [
            release
            for release in index.usable(name)
            if release.version in specifier and index.series_for([*pins, release])
        ]
        by_then = [found for found in candidates if not day or (found.day or "") <= day]
        for release in reversed(by_then or candidates):
            if self._context.stated_pythons(index.pythons_for([release])):
                return release
        return next(reversed(by_then or candidates), None)


def conda_packages_of(cell: Cell) -> set[str]:
    """Return the cell's conda packages, but for the system libraries that wheels were given."""
    return set(map(name_of, cell.packages()[1])) - set(SYSTEM_LIBRARIES.values())


def _missing(modules: Sequence[str], contents: Contents) -> list[str]:
    return [name for name in modules if name not in (*contents.modules, *contents.scripts)]
