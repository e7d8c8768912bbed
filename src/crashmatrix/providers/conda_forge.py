"""conda-forge's release builds: nearly every patch release, free-threaded ones and arm64."""

import re
from collections.abc import Sequence
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from crashmatrix.cache.store import Entry
from crashmatrix.channels import conda
from crashmatrix.environment import Target
from crashmatrix.errors import Unavailable, Unsupported
from crashmatrix.providers.base import Installation
from crashmatrix.runtimes.jobs import Runtime
from crashmatrix.vocabulary import Build, Libc
from crashmatrix.workspace import Workspace

# PyPy, GraalPy and debug builds go by the name `python` too; the oldest builds have no suffix.
_CPYTHON = re.compile(r"(h[0-9a-f]{7}_)?\d+(_cpython|_cp\d+(?P<free_threaded>t)?)?")


def cpython_builds(builds: Sequence[conda.Package], *, free_threaded: bool) -> list[conda.Package]:
    return [
        package
        for package in builds
        if (match := _CPYTHON.fullmatch(package.build))
        and bool(match["free_threaded"]) == free_threaded
    ]


class CondaForge:
    def releases(self, workspace: Workspace, target: Target) -> list[Version]:
        def parse() -> list[Version]:
            versions = set()
            for text in {package.version for package in self._builds(workspace, target)}:
                with suppress(InvalidVersion):
                    versions.add(Version(text))
            return sorted(versions)

        return list(workspace.once(("conda-forge releases", target), parse))

    def install(
        self, workspace: Workspace, release: str, target: Target, runtime: Runtime
    ) -> Installation:
        what = f"Python {release}{'t' * target.free_threaded} ({target.arch}) from conda-forge"
        alternatives = [[spec] for spec in self._specs(workspace, release, target)]
        try:
            entry = conda.prefix(workspace, "interpreters", what, alternatives, target.arch)
        except Unsupported as conflict:
            raise Unavailable(f"{what} cannot be installed here", conflict.log) from conflict
        return _installation(entry)

    def install_with(
        self, workspace: Workspace, release: str, target: Target, packages: Sequence[str]
    ) -> Installation:
        """Conda packages share a prefix with their interpreter, and may need an older build."""
        what = f"{', '.join(packages)} and Python {release}"
        *preferred, last = self._specs(workspace, release, target)
        for python in preferred:
            with suppress(Unsupported):
                specs = [python, *packages]
                return _installation(conda.solved_prefix(workspace, what, specs, target.arch))
        return _installation(conda.solved_prefix(workspace, what, [last, *packages], target.arch))

    def _specs(self, workspace: Workspace, release: str, target: Target) -> list[str]:
        specs = [each.spec for each in self._builds(workspace, target) if each.version == release]
        if not specs:
            raise Unavailable(f"conda-forge does not list Python {release} for this machine")
        return specs

    def _builds(self, workspace: Workspace, target: Target) -> list[conda.Package]:
        if target.build is not Build.RELEASE or target.libc is not Libc.GLIBC or target.configure:
            raise Unavailable("has only release builds for glibc")
        builds = conda.builds_of(workspace, "python", target.arch)
        return workspace.once(
            ("conda-forge builds", target),
            lambda: cpython_builds(builds, free_threaded=target.free_threaded),
        )


def _installation(entry: Entry) -> Installation:
    packages = {name: (version, build) for name, (version, build) in entry.info["packages"].items()}
    return Installation(
        executable=f"{entry.path}/bin/python3",
        provider="conda-forge",
        identity=entry.path.name,
        distribution=packages["python"][1],
        entry=entry.path,
        packages=packages,
    )


PROVIDER = CondaForge()
