"""The baseline for a run of several packages that names only one Python."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.model.cells import Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.versions import OLDEST_SUPPORTED, Release

_FIRST_FREE_THREADED = 13


def baselines_for(
    choices: Iterable[Choice], resolve: Callable[[EnvRequest], list[Choice]]
) -> dict[Choice, Choice]:
    """Give each choice the series before it, if all are of one release. Otherwise give none."""
    releases = {choice: choice.version for choice in choices}
    if len(set(releases.values())) != 1:
        return {}
    baselines = {}
    for choice, release in releases.items():
        if series := release and _series_before(release):
            with suppress(UsageError):  # no provider has it
                baselines[choice] = resolve(replace(choice.request, python=series))[0]
    return baselines


def _series_before(release: Release) -> str | None:
    minor = release.version.minor
    if release.free_threaded and minor == _FIRST_FREE_THREADED:
        return release.series
    return release.spelled(f"3.{minor - 1}") if minor > OLDEST_SUPPORTED.minor else None
