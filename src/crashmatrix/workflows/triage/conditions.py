"""Which of the reporter's conditions no passing run has met. All of this is pure."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
from packaging.version import Version

from crashmatrix.model.results import CellResult
from crashmatrix.model.vocabulary import Build
from crashmatrix.reading.claim import Claim, is_development
from crashmatrix.reading.versions import is_version


class Lack(msgspec.Struct, frozen=True):
    # Reads as the object of "could not be had".
    what: str
    # What to add to the command, or None where no option can give it.
    options: str | None = None


def unmet(claim: Claim, passes: Sequence[CellResult]) -> list[Lack]:
    """One run must have met them all."""
    lacks = []
    for lack, is_met in _conditions(claim):
        if meeting := [run for run in passes if run.environment and is_met(run)]:
            passes = meeting
        else:
            lacks.append(lack)
    return lacks


def _conditions(claim: Claim) -> Iterator[tuple[Lack, Callable[[CellResult], bool]]]:
    def has(name: str, version: str) -> Callable[[CellResult], bool]:
        def is_met(run: CellResult) -> bool:
            # A package that this program does not use is no condition of it.
            found = run.packages.get(name, version)
            return is_version(found) and is_version(version) and Version(found) == Version(version)

        return is_met

    def where(**wanted: object) -> Callable[[CellResult], bool]:
        return lambda run: all(getattr(run.environment, key) == wanted[key] for key in wanted)

    for name, version in claim.packages.items():
        if version:
            yield (
                Lack(f"{name} {version}", f"--with ./PATH-TO-{name}-{version}"),
                has(name, version),
            )
    python = claim.python
    asked = (
        f"--python {python}{'t' * claim.free_threaded} "
        if python and not is_development(python)
        else ""
    )
    of = f" of Python {python}" if python else ""
    if python and is_development(python):
        yield Lack(f"a build of Python {python}"), lambda run: False
    elif python:
        # For a package, another patch release of the series is as good.
        parts = python.split(".")[: 2 if claim.packages else 3]
        yield (
            Lack(f"Python {python}", f"{asked}--provider source"),
            lambda run: bool(
                run.environment and run.environment.python.split(".")[: len(parts)] == parts
            ),
        )
    if claim.free_threaded:
        yield (
            Lack(f"a free-threaded build{of}", asked.strip() or "--python '>=3.13t'"),
            where(free_threaded=True),
        )
    if claim.build:
        kind = "an asan" if claim.build is Build.ASAN else f"a {claim.build}"
        options = f"--build {claim.build}" + (
            " --check threads" if claim.build is Build.TSAN else ""
        )
        yield Lack(f"{kind} build{of}", f"{asked}{options}"), where(build=claim.build)
    if claim.arch:
        yield Lack(f"{claim.arch}", f"{asked}--arch {claim.arch}"), where(arch=claim.arch)
    if claim.libc:
        yield Lack(f"{claim.libc}", f"{asked}--libc {claim.libc}"), where(libc=claim.libc)
    if claim.system:
        yield Lack(claim.system), lambda run: False
