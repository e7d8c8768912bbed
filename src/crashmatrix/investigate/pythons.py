"""The interpreters that an investigation may use: those it was given, and other kinds of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby

from msgspec.structs import replace

from crashmatrix.environments.resolve import Resolver
from crashmatrix.investigate.conditions import CONDITIONS, InterpreterSetting
from crashmatrix.model.cells import Cell, Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.versions import Release

SOURCE = "source"


def release_of(choice: Choice) -> Release:
    """Return the release of an interpreter that was asked for by version, and not by path."""
    assert choice.version is not None
    return choice.version


def by_series(choices: Sequence[Choice]) -> list[list[Choice]]:
    groups = groupby(choices, lambda choice: release_of(choice).series)
    return [list(series) for _, series in groups]


def ends_of(choices: Sequence[Choice]) -> list[Choice]:
    """Return the last and the first release of each series, newest first."""
    ends: list[Choice] = []
    for series in reversed(by_series(choices)):
        ends += (series[-1], series[0])
    return list(dict.fromkeys(ends))


def nearest_to(version: str | None, choices: Sequence[Choice]) -> list[Choice]:
    """Return the release of a version, the two ends of a series, or a missing one's neighbours."""
    if not (wanted := Release.parse(version or "")):
        return []
    series = [choice for choice in choices if release_of(choice).series == wanted.series]
    if not wanted.is_exact:
        return ends_of(series)
    below = [choice for choice in series if release_of(choice).version <= wanted.version]
    if below and release_of(below[-1]).version == wanted.version:
        return below[-1:]
    return below[-1:] + series[len(below) :][:1]


class Pythons:
    """The usable interpreters. Each request names one release, to skip an unreachable provider."""

    def __init__(self, resolver: Resolver, releases: Sequence[Choice]) -> None:
        self._resolver = resolver
        # Oldest first, of the kind that the user's options ask for.
        self.releases = list(releases)
        self.can_build = SOURCE in resolver.order

    def prebuilt(self, requests: Iterable[EnvRequest | None]) -> tuple[list[Choice], list[Choice]]:
        """Resolve requests without compiling. Return the prebuilt choices, and the refused ones."""
        order = tuple(name for name in self._resolver.order if name != SOURCE)
        resolver = replace(self._resolver, order=order)
        served, refused = list[Choice](), list[Choice]()
        for request in filter(None, requests):
            with suppress(UsageError):  # no provider knows of such a release
                for choice in resolver.resolve(replace(request, provider=None)):
                    (refused if choice.outcome else served).append(choice)
        return served, refused

    def from_provider(self, provider: str, requests: Iterable[EnvRequest | None]) -> Choice | None:
        """Return the first of the requests that the provider serves."""
        for request in filter(None, requests if provider in self._resolver.order else ()):
            with suppress(UsageError):
                choice = self._resolver.resolve(replace(request, provider=provider))[0]
                if not choice.outcome:
                    return choice
        return None

    def of_the_system(self, like: Choice) -> list[Choice]:
        """Return the distribution's own build of the same series and kind, if it has one."""
        series = release_of(like).series
        releases = [
            choice.release for choice in self.releases if release_of(choice).series == series
        ]
        requests = (replace(like.request, python=release) for release in releases)
        found = None if release_of(like).free_threaded else self.from_provider("apt", requests)
        return [found] if found else []

    def of_kind(self, settings: Iterable[InterpreterSetting]) -> tuple[list[Choice], list[Choice]]:
        """Return the releases that are prebuilt with all these settings, as `prebuilt` does."""
        served, refused = self.releases, list[Choice]()
        for setting in settings:
            served, more = self.prebuilt(setting.request_for(choice, on=True) for choice in served)
            refused += more
        # Builds of two providers may differ in more than their version, so a series has one.
        kept: list[Choice] = []
        for series in by_series(served):
            ((provider, _),) = Counter(choice.provider for choice in series).most_common(1)
            kept += (choice for choice in series if choice.provider == provider)
        return kept, refused

    def like(self, cell: Cell) -> list[Choice]:
        """Return the releases of the cell's kind of interpreter, with its own among them."""
        if cell.choice in self.releases:
            return self.releases
        if cell.choice.provider == SOURCE:
            return [cell.choice]
        usual = replace(cell, choice=self.releases[0])
        settings = []
        for condition in CONDITIONS:
            setting = condition.setting
            if isinstance(setting, InterpreterSetting) and setting.holds(cell) != setting.holds(
                usual
            ):
                settings.append(setting)
        releases = dict.fromkeys([*self.of_kind(settings)[0], cell.choice])
        return sorted(releases, key=lambda choice: release_of(choice).version)
