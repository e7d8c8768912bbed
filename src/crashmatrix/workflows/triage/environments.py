"""Which interpreters a triage can have beyond those that it was asked for.

Each request names one release, so that a provider that is out of reach is passed over.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from crashmatrix.interpreters.resolve import Resolver
from crashmatrix.model.cells import Choice, target_of
from crashmatrix.model.environment import EnvRequest
from crashmatrix.model.errors import UsageError

SOURCE = "source"
_FIRST_FREE_THREADED = (3, 13)


def release_name(choice: Choice) -> str:
    return choice.release + "t" * target_of(choice.request).free_threaded


def can_be_free_threaded(choice: Choice) -> bool:
    return tuple(map(int, choice.release.split(".")[:2])) >= _FIRST_FREE_THREADED


def resolved(resolver: Resolver, requests: Iterable[EnvRequest]) -> Iterator[Choice]:
    """With those that cannot be served, whose `problem` says why."""
    for request in requests:
        # No provider knows of such a release.
        with suppress(UsageError):
            yield from resolver.resolve(request)


def prebuilt(resolver: Resolver, requests: Iterable[EnvRequest]) -> tuple[list[Choice], str]:
    """Those that take seconds to get and not minutes; and the first reason for a missing one."""
    quick = copy.copy(resolver)
    quick.order = tuple(name for name in resolver.order if name != SOURCE)
    choices = list(resolved(quick, (replace(each, provider=None) for each in requests)))
    problem = next((each.problem for each in choices if each.outcome), "")
    return [each for each in choices if not each.outcome], problem


def from_provider(resolver: Resolver, name: str, requests: Iterable[EnvRequest]) -> Choice | None:
    """The first of the requests that this provider serves."""
    named = (replace(each, provider=name) for each in requests if name in resolver.order)
    return next((each for each in resolved(resolver, named) if not each.outcome), None)
