"""The baseline for a run of several packages that names only one Python."""

from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.model.cells import CellOptions, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.repro import Repro
from crashmatrix.model.versions import OLDEST_SUPPORTED, Release

_FIRST_FREE_THREADED = 13


Choices = dict[Repro, list[tuple[Choice, CellOptions]]]


def with_previous_series(
    choices: Choices, resolve: Callable[[EnvRequest], list[Choice]]
) -> Choices:
    """Put the series before it in front of each choice, if all the choices are of one release."""
    releases = {choice.version for own in choices.values() for choice, _ in own}
    release = releases.pop() if len(releases) == 1 else None
    if not (release and (series := _series_before(release))):
        return choices
    extended: Choices = {}
    for repro, own in choices.items():
        baselines = []
        for choice, options in own:
            with suppress(UsageError):  # no provider has it
                baselines.append((resolve(replace(choice.request, python=series))[0], options))
        extended[repro] = baselines + own
    return extended


def _series_before(release: Release) -> str | None:
    minor = release.version.minor
    if release.free_threaded and minor == _FIRST_FREE_THREADED:
        return release.series
    return release.spelled(f"3.{minor - 1}") if minor > OLDEST_SUPPORTED.minor else None
