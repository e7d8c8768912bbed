"""Which interpreters a triage can have beyond those that it was asked for.

Each request names one release, so that a provider that is out of reach is passed over.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Choice
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError
from crashmatrix.model.versions import Release

SOURCE = "source"


def _served_or_not(resolver: Resolver, requests: Iterable[EnvRequest]) -> Iterator[Choice]:
    """With those that cannot be served, whose `problem` says why."""
    for request in requests:
        # No provider knows of such a release.
        with suppress(UsageError):
            yield from resolver.resolve(request)


def prebuilt(
    resolver: Resolver, requests: Iterable[EnvRequest]
) -> tuple[list[Choice], list[Choice]]:
    """Those that take seconds to get and not minutes; and those that cannot be had so."""
    quick = replace(resolver, order=tuple(name for name in resolver.order if name != SOURCE))
    choices = list(_served_or_not(quick, (replace(each, provider=None) for each in requests)))
    return [each for each in choices if not each.outcome], [
        each for each in choices if each.outcome
    ]


def release_of(choice: Choice) -> Release:
    """A triage has no interpreter that is known only by its path."""
    assert choice.version is not None
    return choice.version


def from_provider(resolver: Resolver, name: str, requests: Iterable[EnvRequest]) -> Choice | None:
    """The first of the requests that this provider serves."""
    named = (replace(each, provider=name) for each in requests if name in resolver.order)
    return next((each for each in _served_or_not(resolver, named) if not each.outcome), None)


def of_one_provider(choices: Sequence[Choice], series: str | None = None) -> list[Choice]:
    """Those of the provider with the most, in that series if it has any. Others only fill gaps."""
    within = [each for each in choices if release_of(each).series == series] or choices
    most = [name for name, _ in Counter(each.provider for each in within).most_common(1)]
    return [each for each in choices if each.provider in most]
