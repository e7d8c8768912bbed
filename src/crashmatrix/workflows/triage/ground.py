"""What a triage has to go by: the interpreters that it may use, and the reporter's conditions."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace
from packaging.version import Version

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.investigate.axes.releases import releases_of
from crashmatrix.investigate.bisect.search import Rules
from crashmatrix.model.cells import CellOptions, Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.requirements import is_local, name_of, pinned_version
from crashmatrix.model.versions import OLDEST_DEFAULT_SERIES, OLDEST_SUPPORTED, Release
from crashmatrix.reading.claim import Claim
from crashmatrix.workflows.triage.environments import of_one_provider, prebuilt, release_of
from crashmatrix.workflows.triage.subject import Subject


class Ground(msgspec.Struct, frozen=True, kw_only=True):
    # Oldest first, of the kind that the options ask for.
    releases: list[Choice]
    # Those of the kind that the reporter had, where any is prebuilt, and else the same.
    reported: list[Choice]
    # The report's, with what the options override.
    claim: Claim = Claim()
    is_report: bool = False
    options: CellOptions = CellOptions()
    # A bisection's, where the user has given some.
    rules: Rules | None = None


def stated_release(claim: Claim) -> Release | None:
    return Release.parse(claim.python or "")


def stated_among(claim: Claim, choices: Sequence[Choice]) -> list[Choice]:
    """The reporter's release; for a series or a release that is lacking, those nearest."""
    if not (stated := stated_release(claim)):
        return []
    series = [each for each in choices if release_of(each).series == stated.series]
    if not stated.is_exact:
        return list(dict.fromkeys([*series[-1:], *series[:1]]))
    below = [each for each in series if Version(each.release) <= stated.version]
    exact = below and Version(below[-1].release) == stated.version
    return below[-1:] if exact else [*below[-1:], *series[len(below) :][:1]]


def mentioned_among(claim: Claim, choices: Sequence[Choice]) -> list[Choice]:
    """The other releases that the report names. An answer must not contradict it unchecked."""
    return [each for each in choices if each.release in claim.other_pythons]


def ground_for(
    resolver: Resolver, environments: Sequence[EnvRequest], subject: Subject, options: CellOptions
) -> Ground:
    claim, first = subject.claim, environments[0]
    if first.python is None and subject.is_report:
        # An old package has wheels only for old Pythons.
        stated = stated_release(claim)
        minor = min(OLDEST_DEFAULT_SERIES[1], stated.version.minor if stated else 99)
        oldest = OLDEST_SUPPORTED.minor if claim.packages else max(minor, OLDEST_SUPPORTED.minor)
        environments = [replace(first, python=f">=3.{oldest}")]
    releases = releases_of(resolver, environments)
    claim = _overridden(claim, first, releases, options)
    reported = releases
    for change in ({"build": claim.build}, {"libc": claim.libc}, {"arch": claim.arch}):
        # A stranger's native code is compiled only in a container, which arm64's cannot do.
        if all(change.values()) and not ("arch" in change and subject.repro.cases[0].native):
            changed = prebuilt(resolver, (replace(each.request, **change) for each in reported))[0]
            reported = changed if stated_among(claim, changed) else reported
    if claim.free_threaded and not target_of(first).free_threaded:
        able = (each for each in reported if release_of(each).can_be_free_threaded)
        threaded = prebuilt(resolver, (replace(e.request, python=f"{e.release}t") for e in able))[0]
        reported = threaded or reported
    if reported != releases:
        stated = stated_release(claim)
        reported = of_one_provider(reported, stated.series if stated else None)
    return Ground(
        releases=releases,
        reported=reported,
        claim=claim,
        is_report=subject.is_report,
        options=options,
    )


def _overridden(
    claim: Claim, asked: EnvRequest, releases: list[Choice], options: CellOptions
) -> Claim:
    """What an option settles is no condition any more."""
    if asked.python:
        stated = stated_release(claim)
        within = {name for each in releases for name in (each.release, release_of(each).series)}
        if not (stated and str(stated.version) in within):
            claim = replace(claim, python=None)
        if not any(release_of(each).can_be_free_threaded for each in releases):
            claim = replace(claim, free_threaded=False)
    given = {name_of(e): pinned_version(e) for e in options.requirements if not is_local(e)}
    # A bare name adds the package, and leaves its version to the report.
    bare = {name_of(each) for each in options.requirements if each.lower() == name_of(each)}
    versions = {k: claim.packages.get(k) if k in bare else version for k, version in given.items()}
    return replace(
        claim,
        packages=claim.packages | versions,
        build=None if asked.build else claim.build,
        libc=None if asked.libc else claim.libc,
        arch=None if asked.arch else claim.arch,
    )
